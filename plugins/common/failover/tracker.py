"""The starts on a guard's host, and what the scheduler says of each."""

import math
import threading
from collections.abc import Callable

from msgspec.structs import replace

from ..calls.watchers import Watchers
from ..policy.records import Run
from ..policy.verdicts import is_same_start, is_superseded
from ..scheduler import Worker
from .fence import Fence
from .guard_notes import GuardNotes, Tracked
from .old_copies import OldCopies
from .standby import Standby

_SETTLE_S = 1
"""A start shows in the scheduler's folder a moment before its process can be read."""


class Tracker:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        worker: Worker,
        fence: Fence,
        watcher: Watchers,
        old_copies: OldCopies,
        standby: Standby,
        now: Callable[[], float],
        ask_after_s: float,
    ) -> None:
        self._notes, self._lock, self._now = notes, lock, now
        self._worker, self._fence, self._watcher = worker, fence, watcher
        self._old_copies, self._standby, self._ask_after_s = old_copies, standby, ask_after_s
        self._glance: object = None
        self._changed_s = -math.inf

    def may_have_changed(self) -> bool:
        """Far cheaper than `refresh`. It can miss the end of a start."""
        if (glance := self._worker.glance()) != self._glance:
            self._glance, self._changed_s = glance, self._now()
        return self._now() < self._changed_s + _SETTLE_S

    def refresh(self) -> None:
        """Take in the starts that are here now. The caller holds the lock."""
        starts = self._worker.starts()
        # A frozen start stays ours even if the scheduler loses it: its daemonized children may still be there.
        tracked = {
            key: job for key, job in self._notes.tracked.items() if job.frozen and job.start.job and not job.killed
        }
        for start in starts:
            job = self._notes.tracked.get(start.key) or Tracked(start, ask_at_s=start.began_s + self._ask_after_s)
            job.start = replace(start, job=job.start.job, began_s=job.start.began_s)
            tracked[start.key] = job
        for key, job in self._notes.tracked.items():
            if key not in tracked and job.frozen:
                self._fence.thaw(job.start)
        self._notes.tracked = tracked
        self._notes.edition += 1

    def has_questions(self) -> bool:
        now_s = self._now()
        return any(now_s >= job.ask_at_s and not job.killed for job in self._notes.tracked.values())

    def learn(self) -> None:
        """Ask which new jobs can be requeued. Owners can change that, so ask again each time a job's age doubles."""
        with self._lock:
            now_s = self._now()
            due = [job for job in self._notes.tracked.values() if now_s >= job.ask_at_s and not job.killed]
            doubts = {job.start.key for job in due if job.doubted}
        if not due or not self._notes.host:
            return
        runs: dict[str, Run] = {}
        answered = False
        try:
            self._identify(due)
            jobs = [job.start.job for job in due if job.start.job]
            runs = {run.job: run for run in self._watcher.describe(self._notes.host, jobs)} if jobs else {}
            answered = True
            if self._notes.switch.paused or len(set(jobs)) < len(jobs) or any(run.elsewhere for run in runs.values()):
                self._standby.ask()  # without etcd, this is how a guard hears of a pause before it ends an old copy
        finally:
            with self._lock:
                self._notes.edition += 1
                if any(run.elsewhere for run in runs.values()):
                    self.refresh()  # a start that has ended meanwhile is no old copy
                for job in (job for job in due if job.start.key in self._notes.tracked):
                    # A question that the cut swallowed must not settle a doubt that its end has raised.
                    if answered or not job.doubted or job.start.key in doubts:
                        self._note_run(job, runs.get(job.start.job or ""), answered, now_s)

    def _identify(self, jobs: list[Tracked]) -> None:
        unknown = [job.start for job in jobs if job.start.job is None]
        ids = self._worker.identify(unknown) if unknown else {}
        with self._lock:
            for job in jobs:
                job.start = replace(job.start, job=job.start.job or ids.get(job.start.key))

    def _note_run(self, job: Tracked, run: Run | None, answered: bool, asked_s: float) -> None:
        now_s = self._now()
        age_s = now_s - job.start.began_s
        twins = (other.start for other in self._notes.tracked.values() if other.start.job == job.start.job)
        newest = all(twin.began_s <= job.start.began_s for twin in twins)
        self._notes.recognised |= bool(run and not run.elsewhere)
        if run and self._notes.recognised and is_superseded(job.run, asked_s - job.start.began_s, run, not newest):
            self._old_copies.condemn(job, run)
        elif run and is_same_start(job.run, age_s, run, not newest):
            job.run, job.run_began_s = run, now_s - run.age_s
        job.doubted, job.away = False, bool(run and run.elsewhere)
        job.asked, job.answered = True, job.answered or (answered and job.start.job is not None)
        job.ask_at_s = now_s + (max(age_s, 30 if job.run else 1) if answered else min(max(age_s / 10, 1), 30))
