"""What the event plugin does on each of Deadline's events. Its entry file catches whatever these raise."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..common.policy.blame import Strike
from . import jobs
from .folder import PATIENCE_S, patiently
from .ledger import Count, Ledger
from .share import SCRIPT_NAME, WEEK_S, Mark, Share, parse, read_marks
from .trial import Farm, Trial
from .workers import Workers

_MOST_JOBS = 50
_KEPT_AT_EACH_END = 20
"""Of a long streak. Evidence comes first for its oldest errors."""
_counting = threading.Lock()
"""A Worker's concurrent tasks share one event sandbox."""


class Events:
    def __init__(self, repository: Any, farm: Farm, log: Callable[[str], None]) -> None:
        self._repository, self._farm, self._log = repository, farm, log
        self._share = Share(str(repository.CheckPathMapping(farm["shared_dir"])))
        self._workers = Workers(repository, self._share)
        self._trial = Trial(self._workers, self._share, farm, log)
        self._counts = farm["rule"] != "off"
        self._host = re.sub(r"[^\w-]", "_", socket.gethostname().lower())[:64]
        self._registered: set[Mark] = set()
        self._failed_jobs: dict[str, Any] = {}
        """Only an event hands out a job."""

    def job_submitted(self, job: Any) -> None:
        policy = jobs.Policy(job, self._farm["rules"])
        for note in policy.notes:
            self._log(f"job {job.JobId}: {note}")
        changed = not self._farm["observe"] and policy.write_into(job)
        try:
            if self._counts and self._farm["rules"]["runner"]:
                script = str(self._repository.CheckPathMapping(f"{self._farm['shared_dir']}/{SCRIPT_NAME}"))
                if not _is_file(script):
                    raise FileNotFoundError(f"{script} is not there. Mount it, or add a path mapping for it")
                changed = jobs.attach(job, script) or changed
        except OSError as error:
            self._log(f"the errors of job {job.JobId} will count against no Worker: {error}")
        if changed:
            self._repository.SaveJob(job)

    def apply_policy(self, job: Any, task: Any, report: Any) -> None:
        if self._farm["observe"] or task is None:
            return
        policy = jobs.Policy(job, self._farm["rules"])
        if policy.write_into(job):  # its extra info was edited, or it was queued before the install
            self._repository.SaveJob(job)
        if policy.suspends and (why := policy.why_suspend(1) or self._why_spent(policy, job, task)):
            self._repository.SuspendTasks(job, [task])
            self._log(f"task {job.JobId}:{task.TaskId} is suspended: {why}")

    def count_error(self, job: Any, task: Any, report: Any) -> None:
        # The error of a stalled Worker is reported on some other host.
        worker, now_s = str(report.ReportSlaveName or ""), time.time()
        error = Mark(now_s, worker, "error", str(report.ReportTaskID), self._host, str(job.JobId))
        if jobs.blames_our_script(job, str(report.ReportMessage)) and not _is_file(script := job.JobPostTaskScript):
            jobs.detach(job)
            self._repository.SaveJob(job)
            self._log(f"{worker} cannot reach {script}, so job {job.JobId} goes on without it")
            self._trial.alert("unreachable", [error])
        elif self._counts and Ledger(self._farm["state_dirs"], worker).is_here():
            with self._count(worker) as count:
                unwatched, count.unwatched = count.unwatched, False
                if jobs.is_watched(job) and not count.case:
                    count.clear(now_s if unwatched else 0)
                    self._count_error(job, error, str(report.ReportJobUserName), count)

    def worker_started(self, worker: str) -> None:
        self.worker_busy(worker, None)
        for order in self._share.open_orders(time.time()):
            if order.worker.lower() == worker.lower():
                self._trial.obey(order)

    def worker_busy(self, worker: str, job: Any) -> None:
        if self._counts:
            with self._count(worker) as count:
                count.unwatched |= job is not None and not jobs.is_watched(job)
        self._register(worker)

    def worker_idle(self, worker: str) -> None:
        """Evidence may have come since its last error."""
        if self._counts:
            with self._count(worker) as count:
                if count.barred_from and not (count.case or count.told or count.unwatched):
                    self._hold(worker, count, time.time())
        self._register(worker)

    def house_cleaning(self) -> None:
        self._trial.clean_house()

    def _register(self, worker: str) -> None:
        now_s = time.time()
        if (mark := Mark(now_s - now_s % WEEK_S, worker, host=self._host)) not in self._registered:
            self._share.workers.create(str(mark))
            self._registered.add(mark)

    def _why_spent(self, policy: jobs.Policy, job: Any, task: Any) -> str:
        """Deadline does not tell a task's count of errors, and a job's extra info is no safe counter."""
        attempt = Mark(time.time(), "mulligan", "attempt", str(task.TaskId), self._host)
        try:
            (folder := self._share.job_folder(str(job.JobId))).create(str(attempt))
            return policy.why_suspend(sum(mark[1:4] == attempt[1:4] for mark in parse(folder.names())))
        except OSError as error:
            return f"its attempts cannot be counted: {error}"

    def _count_error(self, job: Any, error: Mark, owner: str, count: Count) -> None:
        # Deadline hands a Worker the same task again, and each of those errors counts: hence `schedd`.
        strike = Strike(f"{error.job}:{error.task}", owner, error.time_s, schedd=repr(error.time_s))
        if len(strikes := count.streak.strikes) > 2 * _KEPT_AT_EACH_END:
            count.streak = replace(count.streak, strikes=strikes[:_KEPT_AT_EACH_END] + strikes[-_KEPT_AT_EACH_END:])
        count.streak = count.streak.after_failure(strike)
        self._failed_jobs = dict(list(self._failed_jobs.items())[-_MOST_JOBS:]) | {error.job: job}
        if self._farm["rule"] == "evidence":
            # From the first error: another Worker may complete this task long before the third.
            self._share.job_folder(error.job).create(str(error._replace(job="")))
        if len(count.streak.strikes) >= self._farm["limit"]:
            self._hold(error.worker, count, error.time_s)

    def _hold(self, worker: str, count: Count, now_s: float) -> None:
        strikes, barred = self._trial.hold(worker, self._host, count, now_s, self._failed_jobs.keys())
        for id in barred:
            self._repository.AddBadSlaveForJob(self._failed_jobs[id], worker)
        self._give_back(strikes, convicted=bool(count.case))

    def _give_back(self, strikes: Sequence[Strike], convicted: bool) -> None:
        """The tasks that our policy stopped. For a suspect, that is their second opinion."""
        labels = {strike.job for strike in strikes}
        for id in self._failed_jobs.keys() & {label.partition(":")[0] for label in labels}:
            policy = jobs.Policy(job := self._failed_jobs[id], self._farm["rules"])
            if policy.applies and (convicted or (self._farm["second_opinions"] and policy.allows_second_opinion)):
                stopped, put_back = ("Suspended", "ResumeTasks") if policy.suspends else ("Failed", "RequeueTasks")
                own = (task for task in self._repository.GetJobTasks(job, True) if f"{id}:{task.TaskId}" in labels)
                if tasks := [task for task in own if str(task.TaskStatus) == stopped]:
                    getattr(self._repository, put_back)(job, tasks)

    @contextmanager
    def _count(self, worker: str) -> Iterator[Count]:
        if not _counting.acquire(timeout=PATIENCE_S):
            raise TimeoutError("another event is still waiting for the repository")
        try:
            (ledger := Ledger(self._farm["state_dirs"], worker)).claim()
            count = ledger.read(time.time())
            try:
                if count.case and self._workers.standing(worker)[0]:
                    case, count.case = count.case, ""
                    count.clear(count.streak.strikes[-1].ended_s if count.streak.strikes else 0)
                    # House cleaning may run as an account that cannot remove it.
                    if any(error.worker == worker for error in read_marks(self._share.out, case)):
                        self._share.out.remove(case)
                yield count
            finally:
                ledger.write(count)
        finally:
            _counting.release()


def _is_file(path: object) -> bool:
    return patiently(lambda: os.path.isfile(str(path)))
