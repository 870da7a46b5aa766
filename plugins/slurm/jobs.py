"""Single Slurm jobs, for their owners' commands and for the watcher's follow-up."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from ..common.calls.reports import Errand, JobState, JobView
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.marked_rows import Row
from ..common.paths import LAUNCHER
from ..common.policy.attempts import Standing
from ..common.policy.attributes import workflow_manager
from ..common.policy.job_ids import family_of
from ..common.scheduler import Diary
from .comment import MAX_BYTES, split_comment, with_settings
from .controller import Controller
from .errands import SlurmErrands
from .queue import REVOKED_S
from .squeue import ACTIVE, FINISHED, LAUNCH_FAILED, list_jobs
from .worker import SlurmWorker, node_name

_FIELDS = (
    *("JobID", "JobArrayID", "State", "Reason", "UserName", "Partition", "Account", "Requeue", "RestartCnt"),
    *("PriorityLong", "NumNodes", "NodeList", "ReqNodes", "ExcNodes", "EligibleTime", "exit_code", "Comment"),
)
_ENDING_S = 30


class SlurmJobs:
    id_pattern = r"\d{1,10}(?:[_+]\d{1,10}|_\[[\d,-]{1,200}\])?"
    id_example = "1234, or 1234_7 for one task of an array"

    def __init__(self, door: Door) -> None:
        self._door, self._controller, self._errands = door, Controller(door), SlurmErrands(door)
        for name in [name for name in os.environ if name.startswith(("SQUEUE_", "SCONTROL_"))]:
            del os.environ[name]  # a user's filters and formats

    def find(self, job: str) -> list[JobView]:
        rows, script = self._rows([job]), None
        with suppress(NoAnswer):  # only its owner may read it, and only while it is queued
            script = self._door.read(["scontrol", "write", "batch_script", rows[0]["JobID"], "-"]) if rows else None
        return [_view(row, script) for row in rows]

    def states(self, jobs: Collection[str]) -> dict[str, JobView]:
        return {view.job: view for view in (_view(row, None) for row in self._rows(jobs))}

    def change(self, jobs: Sequence[JobView], settings: Mapping[str, str]) -> None:
        by_comment = defaultdict(list)
        for job in jobs:
            by_comment[with_settings(job.note, settings)].append(job.job)
        if any(len(comment.encode()) > MAX_BYTES for comment in by_comment):
            raise MulliganError(f"The job's comment would pass Slurm's {MAX_BYTES} bytes. Shorten it with scontrol.")
        for comment, labels in by_comment.items():
            for ids in _id_lists(labels):
                argv = ["scontrol", "update", f"jobid={ids}", f"comment={comment}"]
                self._door.change(argv, "set its attributes", nothing="already finished")

    def resume(self, jobs: Sequence[JobView]) -> None:
        labels, deadline_s = {job.job for job in jobs}, time.monotonic() + _ENDING_S

        def rows() -> list[Row]:
            return [row for row in self._rows(labels) if _label(row) in labels]

        while any(row["State"] == "COMPLETING" for row in rows()) and time.monotonic() < deadline_s:
            time.sleep(0.2)
        for ids in _id_lists(labels):
            self._door.change(["scontrol", "release", ids], "resume it")
        # The watcher has usually lifted the requeue's delay already.
        if delayed := [_label(row) for row in rows() if _is_delayed(row) and self._errands.may_start_now(row)]:
            time.sleep(REVOKED_S)
            for ids in _id_lists(delayed):
                with suppress(NoAnswer):  # it has started, or the site refuses owners' edits
                    self._door.change(["scontrol", "update", f"jobid={ids}", "starttime=now"], "start it now")

    def hurry(self, errands: Sequence[Errand], diary: Diary) -> Iterator[tuple[Errand, float | None]]:
        rows = {_label(row): row for row in self._rows({errand.job for errand in errands})}
        return self._errands.hurry(errands, rows, diary)

    def reasons(self) -> dict[str, str]:
        return {node.name: node.out_for for node in self._controller.nodes()}

    def can_run_elsewhere(self, job: str, host: str) -> bool:
        rows = (row for row in self._rows([job]) if _label(row) == job)
        return any(self._errands.has_choice(row, host, self._errands.usable_nodes(row["Partition"])) for row in rows)

    def put_back(self, job: str, host: str, why: str) -> None:
        self._door.change(["scontrol", "requeue", job], why)

    def spool_file(self, job: str) -> str:
        return ""

    def annotate(self, job: str, text: str) -> None:
        """Slurm has no field for it that is ours."""

    def is_ours(self, schedd: str) -> bool:
        return True

    def stand_ins(self) -> Collection[str]:
        return ()

    def runs_here(self, job: str) -> bool:
        """A job can hold a node without a step on it."""
        if job in {start.job for start in SlurmWorker(self._door).starts()}:
            return True
        if not (node := node_name(self._door)):
            raise NoAnswer("slurmd does not run")
        return any(
            row["JobID"] == job for row in list_jobs(self._door, ["JobID"], f"--jobs={job}", f"--nodelist={node}")
        )

    def _rows(self, jobs: Collection[str]) -> list[Row]:
        ids = sorted(jobs if len(jobs) == 1 else {family_of(job) for job in jobs})
        # A list of ids could pass the limit on an argument's length.
        filters = ([f"--jobs={batch[0]}"] if len(batch) == 1 else [] for batch in self._controller.batches(ids))
        return [row for only in filters for row in list_jobs(self._door, _FIELDS, "--states=all", "--array", *only)]


def _label(row: Row) -> str:
    """A heterogeneous job goes by its leader's id."""
    return row["JobID"] if "+" in row["JobArrayID"] else row["JobArrayID"]


def _is_delayed(row: Row) -> bool:
    return (
        row["State"] == "PENDING"
        and row["EligibleTime"].isdigit()
        and int(row["EligibleTime"]) > time.time() + REVOKED_S
    )


def _id_lists(labels: Collection[str]) -> Iterator[str]:
    """One id for many tasks of an array, which Slurm handles in one call."""
    tasks = defaultdict(list)
    for label in sorted(labels):
        array, _, task = label.partition("_")
        tasks[array].append(task)
    for array, numbers in tasks.items():
        for at in range(0, len(numbers), 5000):
            yield f"{array}_[{','.join(numbers[at : at + 5000])}]" if numbers[0] else array


def _view(row: Row, script: str | None) -> JobView:
    own = split_comment(row["Comment"])[1]
    attempt, can_requeue = int(own.pop("attempt", 1)), row["Requeue"] != "0"
    state: JobState = "running" if row["State"] in ACTIVE else "finished" if row["State"] in FINISHED else "queued"
    detail = {"running": row["NodeList"], "finished": row["State"]}.get(state, row["Reason"])
    if state == "queued" and row["PriorityLong"] == "0":
        state = "retained" if row["Reason"] == "job requeued in held state" else "held"
    elif row["State"] == "COMPLETING":
        state = "ending"
    return JobView(
        job=_label(row),
        owner=row["UserName"],
        state=state,
        detail="" if detail == "None" else detail,
        standing=Standing(own, workflow_manager(script or "") if can_requeue else "--no-requeue", can_requeue),
        attempt=attempt,
        partitions=tuple(row["Partition"].split(",")),
        group=row["Account"],
        watched=str(LAUNCHER) in (script or "").partition("\n")[0],
        note=row["Comment"],
        run=int(row["RestartCnt"]),
        unlaunched=row["State"] == "FAILED" and row["exit_code"] == LAUNCH_FAILED,
    )
