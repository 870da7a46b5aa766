"""The commands' run times, a guard's cost at rest, and a whole worker's recovery, on a quiet cluster and a busy one.

sudo .venv/bin/python benchmarks/scale.py [--scheduler slurm|condor]
"""

import statistics
import time
from pathlib import Path

import click

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import Host, wait_for
from mulligan.drill.schedulers import CLUSTERS

SIZES = {"quiet": (1, 0), "busy": (64, 20_000)}
"""Jobs on the worker, and held jobs in the queue."""
EXTRA = {"slurm": "MaxArraySize=30000\nMaxJobCount=60000", "condor": "MEMORY = 16384"}
# One line at its start, so that 64 of them leave the cores to the daemons.
JOB = '#!/bin/bash\necho "$EPOCHREALTIME $HOSTNAME" >>/shared/starts\nexec sleep 3600\n'
AT_REST_S = 15


def submit(cluster: Cluster, count: int, held: bool) -> None:
    if cluster.scheduler == "slurm":
        options = ["--hold"] if held else []
        cluster.head.run(
            "sbatch", f"--array=1-{count}", "--output=/dev/null", "--chdir=/", *options, input=JOB, user="user1"
        )
        if held:  # an array is one record until its tasks differ
            cluster.head.run("scontrol", "update", f"jobid=1_[1-{count - 1}]", "nice=1")
    else:
        cluster.head.write("/shared/job.sh", JOB, mode="755")
        text = f"executable = /shared/job.sh\ninitialdir = /shared\nhold = {held}\nqueue {count}"
        cluster.head.run("condor_submit", "-", input=text, user="user1")


def starts(cluster: Cluster, host: Host) -> list[float]:
    file = cluster.lab.shared / "starts"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [float(time) for time, name in map(str.split, lines) if name == host.name]


def seconds(host: Host, *command: str) -> float:
    times = []
    for _ in range(5):
        began = time.monotonic()
        host.run("mulligan", *command)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def measure(image: Path, scheduler: str, running: int, queued: int) -> dict[str, str]:
    results = {}
    with CLUSTERS[scheduler](image, workers=2, cpus=running, extra=EXTRA[scheduler]) as cluster:
        # A fixed wait, so that the jobs' age does not show in the recovery.
        cluster.install("failover:\n  wait_fraction: 0")
        worker, spare = cluster.workers
        close, reopen = {
            "slurm": (
                f"scontrol update nodename={spare.name} state=drain reason=spare",
                f"scontrol update nodename={spare.name} state=resume",
            ),
            "condor": (
                "echo START = false >/etc/condor/config.d/60-spare; condor_reconfig",
                "rm /etc/condor/config.d/60-spare; condor_reconfig",
            ),
        }[scheduler]
        spare.run("sh", "-c", close)
        if queued:
            submit(cluster, queued, held=True)
        submit(cluster, running, held=False)
        wait_for(lambda: len(starts(cluster, worker)) == running, "the jobs to start", 300)
        spare.run("sh", "-c", reopen)
        for command in ("--help", "status", "doctor", "install"):
            results[command] = f"{seconds(cluster.head, command):.2f} s"

        guard = next(process for process in worker.processes("mulligan") if "guard" in process.cmdline())
        guard.cpu_percent()
        time.sleep(AT_REST_S)
        results["guard at rest"] = f"{guard.cpu_percent():.1f}% of a core, {guard.memory_info().rss / 1e6:.0f} MB"

        fault = worker.cut_cable()
        again = wait_for(lambda: starts(cluster, spare)[running - 1 :] and starts(cluster, spare), "the recovery", 300)
        times = {
            kind: max(e.time for e in cluster.events() if e.kind == kind) - fault for kind in ("frozen", "verdict")
        }
        results["cut to all frozen"] = f"{times['frozen']:.2f} s"
        results["cut to verdict"] = f"{times['verdict']:.2f} s"
        results["cut to first and last start"] = f"{min(again) - fault:.2f} s, {max(again) - fault:.2f} s"
    return results


@click.command(help=__doc__)
@click.option("--scheduler", type=click.Choice(list(CLUSTERS)))
def main(scheduler: str | None) -> None:
    image = ensure_image()
    for name in [scheduler] if scheduler else CLUSTERS:
        for size, (running, queued) in SIZES.items():
            click.echo(f"{name}, {size}: {running} running on the worker, {queued} queued")
            for what, result in measure(image, name, running, queued).items():
                click.echo(f"  {what:28} {result}")


if __name__ == "__main__":
    main()
