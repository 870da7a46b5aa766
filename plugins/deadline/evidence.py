"""Turns what Deadline knows of a job into evidence about one Worker's errors on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..common.policy.blame import Evidence, Strike

_MOST_JOBS = 10


@dataclass(frozen=True)
class JobRecord:
    """Names of Workers are in lower case."""

    job: Any
    tasks: dict[str, Any]
    errors: list[tuple[str, str]]
    """The task and the Worker of each error on another host. A Worker on the same host may share the fault."""

    @cached_property
    def completed_by(self) -> dict[str, str]:
        """A task that someone marked complete by hand may have no Worker."""
        return {id: worker for id, worker in self._workers("Completed").items() if worker}

    def has_clean_worker(self, besides: str) -> bool:
        """Whether another Worker is at work on the job, or has been, with no error."""
        active = {*self.completed_by.values(), *self._workers("Rendering").values()}
        return bool(active - {besides, ""} - {worker for _, worker in self.errors})

    def about(self, task: str, worker: str) -> Evidence:
        working = set(self.completed_by.values())
        failed_on = {other for id, other in self.errors if id == task}
        finisher = self.completed_by.get(task)
        if finisher == worker or (failed_on & working if finisher else failed_on):
            return Evidence("failed")
        if self.errors and not working and not self.has_clean_worker(worker):
            return Evidence(broken=True)
        if not finisher and task in self.tasks and str(self.tasks[task].TaskStatus) in ("Queued", "Rendering"):
            return Evidence("waiting")
        # A bad frame is one failure, however often it is tried. Errors on frames that then completed are the job's way.
        own = [id for id, other in self.errors if other in working]
        failures = sum(id in self.completed_by for id in own) + len(set(own) - self.completed_by.keys())
        successes = sum(other != worker for other in self.completed_by.values())
        return Evidence("well" if finisher else "", successes=successes, own_failures=failures)

    def _workers(self, status: str) -> dict[str, str]:
        tasks = self.tasks.items()
        return {id: str(task.TaskSlaveName or "").lower() for id, task in tasks if str(task.TaskStatus) == status}


def task_of(strike: Strike) -> tuple[str, str]:
    job, _, task = strike.job.partition(":")
    return job, task


def read_records(repository: Any, strikes: Sequence[Strike], is_here: Callable[[str], bool]) -> dict[str, JobRecord]:
    """Of a long streak, the first jobs, which have had time to show something, and the last."""
    ids = list(dict.fromkeys(task_of(strike)[0] for strike in strikes))
    records = {}
    for id in dict.fromkeys(ids[: _MOST_JOBS // 2] + ids[-_MOST_JOBS // 2 :]):
        if (job := repository.GetJob(id, True)) is None:
            continue
        tasks = {str(task.TaskId): task for task in repository.GetJobTasks(job, True)}
        reports = repository.GetJobReports(id).GetErrorReports()
        errors = [(str(report.ReportTaskID), str(report.ReportSlaveName or "").lower()) for report in reports]
        others = {worker for worker in {worker for _, worker in errors} if worker and not is_here(worker)}
        records[id] = JobRecord(job, tasks, [error for error in errors if error[1] in others])
    return records


def weigh(strikes: Sequence[Strike], records: dict[str, JobRecord], worker: str) -> list[Evidence]:
    evidence, seen = [], set()
    for strike in strikes:
        job, task = task_of(strike)
        known = records[job].about(task, worker.lower()) if job in records else Evidence()
        if strike.job in seen and not known.elsewhere:
            # A frame that no one else has tried may be a bad one, and trying it again proves nothing more.
            known = replace(known, successes=0, own_failures=0)
        seen.add(strike.job)
        evidence.append(known)
    return evidence
