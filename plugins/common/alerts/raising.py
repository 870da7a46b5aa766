"""How a service on the controller raises an alert."""

import atexit
import logging
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

from .. import audit
from ..alert_settings import KINDS
from ..loops import Loop
from ..paths import STATE_DIR
from ..printable import printable
from .alert import Alert
from .spool import count_dropped, room_for, shortened, write_alert

SPOOL_DIR = STATE_DIR / "alert-spool"
_MOST_IN_MEMORY = 10_000
_RETRY_S, _AWAIT_ROOM_S = 5, 0.5
_AT_A_TIME = 250
_LAST_WRITES_S = 2


class Spooler:
    """Holds alerts in memory until the spool has room. Its lock is never held across a call to the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[tuple[Alert, float]]] = {kind: deque() for kind in KINDS}
        self._dropped: Counter[str] = Counter()
        self._flushing = False
        self._loop = Loop("spool an alert", self._write, 3600, retry_s=_RETRY_S).start()

    def add(self, alert: Alert) -> None:
        with self._changed:
            if len(self._waiting[alert.kind]) < _MOST_IN_MEMORY:
                self._waiting[alert.kind].append((shortened(alert), time.time()))
            else:
                self._dropped[alert.kind] += 1
        self._loop.wake()

    def flush(self, timeout_s: float) -> bool:
        """What has no room by now is only counted."""
        with self._changed:
            self._flushing = True
            self._loop.wake()
            done = self._changed.wait_for(lambda: not (any(self._waiting.values()) or +self._dropped), timeout_s)
            self._flushing = False
        return done

    def _write(self) -> float | None:
        # Some of each kind in turn, so that a host's alert does not queue behind a flood.
        written = sum(self._write_some(kind) for kind in KINDS)
        with self._changed:
            self._changed.notify_all()
        return 0 if written else _AWAIT_ROOM_S if any(self._waiting.values()) else None

    def _write_some(self, kind: str) -> int:
        waiting = self._waiting[kind]
        due = len(waiting)
        count = due and min(due, room_for(self._folder, kind), _AT_A_TIME)
        for _ in range(count):
            write_alert(self._folder, *waiting[0])
            waiting.popleft()
        if due and not count and self._flushing:
            with self._changed:
                self._dropped[kind] += len(waiting)
                waiting.clear()
        if dropped := self._dropped[kind]:
            count_dropped(self._folder, kind, dropped)
            with self._changed:
                self._dropped[kind] -= dropped
        return count


_spooler: Spooler | None = None


def start_spooling(folder: Path) -> Spooler:
    """Until this is called, an alert goes only to the audit record."""
    global _spooler
    _spooler = Spooler(folder)
    atexit.register(_spooler.flush, _LAST_WRITES_S)
    return _spooler


def raise_alert(alert: Alert) -> None:
    """It never waits and never fails."""
    with suppress(Exception):
        audit.record("alert", printable(alert.text), logging.WARNING)
    try:
        if _spooler:
            _spooler.add(alert)
    except Exception as error:
        audit.record("trouble", f"cannot spool an alert: {error!r}", logging.WARNING)
