"""What follows when a Worker's streak has reached the limit. Only this asks the repository about a streak."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

from ..common.alerts.alert import Alert, Kind
from ..common.policy.blame import DISABLED, Judgement, Strike, judge_host, most_disabled
from . import workers
from .evidence import JobRecord, read_records, task_of, weigh
from .jobs import has_our_limit
from .ledger import Count, Ledger
from .snapshot import FarmSnapshot


class Trial:
    def __init__(
        self, repository: Any, farm: FarmSnapshot, log: Callable[[str], None], alert: Callable[[Alert], None]
    ) -> None:
        self._repository, self._farm, self._log, self._alert = repository, farm, log, alert

    def hold(self, worker: str, count: Count, now_s: float, after_error: bool) -> None:
        settings = workers.finish_enabling(self._repository, worker)
        mark = workers.enabled_mark(settings)
        if mark != count.enabled_mark:
            count.enabled_mark = mark
            count.clear(min(float(mark or 0), now_s))
        if not settings.SlaveEnabled:
            count.clear(now_s)
        strikes, plain = count.streak.strikes, self._farm["rule"] == "plain"
        if len(strikes) < self._farm["limit"]:
            return
        records = read_records(self._repository, strikes, self._is_here)
        evidence = weigh(strikes, records, worker)
        judgement = judge_host(strikes, evidence, self._farm["limit"], plain, probe="")
        if judgement.step == "disable":
            self._disable(worker, judgement, count, records, now_s)
        elif after_error:
            self._log(f"{worker} stays in: {judgement.reason}")
            if judgement.step == "suspect" and evidence[-1].elsewhere == "waiting":
                self._make_way(worker, records[task_of(strikes[-1])[0]])

    def _is_here(self, worker: str) -> bool:
        return Ledger(self._farm["state_dirs"], worker).folder.exists()

    def _enabled_workers(self) -> int:
        return sum(bool(settings.SlaveEnabled) for settings in self._repository.GetSlaveSettingsList(True))

    def _make_way(self, worker: str, record: JobRecord) -> None:
        """A Worker that fails fast takes its own task back, and no other gets to show whose fault it is."""
        wanted = self._farm["second_opinions"] and not self._farm["observe"]
        if not wanted or record.job.JobIgnoreBadSlaveDetection:
            return
        # The last Worker that could take a broken job stays with it, so that the job reaches its error limit.
        if record.has_clean_worker(worker.lower()) or (not record.errors and self._enabled_workers() > 1):
            self._repository.AddBadSlaveForJob(record.job, worker)
            self._log(f"{worker} leaves job {record.job.JobId} to other Workers")

    def _disable(
        self, worker: str, judgement: Judgement, count: Count, records: dict[str, JobRecord], now_s: float
    ) -> None:
        farm = list(self._repository.GetSlaveSettingsList(True))
        out = sum(not other.SlaveEnabled and workers.our_reason(other).startswith(DISABLED) for other in farm)
        evidence = tuple(f"task {strike.job} of {strike.owner}: {strike.log}" for strike in judgement.eaten[-10:])
        name = shlex.quote(worker)

        def hold_back(kind: Kind, why: str) -> None:
            if not count.told:
                count.told, text = True, f"{worker} would be disabled, but {why}: {judgement.reason}"
                self._alert(Alert(kind, worker, text, evidence, f"mulligan host disable {name}"))

        if self._farm["observe"]:
            hold_back("host-disabled", "mulligan only observes")
        elif out >= most_disabled(self._farm["max_disabled"], len(farm)):
            hold_back("too-many-disabled", f"{out} of {len(farm)} Workers already are, which is hosts.max_disabled")
        elif workers.disable(self._repository, worker, DISABLED + judgement.reason):
            count.clear(now_s)
            count.out = True
            text = f"{worker} is disabled: {judgement.reason}"
            self._alert(Alert("host-disabled", worker, text, evidence, f"mulligan host enable {name}"))
            self._give_back(judgement.eaten, records)

    def _give_back(self, eaten: Sequence[Strike], records: dict[str, JobRecord]) -> None:
        """Deadline's task limit, which we set, cannot tell a Worker's fault from the task's own."""
        for id, record in records.items():
            ids = {task for job, task in map(task_of, eaten) if job == id}
            failed = [task for name, task in record.tasks.items() if name in ids and str(task.TaskStatus) == "Failed"]
            if failed and has_our_limit(record.job):
                self._repository.RequeueTasks(record.job, failed)
