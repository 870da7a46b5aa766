"""The process that holds pyslurm. Its answers have the shape of the commands', so one parser serves both."""

import json
import math
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..common.marked_rows import Row


class Calls:
    def __init__(self, pyslurm: Any) -> None:
        self._slurm = pyslurm

    def jobs(self, states: list[str], hosts: list[str], ids: list[str]) -> list[Row]:
        wanted = set(hosts)
        return [
            _job_row(job)
            for job in self._load_jobs(ids)
            if (not states or job.state in states)
            and (not wanted or not wanted.isdisjoint(self.expand(job.allocated_nodes or "")))
        ]

    def nodes(self, names: list[str], partitions: list[str], flag: str) -> list[str]:
        """A node in no partition is left out, as sinfo does."""
        return [
            f"{node.name}|{node.state}|{node.reason_time or ''}|{node.reason or 'none'}|"
            for node in self._load_nodes(names)
            if (set(node.partitions).intersection(partitions) if partitions else node.partitions)
            and (not flag or flag in node.state.split("+"))
        ]

    def settings(self) -> dict[str, str]:
        live = self._slurm.slurmctld.Config.load()
        return {
            "SlurmdTimeout": f"{live.slurmd_timeout or 0} sec",
            "PrologFlags": ",".join(live.prolog_flags) or "(null)",
            **{f"Prolog[{number}]": path for number, path in enumerate(live.prolog)},
        }

    def expand(self, nodes: str) -> list[str]:
        return list(self._slurm.utils.nodelist_from_range_str(nodes)) if nodes else []

    def set_node(self, name: str, state: str, reason: str) -> None:
        self._slurm.Node(name).modify(self._slurm.Node(state=state, **({"reason": reason} if reason else {})))

    def start_now(self, ids: list[str], priority: int | None) -> None:
        for job in ids:
            try:
                self._slurm.Job(int(job)).modify(self._slurm.JobSubmitDescription(begin_time="now", priority=priority))
            except self._slurm.RPCError as error:
                if "no longer pending" not in error.msg:
                    raise

    def _load_jobs(self, ids: list[str]) -> Iterable[Any]:
        if len(ids) == 1:
            try:
                # For the id of an array or a heterogeneous job, this gives any one of its parts.
                if str((job := self._slurm.Job.load(int(ids[0]))).id) == ids[0]:
                    return [job]
            except self._slurm.RPCError as error:
                if "Invalid job id" not in error.msg:
                    raise
                return []
        return [job for job in self._slurm.Jobs.load().values() if not ids or str(job.id) in ids]

    def _load_nodes(self, names: list[str]) -> Iterable[Any]:
        if len(names) != 1:
            return [node for node in self._slurm.Nodes.load().values() if not names or node.name in names]
        try:
            return [self._slurm.Node.load(names[0])]
        except self._slurm.RPCError as error:
            if "does not exist" not in error.msg and "Invalid node name" not in error.msg:
                raise
            return []


def _job_row(job: Any) -> Row:
    values = {
        "JobID": job.id,
        "JobArrayID": _label(job),
        "State": job.state,
        "Requeue": int(job.is_requeueable),
        "BatchFlag": int(job.is_batch_job),
        "RestartCnt": job.requeue_count,
        "TimeUsed": max(0, job.run_time or 0),
        "NumNodes": job.num_nodes or 0,
        "NumCPUs": job.cpus or 0,
        "PriorityLong": job.priority or 0,
        "NodeList": job.allocated_nodes or "",
        "Partition": job.partition or "",
        "UserName": job.user_name,
        "Comment": job.comment or "",
    }
    return {field: str(value) for field, value in values.items()}


def _label(job: Any) -> str:
    if job.array_id:
        # pyslurm gives None for task 0.
        return f"{job.array_id}_{f'[{waiting}]' if (waiting := job.array_tasks_waiting) else job.array_task_id or 0}"
    return f"{job.heterogeneous_id}+{job.heterogeneous_offset or 0}" if job.heterogeneous_id else str(job.id)


def _serve(timeout_s: float) -> None:
    def answer(work: Callable[[], object], refusal: type[Exception] | tuple[()] = ()) -> None:
        # Nothing handles the alarm, so it ends even a call that hangs in C after the watcher has gone.
        signal.alarm(math.ceil(timeout_s) + 5)
        try:
            reply = ["done", work()]
        except refusal as error:
            reply = ["refused", str(error)]
        except Exception as error:  # such as a comment that is not UTF-8
            reply = ["unable", f"{type(error).__name__}: {error}"]
        line.sendall(json.dumps(reply).encode() + b"\n")
        signal.alarm(0)

    line = socket.socket(fileno=0)
    answer(lambda: __import__("pyslurm").__version__)
    for request in line.makefile("rb"):
        pyslurm, (call, arguments) = sys.modules["pyslurm"], json.loads(request)
        answer(partial(getattr(Calls(pyslurm), call), **arguments), pyslurm.RPCError)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
