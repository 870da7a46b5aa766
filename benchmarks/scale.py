"""Recovery from a power loss with a full worker, and with a long queue, beside one job in an empty queue.

The settings are the defaults, but for `flap_wait`: two workers take turns to lose power. The long queue is of idle
jobs of the same owner, which wait for a licence on Slurm, and for an attribute that no worker has on HTCondor.
"""

import random
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
from cpu import cgroup_cpu_s
from report import scheduler_option, table

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import ensure_image
from mulligan.drill.lab import Host, wait_for
from mulligan.drill.schedulers import CLUSTERS

FULL = 64
LIMIT = 1.5
AT_REST_S = 30
"""It takes in the guard's second question about a job, and the time in which slurmctld counts its queue."""
# One line at its start, so that 64 of them leave the cores to the daemons.
JOB = '#!/bin/bash\necho "$EPOCHREALTIME $HOSTNAME $1" >>/shared/starts\necho output\nexec sleep 3600\n'
COUNTER = '#!/bin/sh\necho "$*" >>/shared/queries\nexec /usr/bin/{} "$@"\n'


class Slurm:
    extra = "MaxJobCount=1000000\nLicenses=rare:1"
    query = "squeue"
    settle_s = 1.5
    """From a worker's return until the scheduler has calmed down."""

    def __init__(self, head: Host) -> None:
        self.head = head

    def prepare(self, name: str, count: int) -> list[str]:
        """Held, to have a place ahead of the long queue. A requeue takes that from them."""
        sbatch = f"sbatch --parsable --hold --chdir=/shared /shared/job.sh {name}"
        return self.head.run("sh", "-c", f"for _ in $(seq {count}); do {sbatch}; done", user="user1").split()

    def start(self, name: str, count: int, prepared: list[str]) -> list[str]:
        self.head.run("scontrol", "release", ",".join(prepared))
        return prepared

    def remove(self, jobs: Sequence[str]) -> None:
        self.head.run("scancel", *jobs)

    def close(self, worker: Host) -> None:
        self.head.run("scontrol", "update", f"nodename={worker.name}", "state=drain", "reason=spare")

    def reopen(self, worker: Host) -> None:
        self.head.run("scontrol", "update", f"nodename={worker.name}", "state=resume")

    def fill(self, count: int) -> int:
        """An array is one record until its tasks are changed. sbatch takes hours for as many single jobs."""
        taken = ("starttime=now", "duration=infinite", "licenses=rare:1", "flags=license_only", "users=root")
        self.head.run("scontrol", "create", "reservation", *taken)
        sbatch = "sbatch --parsable --array=0-999 --licenses=rare --output=/dev/null --chdir=/ /shared/job.sh queued"
        split = f"scontrol update jobid=$({sbatch})_[0-998] name=queued"
        for _ in range(count // 1000):
            self.head.run("sh", "-c", split, user="user1")
        return len(set(self.head.run("/usr/bin/squeue", "--noheader", "--licenses=rare", "--format=%A").split()))

    @staticmethod
    def reads_the_queue(arguments: str) -> bool:
        return not re.search(r"--steps|--jobs=[\d_]+( |$)", arguments)


class Condor:
    extra = "MEMORY = 16384\nMAX_JOBS_PER_SUBMISSION = 100000\nMAX_JOBS_PER_OWNER = 1000000"
    query = "condor_q"
    settle_s = 7.5

    def __init__(self, head: Host) -> None:
        self.head = head

    def prepare(self, name: str, count: int) -> list[str]:
        """A hold would make the runner take the job for a rerun."""
        return []

    def start(self, name: str, count: int, prepared: list[str]) -> list[str]:
        """The schedd offers the negotiator only an owner's first 10,000 jobs."""
        cluster = self._submit(f"arguments = {name}\npriority = 1\nqueue {count}").partition(".")[0]

        def is_matched() -> bool:
            """In a long queue, the schedd can leave a new job out of a negotiation, and the next is a minute later."""
            self.head.run("condor_reschedule")
            time.sleep(1)
            return "2" in self.head.run("/usr/bin/condor_q", cluster, "-af", "JobStatus")

        wait_for(is_matched, f"a match for {name}", 180)
        return [cluster]

    def remove(self, jobs: Sequence[str]) -> None:
        self.head.run("condor_rm", *jobs)

    def close(self, worker: Host) -> None:
        worker.run("sh", "-c", "echo START = false >/etc/condor/config.d/60-spare; condor_reconfig")

    def reopen(self, worker: Host) -> None:
        worker.run("sh", "-c", "rm /etc/condor/config.d/60-spare; condor_reconfig")

    def fill(self, count: int) -> int:
        for _ in range(count // 10_000):
            self._submit("requirements = TARGET.HasRare\nqueue 10000")
        return len(self.head.run("/usr/bin/condor_q", "-allusers", "-idle", "-af", "ProcId").split())

    @staticmethod
    def reads_the_queue(arguments: str) -> bool:
        """Even by job id."""
        return True

    def _submit(self, lines: str) -> str:
        text = f"executable = /shared/job.sh\ninitialdir = /shared\n{lines}"
        return self.head.run("condor_submit", "-terse", "-", input=text, user="user1")


TOOLS = {"slurm": Slurm, "condor": Condor}


class Recovery(NamedTuple):
    """Seconds from the power loss, reads of the whole queue, and the CPU time of the controller and the new worker."""

    requeued: float
    first: float
    last: float
    reads: float
    cpu_s: float


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.head = cluster, cluster.head
        self.tools = TOOLS[cluster.scheduler](self.head)
        self.head.write("/shared/job.sh", JOB, mode="755")
        self.head.write(f"/usr/local/bin/{self.tools.query}", COUNTER.format(self.tools.query), mode="755")
        self.batches: dict[str, list[str]] = {}
        self.dice = random.Random(1)

    def prepare(self, name: str, count: int) -> None:
        self.batches[name] = self.tools.prepare(name, count)

    def start(self, name: str, count: int) -> list[float]:
        self.batches[name] = self.tools.start(name, count, self.batches[name])
        return self.starts(name, count)

    def start_on_stock(self) -> tuple[float, float]:
        """The seconds from the first start to the last, and the CPU time."""
        worker, spare = self.cluster.workers
        self.tools.close(spare)
        self.prepare("stock", FULL)
        idle_s = self.cpu_s(worker)
        first, *_, last = self.start("stock", FULL)
        cpu_s = self.cpu_s(worker) - idle_s
        self.tools.remove(self.batches["stock"])
        self.tools.reopen(spare)
        return last - first, cpu_s

    def starts(self, name: str, count: int) -> list[float]:
        def lines() -> list[float] | None:
            found = sorted(float(line[0]) for line in self.lines("starts") if line[2] == name)
            return found if len(found) >= count else None

        return wait_for(lines, f"{count} starts of {name}", 120)

    def recover(self, name: str, count: int) -> Recovery:
        """One worker is off, before and afterwards."""
        spare, worker = sorted(self.cluster.workers, key=lambda host: host.holder is not None)
        self.start(name, count)
        booted = time.time()
        self.cluster.power_on(spare)
        wait_for(lambda: self.time_of("returned", booted), "the spare's return")
        wait_for(lambda: spare.name in self.cluster.workers_in_service(), "the spare to take jobs", every_s=0.5)
        time.sleep(self.tools.settle_s + self.dice.uniform(0, 1))  # a random point in every timer's cycle
        before, fault = self.reads(), worker.power_off()
        idle_s = self.cpu_s(spare)
        again = self.starts(name, 2 * count)[count:]
        reads, cpu_s = self.reads() - before, self.cpu_s(spare) - idle_s
        requeued = wait_for(lambda: self.time_of("requeued", fault), "the record of the requeue")
        self.tools.remove(self.batches[name])
        return Recovery(requeued - fault, again[0] - fault, again[-1] - fault, reads, cpu_s)

    def rest(self) -> int:
        """The reads of the whole queue while one job runs, and one worker is off."""
        self.start("rest", 1)
        time.sleep(5)
        before = self.reads()
        time.sleep(AT_REST_S)
        reads = self.reads() - before
        self.tools.remove(self.batches["rest"])
        return reads

    def time_of(self, kind: str, since: float) -> float:
        return max((e.time for e in self.cluster.events() if e.kind == kind and e.time > since), default=0)

    def cpu_s(self, worker: Host) -> float:
        return sum(cgroup_cpu_s(self.cluster, host.name) for host in (self.head, worker))

    def reads(self) -> int:
        return sum(self.tools.reads_the_queue(" ".join(line)) for line in self.lines("queries"))

    def lines(self, name: str) -> list[list[str]]:
        file = self.cluster.lab.shared / name
        return [line.split() for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def lose_a_worker(self) -> None:
        """As each recovery leaves it."""
        self.start("first", 1)
        time.sleep(2)
        self.cluster.hosts[self.lines("starts")[-1][1]].power_off()
        self.starts("first", 2)
        self.tools.remove(self.batches["first"])

    def apply_lease(self) -> str:
        """To the waiting jobs. Those that are on a worker would take a transaction of their own."""
        leaving = ("/usr/bin/condor_q", "-allusers", "-constraint", "JobStatus != 1", "-af", "ProcId")
        wait_for(lambda: not self.head.run(*leaving), "the removed jobs to leave", 120, 2)
        log = self.head.disk / self.head.run("condor_config_val", "JOB_QUEUE_LOG").strip().lstrip("/")
        config = "/etc/mulligan/mulligan.yaml"
        self.head.write(config, self.head.run("cat", config) + "condor: {lease: 5m}\n")
        size, began_s = log.stat().st_size, time.monotonic()
        self.head.run("mulligan", "install")
        took_s = time.monotonic() - began_s
        with log.open() as file:
            file.seek(size)
            transactions = re.split(r"^106.*$", file.read(), flags=re.MULTILINE)
        edits = [count for text in transactions if (count := text.count(" JobLeaseDuration "))]
        return f"{sum(edits):,} jobs, {len(edits)} transaction, {took_s:.1f} s"


def measure(image: Path, scheduler: str, runs: int, queued: int) -> dict[str, str]:
    samples: dict[str, list[Recovery]] = defaultdict(list)
    with CLUSTERS[scheduler](image, workers=2, cpus=FULL, extra=TOOLS[scheduler].extra) as cluster:
        trial = Trial(cluster)
        stock_s, stock_cpu_s = trial.start_on_stock()
        cluster.install("failover:\n  flap_wait: 0s")
        plan = [*(["one", "full"] * runs), *(["long"] * runs), "both"]
        counts = {f"{kind}-{at}": FULL if kind in ("full", "both") else 1 for at, kind in enumerate(plan)}
        for name, count in {"first": 1, "rest": 1, **counts}.items():
            trial.prepare(name, count)
        trial.lose_a_worker()
        for kind, (name, count) in zip(plan, counts.items(), strict=True):
            if kind == "long" and not samples[kind]:
                queued, reads_at_rest = trial.tools.fill(queued), trial.rest()
            samples[kind].append(trial.recover(name, count))
            click.echo(f"{scheduler}, {name}: {samples[kind][-1].last:.2f} s", err=True)
        lease = trial.apply_lease() if scheduler == "condor" else "It is not in the jobs"
    one, full, long = (
        Recovery(*map(statistics.median, zip(*samples[kind], strict=True))) for kind in ("one", "full", "long")
    )
    return {
        "One job, empty queue: it is requeued": f"{one.requeued:.2f} s",
        "It runs again": f"{one.last:.2f} s",
        f"{FULL} jobs: all are requeued": f"{full.requeued:.2f} s",
        "The first runs again": f"{full.first:.2f} s",
        "The last runs again": f"{full.last:.2f} s",
        f"**Against one job (limit {LIMIT})**": f"**{full.last / one.last:.2f}**",
        f"Stock, from the first to the last of {FULL} starts on an idle worker": f"{stock_s:.2f} s",
        "Against one job, with that taken off": f"{(full.last - stock_s) / one.last:.2f}",
        f"CPU time for the {FULL}, on stock and in the recovery": f"{stock_cpu_s:.1f} s, {full.cpu_s:.1f} s",
        "Separate idle jobs in the long queue": f"{queued:,}",
        "One job, long queue: it is requeued": f"{long.requeued:.2f} s",
        "It runs again, ahead of them": f"{long.last:.2f} s",
        f"**Against an empty queue (limit {LIMIT})**": f"**{long.last / one.last:.2f}**",
        "Reads of the whole queue in that recovery": f"{long.reads:g}",
        f"**In {AT_REST_S} s at rest (limit 0)**": f"**{reads_at_rest}**",
        "**`install` of a new lease, by `job_queue.log` (limit 1 transaction)**": lease,
        f"{FULL} jobs and the long queue, once: all are requeued": f"{samples['both'][0].requeued:.2f} s",
        "The last of those runs again": f"{samples['both'][0].last:.2f} s",
    }


@click.command(help=__doc__)
@scheduler_option
@click.option("--runs", default=3, show_default=True)
@click.option("--queued", default=100_000, show_default=True, type=click.IntRange(min=10_000))
def main(scheduler: str | None, runs: int, queued: int) -> None:
    image, names = ensure_image(), [scheduler] if scheduler else list(CLUSTERS)
    columns = {CLUSTERS[name].title: measure(image, name, runs, queued) for name in names}
    table(columns, f"From the power loss, medians of {runs}")


if __name__ == "__main__":
    main()
