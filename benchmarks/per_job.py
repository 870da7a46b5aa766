"""What the runner and the hooks cost a job that succeeds, and what they cost a submission. Stock runs first.

sudo .venv/bin/python benchmarks/per_job.py [--scheduler slurm|condor] [--jobs N]
"""

import re
import statistics
import time

import click

from mulligan.common.failover.cgroups import V2
from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import wait_for
from mulligan.drill.schedulers import CLUSTERS

EXTRA = {
    "slurm": "MaxArraySize=20000\nMaxJobCount=100000\nSchedulerParameters=batch_sched_delay=0,sched_interval=1",
    "condor": "NEGOTIATOR_CYCLE_DELAY = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nSCHEDD_MIN_INTERVAL = 0",
}
JOBS = {
    "an empty job": "#!/bin/sh\n",
    "a job that leaves a file in scratch": '#!/bin/sh\n: >"${MULLIGAN_SCRATCH:-/tmp}/x"\n',
}


def submit(cluster: Cluster, count: int, held: bool = False) -> float:
    began = time.monotonic()
    if cluster.scheduler == "slurm":
        argv = ["sbatch", f"--array=1-{count}", "--output=/dev/null", "--chdir=/", *["--hold"] * held, "/shared/job"]
        cluster.head.run(*argv, user="user1")
    else:
        text = f"executable = /shared/job\ninitialdir = /shared\nhold = {held}\nqueue {count}"
        cluster.head.run("condor_submit", "-", input=text, user="user1")
    return time.monotonic() - began


def empty_queue(cluster: Cluster, cancel: bool = False) -> None:
    slurm = cluster.scheduler == "slurm"
    if cancel:
        cluster.head.run(*(["scancel", "--user=user1"] if slurm else ["condor_rm", "user1"]))
    argv = ["squeue", "--noheader"] if slurm else ["condor_q", "-allusers", "-limit", "1", "-af", "ProcId"]
    wait_for(lambda: not cluster.head.run(*argv), "the queue to empty", 900, every_s=0.5)


def worker_cpu_s(cluster: Cluster) -> float:
    """Of every process on the worker: the scheduler's daemons, the hooks, the runner, the job and the clerk."""
    text = (cluster.lab.cgroups[V2] / "n1/cpu.stat").read_text()
    return int(text.split()[1]) / 1e6


def owner_calls(cluster: Cluster) -> int:
    """To slurmctld. The submission is one."""
    match = re.search(r"user1 .*count:(\d+)", cluster.head.run("sdiag")) if cluster.scheduler == "slurm" else None
    return int(match[1]) if match else 0


def measure(cluster: Cluster, jobs: int) -> dict[str, float]:
    figures = {}
    for name, script in JOBS.items():
        cluster.head.write("/shared/job", script, mode="755")
        cpu_s, calls, began = worker_cpu_s(cluster), owner_calls(cluster), time.monotonic()
        submit(cluster, jobs)
        if cluster.scheduler == "condor":  # a cycle that meets a stale ad would cost a minute
            cluster.head.run("sh", "-c", "sleep 2; condor_reschedule")
        empty_queue(cluster)
        figures[f"ms of the worker's CPU for {name}"] = (worker_cpu_s(cluster) - cpu_s) / jobs * 1000
    figures["jobs a second"] = jobs / (time.monotonic() - began)
    figures["calls to slurmctld by their owner"] = owner_calls(cluster) - calls
    for count, repeats in ((1, 15), (10_000, 3)):
        times_s = []
        for _ in range(repeats):
            times_s.append(submit(cluster, count, held=True))
            empty_queue(cluster, cancel=True)
        figures[f"ms to submit {count}"] = statistics.median(times_s) * 1000
    return figures


@click.command()
@click.option("--scheduler", type=click.Choice(list(CLUSTERS)))
@click.option("--jobs", default=200)
def main(scheduler: str | None, jobs: int) -> None:
    for name in [scheduler] if scheduler else CLUSTERS:
        with CLUSTERS[name](ensure_image(), workers=1, cpus=4, extra=EXTRA[name], lease_hosts=()) as cluster:
            stock = measure(cluster, jobs)
            cluster.install()
            time.sleep(5)
            for figure, value in measure(cluster, jobs).items():
                click.echo(f"{cluster.title}, {figure}: {stock[figure]:.1f} stock, {value:.1f} with mulligan")


if __name__ == "__main__":
    main()
