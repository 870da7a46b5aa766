"""The watcher's desk for jobs: it takes the clerks' reports, answers owners, and gets requeued jobs going."""

import os
import queue
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ..config import Jobs as JobSettings
from ..errors import NoAnswer
from ..failover.endpoint import Request
from ..failover.endpoint_server import Route
from ..failover.loops import Loop
from ..paths import STATE_DIR
from ..policy.records import Duplicate, Stage, Verdict
from ..runner.link import SPOOL
from ..scheduler import Jobs
from .keeper import Keeper
from .records import Chore, Errand, Story
from .store import History

_SWEEP_S = 15
_QUERIES_AT_ONCE = 4


class Desk:
    def __init__(self, settings: JobSettings, jobs: Jobs) -> None:
        self._settings, self._jobs = settings, jobs
        self._history = History(STATE_DIR / "history.db")
        self._keeper = Keeper(self._history, jobs, settings.retain_for)
        self._hurrying = Loop("get requeued jobs going", self._hurry, 0.25, retry_s=2)
        self._losses: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        self._queries = threading.Semaphore(_QUERIES_AT_ONCE)

    def start(self) -> dict[str, Route]:
        self._hurrying.start()
        Loop("look after retained files", self._keeper.sweep, _SWEEP_S).start()
        Loop("prune the history", lambda: self._history.prune(time.time() - self._settings.history_for), 3600).start()
        return {"/report": self._take, "/story": self._tell_story, "/job": self._describe}

    def note_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        """From failover's own thread, which must not wait for a disk."""
        for verdict in verdicts:
            if verdict.stage is Stage.DROPPED:
                self._losses.put(verdict)

    def note_duplicate(self, duplicate: Duplicate) -> None:
        earlier = range(duplicate.number or 0, duplicate.later.number)
        self._history.blame_host(duplicate.later.label, earlier, duplicate.text, time.time())

    def _take(self, request: Request, _: str) -> list[Chore]:
        now_s = time.time()
        ours = [report for report in request.reports if self._jobs.is_ours(report.schedd)]
        self._history.add((report for report in ours if report.attempt), now_s)
        for report in request.reports:
            if not self._jobs.is_ours(report.schedd):  # from an access point that mulligan.yaml does not name
                if report.root and report.root != SPOOL:
                    self._keeper.note(replace(report, cleared=False, log=""), request.host, in_our_queue=False)
                continue
            if report.root or report.cleared:
                self._keeper.note(report, request.host)
            # A runner that was killed outright may have run out of memory, which its owner's policy can retry.
            if report.next in ("requeue", "retain") or (report.ended and report.code is None):
                next_attempt = report.attempt + (report.blame == "job")
                self._history.wake_errands(report.job)
                errand = Errand(report.job, report.owner, report.run, report.host, report.next, next_attempt, now_s)
                self._history.plan(errand, now_s)
                self._hurrying.wake()
        return self._keeper.chores_for(request.host, request.results)

    def _tell_story(self, request: Request, _: str) -> Story:
        return self._history.story(request.jobs[0], None if request.owner == "root" else request.owner)

    def _describe(self, request: Request, _: str) -> dict[str, object]:
        job, size = request.jobs[0], None
        if not self._jobs.is_ours(request.host):
            raise NoAnswer(f"job {job} is another access point's")
        if not self._queries.acquire(timeout=2):
            raise NoAnswer("the watcher is busy")
        try:
            view = self._jobs.states([job]).get(job)
        finally:
            self._queries.release()
        if not view or view.owner != request.owner:
            raise NoAnswer(f"{request.owner} has no job {job}")
        with suppress(OSError):
            size = os.lstat(self._jobs.spool_file(job)).st_size
        return {"own": dict(view.standing.own), "spooled_bytes": size}

    def _hurry(self) -> None:
        while not self._losses.empty():
            verdict = self._losses.get()
            for run in verdict.runs:
                why = f"{verdict.host} was lost: {verdict.reason}"
                self._history.blame_host(run.label, range(run.number, run.number + 1), why, time.time())
                self._history.wake_errands(run.label)
        if errands := self._history.due_errands(time.time()):
            for errand, again_s in self._jobs.hurry(errands, lambda errand: self._history.plan(errand, 0)):
                if errand.limit:
                    self._history.blame_limit(errand)
                self._history.plan(errand, again_s and time.time() + again_s)
