"""What the event plugin does on each of Deadline's events. Its entry file catches whatever these raise."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..common.alerts.alert import Alert
from ..common.policy.blame import Strike
from . import jobs, workers
from .ledger import Count, Ledger
from .share import PATIENCE_S, Share
from .snapshot import FarmSnapshot
from .trial import Trial

_LOOK_AGAIN_S = 10
_LOOK_WHEN_IDLE_FOR_S = 86400
_LONGEST_MESSAGE = 300
_counting = threading.Lock()
"""A Worker's concurrent tasks share one event sandbox."""


class Events:
    def __init__(self, repository: Any, farm: FarmSnapshot, log: Callable[[str], None]) -> None:
        self._repository, self._farm, self._log = repository, farm, log
        self._share = Share(repository, farm["shared_dir"])
        self._trial = Trial(repository, farm, log, self._alert)
        self._counts = farm["rule"] != "off"

    def job_submitted(self, job: Any) -> None:
        policy = jobs.Policy(job, self._farm["jobs"])
        for note in policy.notes:
            self._log(f"job {job.JobId}: {note}")
        changed = not self._farm["observe"] and policy.write_into(job)
        try:
            if self._counts and policy.wanted:
                if not self._share.has(script := self._share.script()):
                    raise FileNotFoundError(f"{script} is not there. Mount it, or add a path mapping for it")
                changed = jobs.attach(job, script) or changed
        except OSError as error:
            self._log(f"the errors of job {job.JobId} will count against no Worker: {error}")
        if changed:
            self._repository.SaveJob(job)

    def apply_policy(self, job: Any, task: Any, report: Any) -> None:
        if self._farm["observe"] or task is None:
            return
        policy = jobs.Policy(job, self._farm["jobs"])
        if policy.write_into(job):  # its extra info was edited, or it was queued before the install
            self._edit(job, lambda fresh: jobs.Policy(fresh, self._farm["jobs"]).write_into(fresh))
        if policy.may_suspend and (why := policy.why_suspend(1) or policy.why_suspend(self._attempt(job, report))):
            self._repository.SuspendTasks(job, [task])
            self._log(f"task {job.JobId}:{task.TaskId} is suspended: {why}")

    def count_error(self, job: Any, task: Any, report: Any) -> None:
        # The error of a stalled Worker is reported on some other host.
        worker, message = str(report.ReportSlaveName or ""), str(report.ReportMessage or "")
        if jobs.blames_our_script(job, message) and not self._share.has(script := str(job.JobPostTaskScript)):
            self._edit(job, jobs.detach)
            text = f"{worker} cannot reach {script}, so job {job.JobId} goes on without it"
            self._alert(Alert("unwell", "the post-task script", text, undo="Mount it there, or add a path mapping"))
        elif self._counts and Ledger(self._farm["state_dirs"], worker).is_here():
            with self._count(worker) as (count, now_s):
                unwatched, count.unwatched = count.unwatched, False
                if not jobs.is_watched(job) or self._is_out(worker, count, now_s):
                    return
                if unwatched:
                    count.clear(now_s)
                # Deadline hands a Worker the same task again, and each of those errors counts: hence `schedd`.
                label, log = f"{job.JobId}:{report.ReportTaskID}", " ".join(message[:_LONGEST_MESSAGE].split())
                strike = Strike(label, str(report.ReportJobUserName), now_s, schedd=repr(now_s), log=log)
                count.streak = count.streak.after_failure(strike)
                self._look(worker, count, now_s, str(job.JobId))

    def worker_started(self, worker: str) -> None:
        if not self._farm["observe"]:
            workers.finish_enabling(self._repository, worker)
        self.worker_busy(worker, None)

    def worker_busy(self, worker: str, job: Any) -> None:
        """No judgement here: this task may be the success that clears the Worker."""
        if self._counts:
            with self._count(worker) as (count, now_s):
                self._is_out(worker, count, now_s)
                if job is not None and not jobs.is_watched(job):
                    count.unwatched = True

    def worker_idle(self, worker: str) -> None:
        """Evidence may have appeared since its last error."""
        if self._counts and Ledger(self._farm["state_dirs"], worker).is_here():
            with self._count(worker) as (count, now_s):
                recent = any(now_s - strike.ended_s < _LOOK_WHEN_IDLE_FOR_S for strike in count.streak.strikes)
                if not self._is_out(worker, count, now_s) and recent and not count.unwatched:
                    self._look(worker, count, now_s, None)

    def house_cleaning(self) -> None:
        for settings in () if self._farm["observe"] else self._repository.GetSlaveSettingsList(True):
            if settings.SlaveEnabled and workers.our_reason(settings):
                workers.finish_enabling(self._repository, settings.SlaveName)

    def _look(self, worker: str, count: Count, now_s: float, job: str | None) -> None:
        """After an error on this job, or when idle. The older the streak, the less often."""
        if len(strikes := count.streak.strikes) < self._farm["limit"]:
            return
        pause_s = max(_LOOK_AGAIN_S, (now_s - strikes[-1].ended_s) / 10)
        count.looked_s = {old: at_s for old, at_s in count.looked_s.items() if 0 <= now_s - at_s < pause_s}
        if (occasion := job or "idle") not in count.looked_s:
            count.looked_s[occasion] = now_s
            self._trial.hold(worker, count, now_s, after_error=job is not None)

    def _is_out(self, worker: str, count: Count, now_s: float) -> bool:
        """Tasks that were running when it was disabled may still fail."""
        if count.out and (settings := workers.finish_enabling(self._repository, worker)).SlaveEnabled:
            count.out = False
            count.enabled_mark = workers.enabled_mark(settings)
            count.clear(now_s)
        return count.out

    @contextmanager
    def _count(self, worker: str) -> Iterator[tuple[Count, float]]:
        if not _counting.acquire(timeout=PATIENCE_S):
            raise TimeoutError("another event is still waiting for the repository")
        try:
            ledger, now_s = Ledger(self._farm["state_dirs"], worker), time.time()
            ledger.claim()
            count = ledger.read(now_s)
            try:
                yield count, now_s
            finally:
                ledger.write(count)
        finally:
            _counting.release()

    def _attempt(self, job: Any, report: Any) -> int:
        """This report may or may not be among the saved ones yet."""
        reports = (*self._repository.GetJobReports(job.JobId).GetErrorReports(), report)
        return len({str(other.ReportID) for other in reports if other.ReportTaskID == report.ReportTaskID})

    def _edit(self, job: Any, change: Callable[[Any], bool]) -> None:
        """The save writes the whole job, and the Worker's copy is as old as its task."""
        if (fresh := self._repository.GetJob(job.JobId, True)) is not None and change(fresh):
            self._repository.SaveJob(fresh)

    def _alert(self, alert: Alert) -> None:
        self._log(alert.text)
        try:
            self._share.spool(alert)
        except OSError as error:
            self._log(f"no alert is sent for that: {error}")
