"""Undoes what Slurm does about a launch that meets an old copy, and about an Epilog that a guard had to end."""

import time

from ..common import audit
from ..common.door import Door
from ..common.marked_rows import Row
from .controller import Controller
from .queue import REVOKED_S
from .squeue import list_jobs

_DUPLICATE, _EPILOG_ERROR, _HELD = "Duplicate jobid", "Epilog error", "launch failed requeued held"
_TOGETHER_S = 5
_ONCE_IN_S = 3600
_RELEASE_WITHIN_S = 600


class SlurmRepairs:
    def __init__(self, door: Door) -> None:
        self._door, self._controller = door, Controller(door)
        self._unstuck_s: dict[str, float] = {}
        self._repaired_s: dict[tuple[str, str], int] = {}
        """When each node was drained for the reason that was last lifted."""

    def note_unstuck(self, host: str) -> None:
        self._unstuck_s[host] = time.time()

    def step(self) -> None:
        for node in self._controller.nodes("--states=drain"):
            # Slurm keeps a node's first reason and its time, so an earlier Epilog's real failure is told apart.
            ours = abs(node.since_s - self._unstuck_s.get(node.name, 0)) <= _TOGETHER_S
            if "COMPLETING" in node.flags or not (node.reason == _DUPLICATE or (node.reason == _EPILOG_ERROR and ours)):
                continue
            if node.reason == _DUPLICATE and not self._release_jobs(node.since_s):
                continue
            # A node that does it again has a fault of its own, and stays drained for a person to look at.
            if node.since_s > self._repaired_s.get((node.name, node.reason), 0) + _ONCE_IN_S:
                self._door.change(["scontrol", "update", f"nodename={node.name}", "state=resume"], node.reason)
                self._repaired_s[node.name, node.reason] = node.since_s

    def _release_jobs(self, drained_s: int) -> bool:
        """Those held as the node drained. Slurm has killed the old copy by now. False if it is too early."""

        def is_victim(row: Row) -> bool:
            requeued_s = int(row["SubmitTime"]) if row["SubmitTime"].isdigit() else 0
            return row["Reason"] == _HELD and abs(requeued_s - drained_s) <= _TOGETHER_S

        if time.time() < drained_s + 1 + REVOKED_S:
            return False
        if time.time() < drained_s + _RELEASE_WITHIN_S:
            rows = list_jobs(self._door, ("JobArrayID", "Reason", "SubmitTime"), "--states=PENDING")
            for job in (row["JobArrayID"] for row in rows if is_victim(row)):
                audit.record("duplicate", f"job {job} was held, because its launch met an old copy of it")
                self._door.change(["scontrol", "release", job], "the old copy is gone")
                self._door.change(
                    ["scontrol", "update", f"jobid={job}", "starttime=now"], "start it", "no longer pending"
                )
        return True
