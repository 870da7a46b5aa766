"""An hour with no fault and every core busy. Young jobs, which have the shortest wait, must never move."""

import os
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import click

from mulligan.drill.image import ensure_image
from mulligan.drill.schedulers import CLUSTERS

JOB = '#!/bin/sh\necho "$SLURM_JOB_ID$1" >>/shared/starts\nexec sleep 18\n'
AT_ONCE = 4


@click.command(help=__doc__)
@click.option("--minutes", default=60.0)
@click.option("--busy", default=os.cpu_count(), help="The cores to keep busy. Give 0 beside other work.")
def main(minutes: float, busy: int) -> None:
    with ExitStack() as stack:
        clusters = [stack.enter_context(kind(ensure_image(), workers=2)) for kind in CLUSTERS.values()]
        for cluster in clusters:
            cluster.install()
            cluster.head.write("/shared/job.sh", JOB, mode="755")
        for _ in range(busy):
            stack.callback(subprocess.Popen(["sh", "-c", "while :; do :; done"]).kill)
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            for cluster in clusters * AT_ONCE:
                options = ["arguments = $(Cluster)"] if cluster.scheduler == "condor" else []
                cluster.submit_script("/shared/job", options, "user1")
            time.sleep(20)
        for cluster in clusters:
            starts = Counter((cluster.lab.shared / "starts").read_text().split())
            events = Counter(event.kind for event in cluster.events())
            again = sum(count > 1 for count in starts.values())
            click.echo(
                f"{cluster.title}: {len(starts)} jobs, {again} started twice; {events['verdict']} verdicts, "
                f"{events['frozen']} freezes, {events['lease-lost']} lapsed leases"
            )


if __name__ == "__main__":
    main()
