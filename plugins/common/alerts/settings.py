"""The `alerts` section of mulligan.yaml."""

from msgspec import Struct


class Alerts(Struct, frozen=True):
    pass


def check_alerts(alerts: Alerts) -> None:
    """Raises BadValue."""
