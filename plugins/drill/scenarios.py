"""What the drill breaks, and how it judges the result from what the job wrote."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from .cluster import Cluster
from .jobs import Job
from .timeline import Show, Timeline

JOB_AGE_S = 10
OUTAGE_S = 30
_LONGEST_PAUSE_S = 3
_KILL_LOST_S = 35
"""Slurm sends its kill once, and TCP gives it up by then."""


class Outcome(NamedTuple):
    good: bool
    text: str


def start_job(cluster: Cluster) -> Job:
    """Returns when the job is JOB_AGE_S old."""
    job = cluster.submit()
    time.sleep(max(0, job.wait_for_run(1).time + JOB_AGE_S - time.time()))
    return job


def power_loss(cluster: Cluster, job: Job, limit_s: float, show: Show) -> Outcome:
    worker = cluster.hosts[job.runs()[0][0].host]
    timeline = Timeline(cluster, job, worker.power_off(), limit_s, show)
    timeline.note(f"{worker.name} loses power, with job {job.id} on it", timeline.fault_at)
    if not timeline.watch(lambda: job.runs()[1:]):
        return _not_moved(cluster, job, limit_s)
    new = job.runs()[1][0]
    return Outcome(True, f"The job ran again on {new.host}, {new.time - timeline.fault_at:.1f} s after the power loss.")


def cut_cable(cluster: Cluster, job: Job, limit_s: float, show: Show) -> Outcome:
    worker = cluster.hosts[job.runs()[0][0].host]
    timeline = Timeline(cluster, job, worker.cut_cable(), limit_s, show)
    timeline.note(f"{worker.name}'s cable is cut, with job {job.id} on it", timeline.fault_at)
    if not timeline.watch(lambda: job.runs()[1:]):
        return _not_moved(cluster, job, limit_s)
    timeline.watch(lambda: False, at_most_s=2)
    timeline.note(f"{worker.name}'s cable is plugged in again")
    worker.heal_cable()
    back = timeline.watch(lambda: worker.name in cluster.workers_in_service(), at_most_s=30)
    timeline.watch(lambda: False, at_most_s=2)
    old, new = job.runs()[:2]
    gap_s = new[0].time - old[-1].time
    order = (
        f"The old copy's last write came {gap_s:.1f} s before"
        if gap_s > 0
        else f"Both copies ran for {-gap_s:.1f} s after"
    )
    return Outcome(
        gap_s > 0 and back,
        f"The job ran again on {new[0].host}, {new[0].time - timeline.fault_at:.1f} s after the cut. "
        f"{order} the new one's first. {worker.name} is {'in' if back else 'out of'} service.",
    )


def controller_outage(cluster: Cluster, job: Job, limit_s: float, show: Show) -> Outcome:
    timeline = Timeline(cluster, job, cluster.head.power_off(), limit_s, show)
    timeline.note("the controller loses power", timeline.fault_at)
    timeline.watch(lambda: False, at_most_s=OUTAGE_S)
    timeline.note("the controller boots")
    cluster.power_on(cluster.head)
    timeline.watch(lambda: False, at_most_s=10)
    starts = len(job.runs())
    pause_s = max(job.longest_pause_s(), time.time() - job.runs()[-1][-1].time)
    state = cluster.job_state(job)
    return Outcome(
        starts == 1 and pause_s <= _LONGEST_PAUSE_S and state == "running",
        f"The job is {state}, after {starts} start(s). Its longest pause was {pause_s:.1f} s.",
    )


def ticket_1985(cluster: Cluster, job: Job, limit_s: float, show: Show) -> Outcome:
    """Slurm's ticket: the job is requeued during a cut, and then sent to the node that still has its first copy."""
    worker = cluster.hosts[job.runs()[0][0].host]

    def update(*settings: str) -> None:
        cluster.head.attempt("scontrol", "update", *settings)

    def reason() -> str:
        return cluster.head.run("squeue", "--noheader", "--states=all", f"--jobs={job.id}", "--format=%r").strip()

    for other in cluster.workers:
        if other is not worker:
            update(f"nodename={other.name}", "state=drain", "reason=the drill")
    timeline = Timeline(cluster, job, worker.cut_cable(), limit_s, show)
    timeline.note(f"{worker.name}'s cable is cut, with job {job.id} on it", timeline.fault_at)
    timeline.watch(lambda: False, at_most_s=6)
    timeline.note(f"an admin sets {worker.name} down, which requeues the job")
    update(f"nodename={worker.name}", "state=down", "reason=no answer")
    update(f"jobid={job.id}", "starttime=now")
    timeline.watch(lambda: False, at_most_s=_KILL_LOST_S)
    timeline.note(f"{worker.name} is plugged in again, and the admin sets it idle")
    worker.heal_cable()
    update(f"nodename={worker.name}", "state=idle")
    # Slurm sends it a job only after its next ping.
    timeline.watch(lambda: job.runs()[1:] or (not cluster.installed and "held" in reason()))
    job.finish()
    timeline.watch(lambda: cluster.job_state(job) == "completed", at_most_s=5)
    runs, state, back = job.runs(), cluster.job_state(job), worker.name in cluster.workers_in_service()
    apart = all(old[-1].time < new[0].time for old, new in pairwise(runs))
    return Outcome(
        state == "completed" and len(runs) == 2 and apart and back,
        f"The job is {state}{'' if reason() == 'None' else f' ({reason()})'}, after {len(runs)} start(s)"
        f"{'' if apart else ' that overlapped'}. {worker.name} is {'in' if back else 'out of'} service.",
    )


def _not_moved(cluster: Cluster, job: Job, limit_s: float) -> Outcome:
    return Outcome(
        False, f"After {limit_s:g} s the job has not moved. {cluster.title} has it as {cluster.job_state(job)}."
    )


SCENARIOS: dict[str, Callable[[Cluster, Job, float, Show], Outcome]] = {
    "power-loss": power_loss,
    "cut-cable": cut_cable,
    "controller-outage": controller_outage,
    "ticket-1985": ticket_1985,
}
