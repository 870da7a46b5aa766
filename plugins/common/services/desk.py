"""The watcher's desk for jobs: it takes the clerks' reports, answers owners, and gets requeued jobs going."""

import logging
import math
import os
import queue
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import Raw
from msgspec.structs import replace

from .. import audit
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..blame.bench import Bench
from ..calls.endpoint import Request
from ..calls.endpoint_server import Route
from ..calls.reports import Errand, Receipt, Report
from ..config import Config
from ..errors import NoAnswer
from ..history.database import FILE_NAME
from ..history.keeper import Keeper
from ..history.pace import Census
from ..history.store import History
from ..loops import Loop
from ..paths import STATE_DIR
from ..policy.blame import Strike
from ..policy.records import Duplicate, Stage, Verdict
from ..query_limit import QueryLimit
from ..runner.link import SPOOL
from ..scheduler import Jobs

_HURRY_S = 0.25
_SWEEP_S, _LONGEST_SWEEP_S = 15, 600
_REST_PER_WORK = 10
_PRUNE_S, _BETWEEN_PIECES_S = 60, 0.01


class Desk:
    def __init__(self, config: Config, jobs: Jobs, is_paused: Callable[[], bool]) -> None:
        """In a pause it goes on taking reports, and serving owners' own policies."""
        self._settings, self._jobs, self._is_paused = config.jobs, jobs, is_paused
        self._history = History(STATE_DIR / FILE_NAME)
        self._keeper = Keeper(self._history, jobs, config.jobs.retain_for, is_paused)
        self._bench = Bench(config, jobs, self._history, self._plan, is_paused=is_paused)
        self._hurrying = Loop("get requeued jobs going", self._hurry, 60, retry_s=2)
        self._census = Census()
        self._losses: queue.SimpleQueue[Verdict] = queue.SimpleQueue()
        self._queries = QueryLimit()

    def start(self) -> dict[str, Route]:
        self._hurrying.start()
        Loop("look after retained files", self._sweep, _LONGEST_SWEEP_S, retry_s=_SWEEP_S).start()
        Loop("prune the history", self._prune, _PRUNE_S).start()
        return {"/report": self._take, "/story": self._tell_story, "/job": self._describe, **self._bench.routes}

    def note_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        """From failover's own thread, which must not wait for a disk."""
        for verdict in verdicts:
            if verdict.stage is Stage.DROPPED:
                self._losses.put(verdict)
                self._hurrying.wake()

    def note_duplicate(self, duplicate: Duplicate) -> None:
        earlier = range(duplicate.number or 0, duplicate.later.number)
        self._history.blame_host(duplicate.later.label, earlier, duplicate.text, time.time())

    def _take(self, request: Request, _: str) -> Receipt:
        now_s = time.time()
        ours = [report for report in request.reports if self._jobs.is_ours(report.schedd)]
        self._history.add((report for report in ours if report.attempt), now_s)
        self._bench.note(request.host, (report for report in ours if report.attempt))
        for report in request.reports:
            if not self._jobs.is_ours(report.schedd):  # from an access point that mulligan.yaml does not name
                if report.root and report.root != SPOOL:
                    self._keeper.note(replace(report, cleared=False, log=""), request.host, in_our_queue=False)
                continue
            if report.root or report.cleared:
                self._keeper.note(report, request.host)
            # A runner that was killed outright may have run out of memory, which its owner's policy can retry.
            if report.is_urgent or (report.ended and report.code is None):
                next_attempt = report.attempt + (report.blame == "job")
                errand = Errand(report.job, report.owner, report.run, report.host, report.next, next_attempt, now_s)
                overtaken = report.overtaken and not self._is_paused()  # putting back an ended job is a repair
                self._plan(replace(errand, second_opinion=report.second_opinion, overtaken=overtaken))
            if report.spent:
                raise_alert(_out_of_attempts(report))
        counts = self._census.count(request.host, bool(request.reports), time.monotonic())
        return Receipt(self._keeper.chores_for(request.host, request.results), *counts)

    def _plan(self, errand: Errand) -> None:
        self._history.wake_errands(errand.job)
        self._history.plan(errand, errand.since_s)
        self._hurrying.wake()

    def _tell_story(self, request: Request, _: str) -> Raw:
        return self._history.story(request.jobs[0], None if request.owner == "root" else request.owner)

    def _describe(self, request: Request, _: str) -> dict[str, object]:
        """Empty if the scheduler cannot say just now."""
        job, size = request.jobs[0], None
        if not self._jobs.is_ours(request.host):
            raise NoAnswer(f"job {job} is another access point's")
        try:
            with self._queries:
                view = self._jobs.states([job]).get(job)
        except NoAnswer:
            return {}
        if not view or view.owner != request.owner:
            raise NoAnswer(f"{request.owner} has no job {job}")
        with suppress(OSError):
            size = os.lstat(self._jobs.spool_file(job)).st_size
        return {"own": dict(view.standing.own), "spooled_bytes": size}

    def _sweep(self) -> float:
        """Its work, and the scheduler's, grows with the retained files."""
        began_s = time.monotonic()
        if not self._keeper.sweep():
            return _SWEEP_S
        work_s = time.monotonic() - began_s
        return max(_SWEEP_S - work_s, _REST_PER_WORK * work_s)

    def _prune(self) -> float | None:
        more = self._history.prune(time.time() - self._settings.history_for, int(self._settings.history_size))
        return _BETWEEN_PIECES_S if more else None

    def _hurry(self) -> float | None:
        began_s = time.time()
        while not self._losses.empty():
            verdict = self._losses.get()
            for run in verdict.runs:
                why = f"{verdict.host} was lost: {verdict.reason}"
                self._history.blame_host(run.label, range(run.number, run.number + 1), why, time.time())
                self._history.wake_errands(run.label)
        if errands := self._history.due_errands(time.time()):
            for errand, again_s in self._jobs.hurry(errands, self):
                if errand.limit:
                    self._history.blame_limit(errand)
                self._history.plan(errand, again_s and time.time() + again_s)
        # Errands that fall due close together share their queries.
        due_s = self._history.next_errand_s()
        return None if due_s is None else max(due_s, began_s + _HURRY_S) - time.time()

    def keep(self, errand: Errand) -> None:
        self._history.plan(errand, 0)

    def note_rescue(self, errand: Errand, why: str) -> None:
        job, text = errand.job, f"job {errand.job} was put back in the queue"
        audit.record("rescued", f"{text}: {why}", logging.WARNING)
        self._history.blame_eaten(Strike(job, errand.owner, math.inf, run=errand.run), why)
        raise_alert(Alert("duplicate", job, text, (why,), f"mulligan explain {job}", errand.owner))


def _out_of_attempts(report: Report) -> Alert:
    held = report.next == "retain"
    text = f"job {report.job} is out of attempts, and {'is held with its files' if held else 'has ended'}"
    evidence = (f"attempt {report.attempt} failed on {report.host}: {report.why[:300]}",)
    step = f"mulligan {'resume' if held else 'explain'} {report.job}"
    return Alert("out-of-attempts", report.job, text, evidence, step, report.owner)
