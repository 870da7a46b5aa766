"""The jobs on one node. Slurm can only send the whole queue for that, which takes seconds when it is long."""

import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..common.door import Door
from ..common.errors import NoAnswer
from .controller import Controller, Job, unfold
from .squeue import ACTIVE

_STATES = (*ACTIVE, "COMPLETING")
"""A job that was ending there stays COMPLETING until the node is down, so it counts too."""
_UNCOUNTED = re.compile("COMPLETING|YES|FORCE|SUSPEND|GANG", re.IGNORECASE)
"""With such a state, OverSubscribe or PreemptMode, a node can have a job that adds nothing to its busy CPUs."""
_SUSPENSIONS = re.compile(r"^Data since\b.*|\bREQUEST_SUSPEND\b.*?count:\d+", re.MULTILINE)
"""sdiag counts each `scontrol suspend` and `resume`. A restart or a reset clears that count, and changes the date."""
_KEEP_UP_S, _AFTER_A_FAILURE_S = 30, 600


class Occupants:
    def __init__(self, door: Door, controller: Controller, now: Callable[[], float] = time.monotonic) -> None:
        self._door, self._controller, self._now = door, controller, now
        self._lock = threading.Lock()
        self._suspended: list[Job] = []
        self._listed_at: list[str] = []
        """What sdiag said of suspensions before those were listed."""
        self._keep_up_s = -math.inf

    def of(self, host: str) -> list[Job]:
        """In a long queue they are found by their steps. A job with no step there shows in the count of busy CPUs."""
        if self._controller.queue_is_long() and (suspended := self._suspended_jobs()) is not None:
            argv = ["squeue", "--noheader", "--all", "--local", "--steps", f"--nodelist={host}", "-O", "JobID:"]
            ids = sorted({*self._door.read(argv).split(), *(job.id for job in suspended if host in unfold(job.nodes))})
            jobs = self._controller.jobs(_STATES, [host], ids) if ids else []
            # Last, so that a job that has arrived meanwhile shows. For a single name, slurmctld gives a stale count.
            layout = "--Format=CPUsState:|,StateComplete:|,OverSubscribe:|,PreemptMode:"
            usage = self._door.read(["sinfo", "--noheader", "--all", "--Node", f"--nodes={host},{host}", layout])
            if _are_all([job for job in jobs if job.state != "SUSPENDED"], usage):
                return jobs
        return self._controller.jobs(_STATES, [host])

    def keep_up(self) -> None:
        """Lists the suspended jobs ahead of need, so that a lost node seldom waits for that."""
        if self._now() >= self._keep_up_s:
            self._keep_up_s = self._now() + _AFTER_A_FAILURE_S
            with suppress(NoAnswer):
                self._suspended_jobs()
                self._keep_up_s = self._now() + _KEEP_UP_S

    def _suspended_jobs(self) -> list[Job] | None:
        """They have given up their CPUs, so nothing about a node shows them. None if sdiag cannot vouch for a list."""
        try:
            counts = _SUSPENSIONS.findall(self._door.read(["sdiag"]))
        except NoAnswer:
            return None
        with self._lock:
            if counts and counts != self._listed_at:
                self._suspended, self._listed_at = self._controller.jobs(["SUSPENDED"]), counts
            return self._suspended if counts else None


def _are_all(jobs: list[Job], usage: str) -> bool:
    """Whether these jobs account for every busy CPU. `usage` has sinfo's line for each of the node's partitions."""
    if not (cpus := re.match(r"(\d+)/\d+/\d+/(\d+)\|", usage)) or _UNCOUNTED.search(usage):
        return False
    busy, total = map(int, cpus.groups())
    if (width := max((len(set(unfold(job.nodes))) for job in jobs), default=1)) > 1:
        # Only its total is known, which tells its share if it has whole nodes.
        return len(jobs) == 1 and busy == total and jobs[0].cpus == total * width
    return sum(job.cpus for job in jobs) == busy
