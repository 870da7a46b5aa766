"""Picks the scheduler's adapter. Each is imported on use, so that a guard loads only its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..common.config import Config
from ..common.door import Door
from ..common.errors import MulliganError

if TYPE_CHECKING:
    from ..common.scheduler import Gate, Jobs, Queue, Repairs, Site, Worker


def open_queue(config: Config, door: Door) -> Queue:
    if config.scheduler == "slurm":
        from ..slurm.queue import SlurmQueue

        return SlurmQueue(door)
    from ..condor.queue import CondorQueue

    return CondorQueue(door)


def open_worker(config: Config, door: Door) -> Worker:
    if config.scheduler == "slurm":
        from ..slurm.worker import SlurmWorker

        return SlurmWorker(door)
    from ..condor.worker import CondorWorker

    return CondorWorker(door)


def open_jobs(config: Config, door: Door) -> Jobs:
    if config.scheduler == "deadline":
        raise MulliganError(
            "On Deadline, use the Monitor: a job's attributes are in its extra info, its attempts are in its reports, "
            "and a retained task is a suspended one."
        )
    if config.scheduler == "slurm":
        from ..slurm.jobs import SlurmJobs

        return SlurmJobs(door)
    from ..condor.jobs import CondorJobs

    return CondorJobs(door)


def open_listing(config: Config, door: Door) -> Callable[[], tuple[list[str], dict[str, str]]]:
    """One query, for the hosts that should have a guard now, and by host the reason if it takes no jobs."""
    if config.scheduler == "slurm":
        from ..slurm.controller import Controller

        return Controller(door).workers
    jobs = open_jobs(config, door)
    return lambda: (sorted(reasons := jobs.reasons()), reasons)


def open_gate(config: Config, door: Door, host: str = "") -> Gate:
    """This host's, unless another is named and the scheduler lets it be reached from here."""
    if config.scheduler == "slurm":
        from ..slurm.gate import SlurmGate

        return SlurmGate(door, host)
    from ..condor.gate import CondorGate

    return CondorGate(door)


def open_repairs(config: Config, door: Door) -> Repairs | None:
    if config.scheduler != "slurm" or config.observe:
        return None
    from ..slurm.repairs import SlurmRepairs

    return SlurmRepairs(door)


def open_site(config: Config, door: Door) -> Site:
    if config.scheduler == "deadline":
        from ..deadline.site import DeadlineSite

        return DeadlineSite()
    if config.scheduler == "slurm":
        from ..slurm.site import SlurmSite

        return SlurmSite(config, door)
    from ..condor.site import CondorSite

    return CondorSite(config, door)
