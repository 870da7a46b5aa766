"""What the marks of a job show about a Worker's errors on it. Pure."""

import math
from collections import Counter
from collections.abc import Sequence

from ..common.policy.blame import Evidence
from .share import Mark

_BROKEN_AT = 2


class JobRecord:
    def __init__(self, marks: Sequence[Mark]) -> None:
        done = sorted(mark for mark in marks if mark.what == "done")
        self._last_done, self._first_done_s = {mark.task: mark for mark in done}, done[0].time_s if done else math.inf
        self._successes = Counter(mark.worker.lower() for mark in done)
        self._all_successes = len(done)
        self._failed_on: dict[str, set[str]] = {}
        early, own = [], {}
        for error in (mark for mark in marks if mark.what == "error"):
            works, finisher = error.worker.lower() in self._successes, self._finisher(error)
            if error.time_s < self._first_done_s:
                early.append(error.host)
            if works or not finisher:
                self._failed_on.setdefault(error.task, set()).add(error.host)
            if works:
                # A bad frame is one failure, however often it is tried. Errors that pass are the job's way.
                own[error if finisher else error.task] = error.host
        self._early, self._all_early = Counter(early), len(early)
        self._own, self._all_own = Counter(own.values()), len(own)

    def about(self, error: Mark) -> Evidence:
        """Only other hosts speak: a Worker on the same one may share the fault."""
        worker, finisher = error.worker.lower(), self._finisher(error)
        if finisher == worker or any(host != error.host for host in self._failed_on.get(error.task, ())):
            return Evidence("failed")
        broken = error.time_s < self._first_done_s and self._all_early - self._early[error.host] >= _BROKEN_AT
        successes, failures = self._all_successes - self._successes[worker], self._all_own - self._own[error.host]
        return Evidence("well" if finisher else "waiting", broken, successes, failures)

    def _finisher(self, error: Mark) -> str:
        """A success before the error says nothing: the owner may have changed the job, and queued the task again."""
        done = self._last_done.get(error.task)
        return done.worker.lower() if done and done.time_s > error.time_s else ""
