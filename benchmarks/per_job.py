"""What mulligan costs a submission and a job that succeeds. A baseline cluster runs beside it, and they take turns."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import click
from cpu import cgroup_cpu_s
from report import scheduler_option, schedulers, table

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import wait_for

SLOTS = 4
BOTH = {
    "slurm": "MaxArraySize=20000\nMaxJobCount=4000000\nPartitionName=bare Nodes=ALL\n",
    # Or each round would begin with a wait for the negotiator.
    "condor": "NEGOTIATOR_CYCLE_DELAY = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nSCHEDD_MIN_INTERVAL = 0\n"
    "NEGOTIATOR_INTERVAL = 3\nSCHEDD_INTERVAL = 5\n",
}
# With no Epilog at all, Slurm starts jobs only in its periodic passes.
BASELINES = {"slurm": ("Epilog that does nothing", "Epilog=/bin/true"), "condor": ("Stock", "")}
IDLE_RULES = """
JOB_TRANSFORM_NAMES = Idle
JOB_TRANSFORM_Idle = REQUIREMENTS false
SUBMIT_REQUIREMENT_NAMES = Idle
SUBMIT_REQUIREMENT_Idle = true
"""
"""With any rule at all, the schedd copies the cluster's ad for each of its jobs."""
IDLE_HOOKS = "Prolog=/bin/true\nEpilog=/bin/true\n" * 2
"""Each of mulligan's two patterns matches two programs."""
EMPTY_JOBS = {"slurm": 180, "condor": 60}
LEAST_RATE = {"slurm": 0.6, "condor": 0.9}
MOST_SUBMIT_TIME = 1.1


class Work(NamedTuple):
    body: str = ""
    header: str = ""
    attributes: str = ""
    variables: int = 0
    """Of 100 bytes each."""


EMPTY = Work()
NO_RUNNER = Work(header="#SBATCH --partition=bare\n")
ONLY_PYTHON = Work("exec python3 -ISc ''")
WITH_ATTRIBUTES = Work(attributes="error_policy=restart max_attempts=5")
LARGE_ENVIRONMENT = Work(variables=1000)
LONG_SCRIPT = Work(header="# a line of the header, as wide as most of them are\n" * 200, body=f"exit\n{'x' * 10**6}")
# The baseline has no scratch, so there the job makes a folder and deletes it.
MANY_FILES = Work(
    'cd "${MULLIGAN_SCRATCH:-$(mktemp -dp /var/tmp)}" && seq 2000 | xargs touch\n'
    '[ "$MULLIGAN_SCRATCH" ] || rm -r "$PWD"'
)


class Run(NamedTuple):
    jobs_a_second: float
    worker_ms: float
    """The CPU of all its processes, for each job: daemons, hooks, runner, guard and the job itself."""
    controller_ms: float


def submit(cluster: Cluster, work: Work, count: int, calls: int = 1, held: bool = False) -> float:
    """Returns the milliseconds that a call takes, by the submitting shell's clock."""
    script = f"#!/bin/sh\n#MULLIGAN {work.attributes}\n{work.header}echo >>/shared/starts\n{work.body}\n"
    cluster.head.write("/shared/job", script, mode="755")
    if cluster.scheduler == "slurm":
        argv = ["sbatch", "--output=/dev/null", "--chdir=/", *[f"--array=1-{count}"] * (count > 1), *["-H"] * held]
    else:
        lines = ["executable = /shared/job", "initialdir = /shared", f"hold = {held}", *work.attributes.split()]
        lines += [f"getenv = {bool(work.variables)}", f"queue {count}"]
        cluster.head.write("/shared/job.submit", "\n".join(lines))
        argv = ["condor_submit", "-terse"]
    argv.append("/shared/job" if cluster.scheduler == "slurm" else "/shared/job.submit")
    loop = (
        f"for n in $(seq {work.variables}); do export V$n={'x' * 95}; done; began=$EPOCHREALTIME; "
        f'for ((n = 0; n < {calls}; n++)); do "$@" >/dev/null || exit; done; echo $began $EPOCHREALTIME'
    )
    began_s, ended_s = map(float, cluster.head.run("bash", "-c", loop, "bash", *argv, user="user1").split())
    return (ended_s - began_s) / calls * 1000


def time_submission(cluster: Cluster, work: Work, count: int, calls: int) -> float:
    call_ms = submit(cluster, work, count, calls, held=True)
    cluster.head.run(*(["scancel", "--user=user1"] if cluster.scheduler == "slurm" else ["condor_rm", "user1"]))
    wait_for(cluster.queue_is_empty, "the queue to empty", 300, every_s=0.2)
    return call_ms


def run_jobs(cluster: Cluster, work: Work, count: int) -> Run:
    """The rate leaves out the wait for the first slots."""
    cluster.head.write("/shared/starts", "", mode="666")

    def time_of_start(number: int) -> float:
        file = cluster.lab.shared / "starts"
        deadline_s = time.monotonic() + 300
        while file.stat().st_size < number:
            if time.monotonic() > deadline_s:
                raise click.ClickException(f"job {number} of {count} did not start")
            time.sleep(0.01)
        return time.monotonic()

    before_ms = cpu_ms(cluster)
    submit(cluster, work, count)
    first_s, last_s = time_of_start(SLOTS), time_of_start(count)
    wait_for(cluster.queue_is_empty, "the queue to empty", 300)
    spent_ms = (after - before for after, before in zip(cpu_ms(cluster), before_ms, strict=True))
    return Run((count - SLOTS) / (last_s - first_s), *(ms / count for ms in spent_ms))


def cpu_ms(cluster: Cluster) -> list[float]:
    """The worker's, and that of the scheduler's daemons on the controller."""
    groups = ("n1", "head/slurmctld.service" if cluster.scheduler == "slurm" else "head/condor.service")
    return [cgroup_cpu_s(cluster, group) * 1000 for group in groups]


def in_turns(clusters: Sequence[Cluster], measure: Callable[[Cluster], object], rounds: int) -> list[tuple]:
    """Each cluster's results."""
    return list(zip(*([measure(cluster) for cluster in clusters] for _ in range(rounds)), strict=True))


def show(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    table({column: {name: cells[at] for name, cells in rows.items()} for at, column in enumerate(columns)}, title)


def compare_jobs(baseline: Cluster, ours: Cluster, idle_hooks: Cluster | None, rounds: int) -> None:
    scheduler, rows = ours.scheduler, {}

    def medians(work: Work, count: int, rounds: int, rival: Cluster = ours) -> list[Run]:
        works = {baseline: work if rival is ours else EMPTY, rival: work}
        results = in_turns(list(works), lambda cluster: run_jobs(cluster, works[cluster], count), rounds)
        return [Run(*map(statistics.median, zip(*runs, strict=True))) for runs in results]

    def rate_cells(old: Run, new: Run) -> list[str]:
        return [f"{old.jobs_a_second:.1f}", f"{new.jobs_a_second:.1f}", f"{new.jobs_a_second / old.jobs_a_second:.2f}"]

    def cpu_row(old_ms: float, new_ms: float) -> list[str]:
        return [f"{old_ms:.1f} ms", f"{new_ms:.1f} ms", f"{new_ms - old_ms:+.1f} ms", ""]

    medians(EMPTY, 2 * SLOTS, 1)  # fills the caches
    old, new = medians(EMPTY, EMPTY_JOBS[scheduler], rounds)
    target = f"{LEAST_RATE[scheduler]} or more"
    rows[f"Empty jobs a second, on {SLOTS} slots"] = [*rate_cells(old, new), target]
    if idle_hooks:
        lighter = {
            "The same, with `runner: false`": (NO_RUNNER, ours),
            "The floor: no mulligan, but as many hooks that do nothing, and Python's start": (ONLY_PYTHON, idle_hooks),
        }
        for name, (work, rival) in lighter.items():
            rows[name] = [*rate_cells(*medians(work, EMPTY_JOBS[scheduler], rounds, rival)), ""]
    rows["The controller's CPU for an empty job"] = cpu_row(old.controller_ms, new.controller_ms)
    rows["The worker's CPU for an empty job"] = cpu_row(old.worker_ms, new.worker_ms)
    large = {"1,000 variables": LARGE_ENVIRONMENT, "a script of 1 MB": LONG_SCRIPT, "2,000 files": MANY_FILES}
    for name, work in large.items():
        old, new = medians(work, EMPTY_JOBS[scheduler] // 3, 1)
        rows[f"The same, with {name}"] = cpu_row(old.worker_ms, new.worker_ms)
    show(f"{ours.title}, running", [BASELINES[scheduler][0], "mulligan", "Against it", "Target"], rows)


def compare_submissions(clusters: Mapping[str, Cluster], rounds: int) -> None:
    """The first is the baseline, and the last is ours."""
    ours, rows = clusters["mulligan"], {}
    slurm = ours.scheduler == "slurm"
    calls = 200 if slurm else 20
    cases = {
        f"One job, as the mean of {calls} calls": (EMPTY, 1, calls),
        "One job with two attributes": (WITH_ATTRIBUTES, 1, calls),
        "One job with 1,000 variables": (LARGE_ENVIRONMENT, 1, 20),
        **({"One job with a script of 1 MB": (LONG_SCRIPT, 1, 20)} if slurm else {}),  # the schedd never reads one
        "10,000 jobs in one call": (EMPTY, 10_000, 100 if slurm else 1),
        "10,000 jobs with two attributes": (WITH_ATTRIBUTES, 10_000, 100 if slurm else 1),
    }
    for name, (work, count, calls) in cases.items():
        measure = partial(time_submission, work=work, count=count, calls=calls)
        times_ms = list(map(statistics.median, in_turns(list(clusters.values()), measure, rounds)))
        cells = [f"{ms:.1f} ms" if ms < 1000 else f"{ms / 1000:.2f} s" for ms in times_ms]
        target = f"{MOST_SUBMIT_TIME} or less" if work in (EMPTY, WITH_ATTRIBUTES) else ""
        rows[name] = [*cells, f"{times_ms[-1] / times_ms[0]:.2f}", target]
    show(f"{ours.title}, submitting", [*clusters, "Against stock", "Target"], rows)


@click.command()
@scheduler_option
@click.option("--rounds", default=3, help="The figures are medians of this many.")
def main(scheduler: str | None, rounds: int) -> None:
    for cluster_type in schedulers(scheduler):
        name, kind = cluster_type.scheduler, partial(cluster_type, ensure_image(), cpus=SLOTS)
        with ExitStack() as stack:
            baseline = stack.enter_context(kind(workers=1, extra=BOTH[name] + BASELINES[name][1], lease_hosts=()))
            ours = stack.enter_context(kind(workers=1, extra=BOTH[name]))
            ours.install("jobs: {partitions: {bare: {runner: false}}}\nfailover:" if name == "slurm" else "")
            idle_hooks = None
            if name == "slurm":
                idle_hooks = stack.enter_context(kind(workers=1, extra=BOTH[name] + IDLE_HOOKS, lease_hosts=()))
            compare_jobs(baseline, ours, idle_hooks, rounds)
            others = {"Stock": baseline}
            if name == "condor":
                idle = kind(workers=0, extra=BOTH[name] + IDLE_RULES, lease_hosts=())
                others["Rules that do nothing"] = stack.enter_context(idle)
            compare_submissions(others | {"mulligan": ours}, rounds)


if __name__ == "__main__":
    main()
