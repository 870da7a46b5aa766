"""Seconds from a worker's power loss to its job's script running on another worker.

One run measures mulligan, on the scheduler's stock timers, beside the shortest timers that the scheduler can run on.

    sudo .venv/bin/python benchmarks/recovery.py [--runs N] [--scheduler slurm|condor]
"""

import random
import statistics
import time
from collections import defaultdict
from pathlib import Path

import click

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import wait_for
from mulligan.drill.scenarios import start_job
from mulligan.drill.schedulers import CLUSTERS

# Neither is fit for production: they run jobs twice on a cut, and HTCondor's ends every job if the schedd stalls 5 s.
SHORTEST_TIMERS = {
    "slurm": """
SlurmdTimeout=10
MessageTimeout=2
TCPTimeout=1
AuthInfo=cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
""",
    "condor": """
JOB_DEFAULT_LEASE_DURATION = 0+3
STARTER_HANDLES_ALIVES = false
ALIVE_INTERVAL = 1
TCP_KEEPALIVE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 2
STARTD.UPDATE_INTERVAL = 2
NEGOTIATOR_SLOT_CONSTRAINT = time() - LastHeardFrom < 6
NEGOTIATOR_INTERVAL = 2
SCHEDD_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
""",
}
STEPS = ("lease-lost", "verdict", "requeued")
Samples = dict[str, list[float]]


def measure_once(cluster: Cluster, samples: Samples, dice: random.Random) -> None:
    """A first failure, and with mulligan a second one once the job has run again for a second."""
    job = start_job(cluster)
    time.sleep(dice.uniform(0, 3))  # a random point in every timer's cycle
    for number, name in ((2, "recovery"), (3, "second failure"))[: 2 if cluster.installed else 1]:
        time.sleep(number - 2)
        fault = cluster.hosts[job.runs()[-1][0].host].power_off()
        samples[name].append(job.wait_for_run(number, timeout_s=300).time - fault)
        for step in STEPS if cluster.installed and number == 2 else ():
            event = wait_for(lambda step=step: [e for e in cluster.events() if e.kind == step], step)[0]
            samples[step].append(event.time - fault)


def measure(image: Path, scheduler: str, runs: int) -> dict[str, Samples]:
    """The setups take turns, each on a fresh cluster, so that a busy spell of the machine hits them alike."""
    setups = {"mulligan": "", "mulligan, min_wait 2s": "failover:\n  min_wait: 2s", "shortest stock timers": None}
    results: dict[str, Samples] = {name: defaultdict(list) for name in setups}
    dice = random.Random(1)
    for run in range(runs):
        for name, settings in setups.items():
            with CLUSTERS[scheduler](image, extra=SHORTEST_TIMERS[scheduler] if settings is None else "") as cluster:
                if settings is not None:
                    cluster.install(settings)
                measure_once(cluster, results[name], dice)
            click.echo(f"{scheduler}, run {run + 1}, {name}: {results[name]['recovery'][-1]:.2f} s", err=True)
    return results


@click.command(help=__doc__)
@click.option("--runs", default=7, show_default=True)
@click.option("--scheduler", type=click.Choice(list(CLUSTERS)))
def main(runs: int, scheduler: str | None) -> None:
    image = ensure_image()
    for name in [scheduler] if scheduler else CLUSTERS:
        results = measure(image, name, runs)
        click.echo(f"\n{name}: median (least-most) seconds from the power loss, {runs} runs")
        for setup, samples in results.items():
            for what, seconds in samples.items():
                click.echo(
                    f"  {setup:22} {what:15} {statistics.median(seconds):6.2f} ({min(seconds):.2f}-{max(seconds):.2f})"
                )
        ours, _, stock = (statistics.median(samples["recovery"]) for samples in results.values())
        click.echo(f"  mulligan is {stock / ours:.1f} times as fast as the shortest stock timers")


if __name__ == "__main__":
    main()
