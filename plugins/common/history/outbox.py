"""The reports that the watcher does not have yet. They go in batches, so that no job waits for the controller."""

import socket
import threading
from collections import Counter
from collections.abc import Callable

import msgspec

from ..errors import NoAnswer
from ..failover.notebook import Notebook
from ..failover.watchers import Watchers
from .records import Chore, Report

_MAX_BYTES_A_USER = 5_000_000
_BATCH_BYTES = 500_000
_BURST, _REPORTS_A_SECOND = 20_000, 200
"""For each user, since any can write to the clerk."""


class Unsent(msgspec.Struct):
    format: int = 1
    reports: list[Report] = []


class Outbox:
    def __init__(self, watchers: Watchers, schedd: str, notebook: Notebook[Unsent]) -> None:
        self._watchers, self._schedd, self._notebook = watchers, schedd, notebook
        self._lock = threading.Lock()
        self._reports: list[Report] = []
        self._bytes: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._results: dict[str, bool] = {}
        self.on_news: Callable[[bool], None] = lambda urgent: None
        for report in notebook.load().reports:
            self.add(report)
        self._on_disk = len(self._reports)

    def add(self, report: Report) -> None:
        with self._lock:
            if self._bytes[report.user] > _MAX_BYTES_A_USER or self._taken[report.user] > _BURST:
                return
            self._reports.append(report)
            self._bytes[report.user] += _size(report)
            self._taken[report.user] += 1
        self.on_news(report.next in ("requeue", "retain") or report.overtaken)

    def add_result(self, chore: Chore, done: bool) -> None:
        with self._lock:
            self._results[chore.key] = done

    def allow_more(self, seconds: float) -> None:
        with self._lock:
            self._taken -= Counter(dict.fromkeys(self._taken, int(seconds * _REPORTS_A_SECOND)))

    def __bool__(self) -> bool:
        return bool(self._reports or self._results)

    def send(self) -> list[Chore]:
        with self._lock:
            batch, size, results = [], 0, dict(self._results)
            for report in self._reports:
                if (size := size + _size(report)) > _BATCH_BYTES:
                    break
                batch.append(report)
        try:
            chores = self._watchers.ask(
                self._schedd, lambda watcher: watcher.report(socket.gethostname(), batch, results)
            )
        except NoAnswer:
            self.save()
            raise
        with self._lock:
            del self._reports[: len(batch)]
            for report in batch:
                self._bytes[report.user] -= _size(report)
            self._results = {key: done for key, done in self._results.items() if key not in results}
        if self._on_disk:
            self.save()
        return chores

    def save(self) -> None:
        if len(reports := list(self._reports)) != self._on_disk:
            self._notebook.try_to_save(Unsent(reports=reports))
            self._on_disk = len(reports)


def _size(report: Report) -> int:
    return len(msgspec.json.encode(report))
