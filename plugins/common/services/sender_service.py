"""Runs the alert sender as a process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import audit
from ..alerts.office import Office
from ..alerts.sender import open_channels, open_wording
from ..config import Setup
from ..heartbeat import Heartbeat
from ..loops import Loop, catch_stop_signals
from ..paths import STATE_DIR
from .checkup import Episodes, Troubles

_POLL_S = 0.25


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
