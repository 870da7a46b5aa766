"""The reports that the watcher does not have yet. They go in batches, so that no job waits for the controller."""

import math
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable

import msgspec

from ..calls.reports import Chore, Outcome, Receipt, Report
from ..calls.watchers import Watchers
from ..errors import NoAnswer
from ..notebook import Notebook
from .pace import BATCH_S, idle_wait_s, retry_spread_s, routine_wait_s

_MAX_BYTES_A_USER = 5_000_000
_BATCH_BYTES = 500_000
_BURST, _REPORTS_A_SECOND = 20_000, 200
"""For each user, since any can write to the clerk."""
_RETRY_S = 2


class Unsent(msgspec.Struct):
    format: int = 1
    reports: list[Report] = []


class Outbox:
    def __init__(
        self,
        watchers: Watchers,
        schedd: str,
        notebook: Notebook[Unsent],
        longest_idle_s: float = math.inf,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._watchers, self._schedd, self._notebook = watchers, schedd, notebook
        self._longest_idle_s, self._now = longest_idle_s, now
        self._lock = threading.Lock()
        self._reports: list[Report] = []
        self._bytes: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._results: dict[str, Outcome] = {}
        self._receipt, self._sent_s, self._retry_s = Receipt(), -math.inf, -math.inf
        self._patience_s = math.inf
        """How long after the last call the most pressing thing here is to be sent."""
        self.on_sooner: Callable[[], None] = lambda: None
        for report in notebook.load(or_afresh=True).reports:
            self.add(report)
        self._on_disk = list(self._reports)

    def add(self, report: Report) -> None:
        with self._lock:
            if self._bytes[report.user] > _MAX_BYTES_A_USER or self._taken[report.user] > _BURST:
                return
            self._reports.append(report)
            self._bytes[report.user] += _size(report)
            self._taken[report.user] += 1
            self._send_within(self._patience_for(report))

    def add_result(self, chore: Chore, outcome: Outcome) -> None:
        with self._lock:
            self._results[chore.key] = outcome
            self._send_within(BATCH_S)

    def allow_more(self, seconds: float) -> None:
        with self._lock:
            self._taken -= Counter(dict.fromkeys(self._taken, int(seconds * _REPORTS_A_SECOND)))

    def due_in_s(self) -> float:
        wait_s = min(self._patience_s, idle_wait_s(self._receipt), self._longest_idle_s)
        return max(self._sent_s + wait_s, self._retry_s) - self._now()

    def send(self) -> list[Chore]:
        with self._lock:
            batch, size, results = [], 0, dict(self._results)
            for report in self._reports:
                if (size := size + _size(report)) > _BATCH_BYTES:
                    break
                batch.append(report)
        try:
            receipt = self._watchers.ask(
                self._schedd, lambda watcher: watcher.report(socket.gethostname(), batch, results)
            )
        except NoAnswer:
            self._retry_s = self._now() + _RETRY_S + random.uniform(0, retry_spread_s(self._receipt))
            self.save()
            raise
        with self._lock:
            del self._reports[: len(batch)]
            for report in batch:
                self._bytes[report.user] -= _size(report)
            self._bytes = +self._bytes
            self._results = {key: done for key, done in self._results.items() if key not in results}
            self._receipt, self._sent_s = receipt, self._now()
            self._patience_s = min([*map(self._patience_for, self._reports), BATCH_S if self._results else math.inf])
        if self._on_disk:
            self.save()
        return receipt.chores

    def save(self) -> None:
        if (reports := list(self._reports)) != self._on_disk:
            self._notebook.try_to_save(Unsent(reports=reports))
            self._on_disk = reports

    def _patience_for(self, report: Report) -> float:
        if report.is_urgent:
            return 0
        return routine_wait_s(self._receipt) if report.is_routine and self._bytes.total() < _BATCH_BYTES else BATCH_S

    def _send_within(self, wait_s: float) -> None:
        if wait_s < self._patience_s:
            self._patience_s = wait_s
            self.on_sooner()


def _size(report: Report) -> int:
    return len(msgspec.json.encode(report))
