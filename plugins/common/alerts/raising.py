"""How a service on the controller raises an alert."""

import logging

from .. import audit
from .alert import Alert


def raise_alert(alert: Alert) -> None:
    """It never waits and never fails."""
    audit.record("alert", alert.text, logging.WARNING)
