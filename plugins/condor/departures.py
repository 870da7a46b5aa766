"""What the schedd's log proves about a silent worker, so that a recovery does not scan the queue to learn it."""

import threading
from collections.abc import Callable, Iterable

from ..common.policy.records import Run
from .queue_log import QueueLog

_SCANNING = "?"
"""In place of a host's jobs, until they are known."""


class Departures:
    """The schedd sets RemoteHost at each start and deletes it at each end. Whatever the log leaves open is scanned."""

    def __init__(self, log: QueueLog) -> None:
        self._log, self._lock = log, threading.Lock()
        self._left_on: dict[str, set[str]] = {}
        """The jobs of a host's last scan that have not left it. A start there drops the host."""
        self._host_of: dict[str, str] = {}
        self._placed_again: dict[str, bool] = {}
        """For those that have left."""

    def runs_on(self, host: str, scan: Callable[[], list[Run]]) -> list[Run]:
        """Verdicts rest on this, so only a host that has no job is answered without a scan."""
        host = host.lower()
        with self._lock:
            self._catch_up()
            if self._left_on.get(host) == set():
                return []
            left = self._left_on[host] = {_SCANNING}
        runs = scan()
        with self._lock:
            left.remove(_SCANNING)
            left.update(run.label for run in runs)
            self._host_of |= dict.fromkeys(left, host)
        return runs

    def are_placed_again(self, labels: Iterable[str]) -> bool:
        with self._lock:
            self._catch_up()
            return all(self._placed_again.get(label) for label in labels)

    def _catch_up(self) -> None:
        if (changes := self._log.changes()) is None:
            self._left_on, self._host_of, self._placed_again = {}, {}, {}
        for job, name, value in changes or ():
            if name == "remotehost" and value:
                self._note_start(job, value.strip('"').split("@", 1)[-1].lower())
            elif name in ("remotehost", ""):
                self._note_end(job, in_queue=bool(name))

    def _note_start(self, job: str, host: str) -> None:
        self._left_on.pop(host, None)
        if job in self._placed_again:
            self._placed_again[job] = True

    def _note_end(self, job: str, in_queue: bool) -> None:
        if host := self._host_of.pop(job, None):
            self._left_on.get(host, set()).discard(job)
        if not in_queue:
            self._placed_again.pop(job, None)
        elif host or job in self._placed_again:
            self._placed_again[job] = False
