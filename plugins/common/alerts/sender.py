"""The channels and the wording that a site's config asks for."""

from ..config import Setup
from ..roles import controller_name
from .backlog import SLACK
from .channel import Channel
from .mail import Mail
from .slack import Webhook
from .wording import Wording


def open_wording(setup: Setup) -> Wording:
    config = setup.config
    cluster = config.alerts.cluster or config.controller
    return Wording(setup.folder, cluster, controller_name(config) or config.controller, config.observe)


def open_channels(setup: Setup, wording: Wording) -> dict[str, Channel]:
    alerts = setup.config.alerts
    channels: dict[str, Channel] = {}
    if alerts.email:
        channels["email"] = Mail(alerts.email, wording)
    if alerts.slack:
        channels[SLACK] = Webhook(alerts.slack, wording)
    return channels
