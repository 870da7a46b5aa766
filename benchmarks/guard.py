"""What a worker pays while nothing happens, beside what the scheduler's own daemons take there."""

import time
from contextlib import ExitStack

import click
import psutil
from cpu import processes_cpu_s
from report import scheduler_option, schedulers, table

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import wait_for

SLOTS = 64
EXTRA = {"slurm": "", "condor": "MEMORY = 16384"}
JOB = "#!/bin/sh\necho >>/shared/starts\nexec sleep 3600\n"
DAEMONS = {"slurmd", "slurmstepd", "munged", "condor_master", "condor_startd", "condor_starter", "condor_procd"}


def parts(cluster: Cluster) -> dict[str, list[psutil.Process]]:
    everything, services = cluster.workers[0].processes(), cluster.workers[0].processes("mulligan")
    return {
        "The guard": [process for process in services if "guard" in process.cmdline()],
        "The clerk and `serve`": [process for process in services if "guard" not in process.cmdline()],
        "The scheduler's daemons": [process for process in everything if process.name() in DAEMONS],
    }


def fill(cluster: Cluster, running: int) -> None:
    starts = cluster.lab.shared / "starts"

    def started() -> int:
        return starts.stat().st_size if starts.exists() else 0

    if more := running - started():
        cluster.submit_tasks("/shared/job.sh", f"of{running}", more, "user1")
    wait_for(lambda: started() == running, "the jobs to start", 120)


@click.command(help=__doc__)
@scheduler_option
@click.option("--seconds", default=20, show_default=True, help="For each size, beginning when the jobs are 10 s old.")
def main(scheduler: str | None, seconds: int) -> None:
    with ExitStack() as stack:
        kinds = schedulers(scheduler)
        clusters = [stack.enter_context(k(ensure_image(), 1, SLOTS, EXTRA[k.scheduler])) for k in kinds]
        for cluster in clusters:
            cluster.install()
            cluster.head.write("/shared/job.sh", JOB, mode="755")
        columns: dict[str, dict[str, str]] = {}
        for running in (0, 1, SLOTS):
            for cluster in clusters:
                fill(cluster, running)
            time.sleep(10)
            found = {f"{cluster.title}, {running} running": parts(cluster) for cluster in clusters}
            before = {(title, part): processes_cpu_s(found[title][part]) for title in found for part in found[title]}
            time.sleep(seconds)
            for (title, part), before_s in before.items():
                share = (processes_cpu_s(found[title][part]) - before_s) / seconds
                columns.setdefault(title, {})[f"{part}: share of a core"] = f"{share:.2%}"
                if part != "The scheduler's daemons":
                    memory = sum(process.memory_info().rss for process in found[title][part])
                    columns[title][f"{part}: memory"] = f"{memory / 1e6:.0f} MB"
    table(dict(sorted(columns.items(), key=lambda column: column[0].startswith("HTCondor"))))
    click.echo("The limits for the guard are 0.5% and 40 MB.")


if __name__ == "__main__":
    main()
