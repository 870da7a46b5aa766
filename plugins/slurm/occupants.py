"""The jobs on one node. Slurm can only send the whole queue for that, which takes seconds when it is long."""

import re

from ..common.door import Door
from .controller import Controller, Job, unfold
from .squeue import ACTIVE

_STATES = (*ACTIVE, "COMPLETING")
"""A job that was ending there stays COMPLETING until the node is down, so it counts too."""
_UNCOUNTED = re.compile("COMPLETING|YES|FORCE|SUSPEND|GANG", re.IGNORECASE)
"""With such a state, OverSubscribe or PreemptMode, a node can have a job that adds nothing to its busy CPUs."""


def jobs_on(door: Door, controller: Controller, host: str) -> list[Job]:
    """In a long queue they are found by their steps. A job with no step there shows in the count of busy CPUs."""
    if controller.queue_is_long():
        steps = door.read(["squeue", "--noheader", "--all", "--local", "--steps", f"--nodelist={host}", "-O", "JobID:"])
        ids = sorted(set(steps.split()))
        jobs = controller.jobs(_STATES, [host], ids) if ids else []
        # Last, so that a job that has arrived meanwhile shows. For a single name, slurmctld gives a stale count.
        layout = "--Format=CPUsState:|,StateComplete:|,OverSubscribe:|,PreemptMode:"
        if _are_all(jobs, door.read(["sinfo", "--noheader", "--all", "--Node", f"--nodes={host},{host}", layout])):
            return jobs
    return controller.jobs(_STATES, [host])


def _are_all(jobs: list[Job], usage: str) -> bool:
    """Whether these jobs account for every busy CPU. `usage` has sinfo's line for each of the node's partitions."""
    if not (cpus := re.match(r"(\d+)/\d+/\d+/(\d+)\|", usage)) or _UNCOUNTED.search(usage):
        return False
    busy, total = map(int, cpus.groups())
    if (width := max((len(set(unfold(job.nodes))) for job in jobs), default=1)) > 1:
        # Only its total is known, which tells its share if it has whole nodes.
        return len(jobs) == 1 and busy == total and jobs[0].cpus == total * width
    return sum(job.cpus for job in jobs) == busy
