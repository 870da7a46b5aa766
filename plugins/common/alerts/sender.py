"""Runs the sender as a process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import audit
from ..config import Setup
from ..failover.loops import Loop, catch_stop_signals
from ..heartbeat import Heartbeat
from ..paths import STATE_DIR
from ..roles import controller_name
from .backlog import SLACK
from .channel import Channel
from .checkup import Episodes, Troubles
from .mail import Mail
from .office import Office
from .slack import Webhook
from .wording import Wording

_POLL_S = 0.25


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


def start_sender(setup: Setup, spool: Path, notes: Path, examine: Callable[[], Troubles]) -> list[Loop]:
    alerts, channels = setup.config.alerts, open_channels(setup, open_wording(setup))
    office = Office(alerts, channels, notes)
    episodes = Episodes(office, alerts.unwell_after)

    def deliver(channel: str) -> float | None:
        return 0 if office.deliver(channel) else None

    return [
        Loop("read the spool", partial(office.collect, spool), _POLL_S).start(),
        Loop("check on mulligan", lambda: episodes.note(examine()), alerts.unwell_after / 2).start(),
        *(Loop(f"send by {channel}", partial(deliver, channel), _POLL_S).start() for channel in channels),
    ]


def run_sender(setup: Setup, spool: Path, examine: Callable[[], Troubles]) -> None:
    stop = catch_stop_signals()
    start_sender(setup, spool, STATE_DIR / "alerts.json", examine)
    audit.record("started", f"sending the alerts in {spool}")
    Loop("show that it runs", Heartbeat("alerts").beat, 1).start()
    stop.wait()
