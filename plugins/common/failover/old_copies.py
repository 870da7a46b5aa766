"""Starts that the scheduler has replaced with no verdict. Without etcd, they are all that a guard ends."""

import logging
import threading
from collections.abc import Callable

from .. import audit
from ..calls.watchers import Watchers
from ..errors import NoAnswer, Refused
from ..policy.records import Duplicate, Run
from ..policy.verdicts import Fate
from ..scheduler import Worker
from .guard_notes import GuardNotes, Tracked


class OldCopies:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        observe: bool,
        worker: Worker,
        watcher: Watchers,
        now: Callable[[], float],
    ) -> None:
        self._notes, self._lock, self._now = notes, lock, now
        self._observe, self._worker, self._watcher = observe, worker, watcher
        self._out_of_touch = False

    def condemn(self, job: Tracked, later: Run) -> None:
        """Mark it to be frozen, killed and reported. The caller holds the lock."""
        if job.superseded or self._notes.fate(job) is not Fate.RUN:
            return  # a verdict deals with it
        if self._notes.switch.paused and not job.frozen:
            return
        overlap_s = max(0, later.age_s - (self._now() - job.frozen_at_s if job.frozen else 0))
        duplicate = Duplicate(later.job, self._notes.host, job.run.number if job.run else None, later, overlap_s)
        audit.record("duplicate", f"job {later.label}: {duplicate.text}", logging.WARNING)
        if not self._observe:
            job.superseded = True
            self._notes.duplicates.append(duplicate)

    def report(self) -> None:
        while self._notes.duplicates:
            self._watcher.report_duplicate(self._notes.duplicates[0])
            with self._lock:
                del self._notes.duplicates[0]

    def keep_in_touch(self) -> None:
        """Where there is no lease to show it, notice the end of a cut, and have every job asked about again."""
        if not self._notes.host:
            self._notes.host, self._notes.port = self._worker.identity()
        try:
            if self._notes.tracked:
                self._watcher.ping()
        except Refused:
            return
        except NoAnswer:
            self._out_of_touch = True
            raise
        if self._out_of_touch:
            with self._lock:
                self._out_of_touch = False
                for job in self._notes.tracked.values():
                    job.ask_at_s = 0
