"""Undoes what Slurm does about a launch that a node's fault spoils, and about an Epilog that a guard had to end."""

import time

from ..common import audit
from ..common.door import Door
from ..common.marked_rows import Row
from .controller import Controller, Node
from .library import installed_library
from .queue import REVOKED_S
from .squeue import list_jobs

_DUPLICATE, _EPILOG_ERROR, _HELD = "Duplicate jobid", "Epilog error", "launch failed requeued held"
_FAULTS = ("Prolog error", "batch job complete failure", "SlurmdSpoolDir is full")
"""Slurm drains a node for these, and holds the job that it was launching."""
_TOGETHER_S = 5
_ONCE_IN_S = 3600
_RELEASE_WITHIN_S = 600


class SlurmRepairs:
    def __init__(self, door: Door) -> None:
        self._door, self._controller = door, Controller(door, installed_library(door))
        self._unstuck_s: dict[str, float] = {}
        self._repaired_s: dict[tuple[str, str], int] = {}
        """When each node was drained for the reason that was last lifted."""

    def note_unstuck(self, host: str) -> None:
        self._unstuck_s[host] = time.time()

    def step(self) -> None:
        drained = self._controller.nodes(flag="DRAIN")
        self._release_from_faulty_nodes([node for node in drained if node.reason in _FAULTS])
        for node in drained:
            # Slurm keeps a node's first reason and its time, so an earlier Epilog's real failure is told apart.
            ours = abs(node.since_s - self._unstuck_s.get(node.name, 0)) <= _TOGETHER_S
            if "COMPLETING" in node.flags or not (node.reason == _DUPLICATE or (node.reason == _EPILOG_ERROR and ours)):
                continue
            if node.reason == _DUPLICATE and not self._release_jobs(node, "duplicate", "its launch met an old copy"):
                continue
            # A node that does it again has a fault of its own, and stays drained for a person to look at.
            if node.since_s > self._repaired_s.get((node.name, node.reason), 0) + _ONCE_IN_S:
                self._controller.set_node(node.name, "resume", node.reason)
                self._repaired_s[node.name, node.reason] = node.since_s

    def _release_from_faulty_nodes(self, nodes: list[Node]) -> None:
        """The drains stay. It may be the job that fails the Prolog, so this stops as soon as such drains spread."""
        lately = [node for node in nodes if time.time() < node.since_s + _ONCE_IN_S]
        fresh = [node for node in lately if self._repaired_s.get((node.name, node.reason)) != node.since_s]
        few = fresh and len(lately) <= max(1, len(self._controller.nodes()) // 100)
        for node in fresh:
            if not few or self._release_jobs(node, "rescued", f"{node.name} had a fault ({node.reason})", once=True):
                self._repaired_s[node.name, node.reason] = node.since_s

    def _release_jobs(self, node: Node, event: str, why: str, once: bool = False) -> bool:
        """Those held as the node drained. Slurm has killed any old copy by now. False if it is too early."""
        drained_s = node.since_s

        def is_victim(row: Row) -> bool:
            requeued_s = int(row["SubmitTime"]) if row["SubmitTime"].isdigit() else 0
            first = not once or int(row["RestartCnt"]) <= 1
            return first and row["Reason"] == _HELD and abs(requeued_s - drained_s) <= _TOGETHER_S

        if time.time() < drained_s + 1 + REVOKED_S:
            return False
        if time.time() < drained_s + _RELEASE_WITHIN_S:
            rows = list_jobs(self._door, ("JobArrayID", "Reason", "SubmitTime", "RestartCnt"), "--states=PENDING")
            for job in (row["JobArrayID"] for row in rows if is_victim(row)):
                audit.record(event, f"job {job} was held, because {why}")
                self._door.change(["scontrol", "release", job], "that was not its fault")
                self._controller.start_now([job], None, "start it")
        return True
