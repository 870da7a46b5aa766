"""Submits a soak's jobs, and gathers what they wrote and how the scheduler says they ended."""

import fcntl
from pathlib import Path

from ..common.rendering import render
from ..slurm.squeue import ACTIVE
from .chaos_checker import Ending, Trace
from .chaos_plan import Submission
from .cluster import Cluster
from .image import USERS
from .jobs import Job

KEEP_ENDED_JOBS = {"slurm": "MinJobAge=86400", "condor": "MAX_HISTORY_LOG = 1000000000"}
_BEAT_S = 0.1
_SLURM_QUEUED = {*ACTIVE, "PENDING", "COMPLETING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT"}
_CONDOR_STATES = {"1": "idle", "2": "running", "3": "removed", "4": "completed", "5": "held"}


class Stream:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._shared = cluster, cluster.lab.shared
        self._jobs: list[tuple[Job, int]] = []
        """Each with its number of nodes."""

    def submit(self, submission: Submission) -> None:
        name, tasks, nodes = submission.name, submission.tasks, submission.nodes
        script, beats = self._shared / f"{name}.sh", round(submission.work_s / _BEAT_S)
        script.write_text(render("drill/chaos-job.sh", name=name, beats=beats, beat_s=_BEAT_S, nodes=nodes))
        script.chmod(0o755)
        options = [f"--array=0-{tasks - 1}"] * (tasks > 1) + [f"--nodes={nodes}"] * (nodes > 1)
        id = self._cluster.submit_script(f"/shared/{name}", options, USERS[0])
        self._jobs += [(Job(id + job.removeprefix(name), job, self._shared), nodes) for job in submission.job_names]

    def last_write(self) -> float:
        return max((file.stat().st_mtime for file in self._shared.glob("*.beats")), default=0)

    def is_over(self) -> bool:
        queued = any(ending.in_queue for ending in self._endings(history=False).values())
        return not queued and not any(map(_is_locked, self._shared.glob("*.beats")))

    def traces(self) -> list[Trace]:
        endings = self._endings(history=True)
        return [
            Trace(
                f"{job.name} (id {job.id})",
                endings.get(job.id),
                [beat for run in job.runs() for beat in run],
                nodes,
                _is_locked(self._shared / f"{job.name}.beats"),
            )
            for job, nodes in self._jobs
        ]

    def _endings(self, history: bool) -> dict[str, Ending]:
        if self._cluster.scheduler == "slurm":
            rows = self._rows("squeue", "--noheader", "--array", "--states=all", "--format=%i %T")
            return {id: Ending(state, state in _SLURM_QUEUED, state == "COMPLETED") for id, state in rows}
        # The queue first: a job that leaves it meanwhile is then in the history.
        rows = self._rows("condor_q", "-allusers", "-af:j", "JobStatus")
        endings = {id: Ending(_CONDOR_STATES.get(status, f"status {status}"), in_queue=True) for id, status in rows}
        for id, status, code in self._rows("condor_history", "-af:j", "JobStatus", "ExitCode") if history else ():
            state = f"{_CONDOR_STATES.get(status, status)} with exit code {code}"
            endings[id] = Ending(state, success=(status, code) == ("4", "0"))
        return endings

    def _rows(self, *argv: str) -> list[list[str]]:
        return [line.split() for line in self._cluster.head.run(*argv).splitlines()]


def _is_locked(file: Path) -> bool:
    try:
        with file.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False
