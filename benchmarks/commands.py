"""The commands' time and memory as the history and the cluster grow, and what the watcher's desk can take."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from cpu import processes_cpu_s
from report import scheduler_option, table_of_rows

from mulligan.common.calls.reports import Receipt
from mulligan.common.history.pace import BATCH_S, routine_wait_s
from mulligan.drill.cluster import Cluster
from mulligan.drill.image import VENV, ensure_image
from mulligan.drill.lab import Host, wait_for
from mulligan.drill.schedulers import CLUSTERS, SlurmCluster
from mulligan.drill.workloads import prepare_alerts

LIMIT_S = 0.3
RUNS, OTHER_RUNS = 5, 3
QUEUED, WORKERS = 20_000, 5000
EXTRA = {"slurm": "MaxArraySize=30000\nMaxJobCount=60000\nMaxNodeCount=6000", "condor": ""}
SMALL_ARRAY, LARGE_ARRAY = 1_000_000, 2_000_000
"""The first ids of the first 100,000 attempts, and of the rest."""
Table = dict[str, dict[str, str]]
"""By row, and then by column."""


def on(host: Host, step: str, *arguments: object) -> Any:
    return json.loads(host.run(f"/{VENV}/bin/python", "/shared/steps.py", step, input=json.dumps(arguments)))


def copy_steps(cluster: Cluster) -> None:
    cluster.head.write("/shared/steps.py", (Path(__file__).parent / "on_host/commands.py").read_text())


class Site:
    """A cluster that grows, and the timings at each size."""

    def __init__(self, cluster: Cluster, cpu: bool) -> None:
        self.cpu = cpu
        self.cluster, self.head, self.slurm = cluster, cluster.head, cluster.scheduler == "slurm"
        self.separator = "_" if self.slurm else "."
        self.quick: Table = defaultdict(dict)
        self.others: Table = defaultdict(dict)
        self.worst_s: dict[str, float] = defaultdict(float)
        cluster.install(f"hosts: {{max_consecutive_failures: 25, second_opinions: false}}\n{prepare_alerts(cluster)}")
        copy_steps(cluster)
        self.retained = [self.submit('[ "$MULLIGAN_ATTEMPT" -gt 1 ]', "retain") for _ in range(2 * OTHER_RUNS)]
        self.job = self.submit("exec sleep 3600", "reclaim")
        for job, state in (*((job, "retained") for job in self.retained), (self.job, "running")):
            wait_for(lambda job=job, state=state: self.state(job) == state, f"job {job} to be {state}", 120, 0.5)

    def submit(self, body: str, policy: str) -> str:
        self.head.write(f"/shared/{policy}.sh", f"#!/bin/sh\n{body}\n", mode="755")
        option = f"--comment=mulligan: error_policy={policy}" if self.slurm else f"error_policy = {policy}"
        return self.cluster.submit_script(f"/shared/{policy}", [option], "user1")

    def state(self, job: str) -> str:
        return json.loads(self.head.run("mulligan", "explain", job, "--json"))["jobs"][0]["state"]

    def add_held_jobs(self) -> None:
        if self.slurm:
            options = ["--parsable", "--hold", f"--array=1-{QUEUED}", "--output=/dev/null", "--chdir=/", "--wrap=true"]
            array = self.head.run("sbatch", *options, user="user2").strip()
            # An array is one record until its tasks differ.
            self.head.run("scontrol", "update", f"jobid={array}_[1-{QUEUED - 1}]", "nice=1")
        else:
            text = f"executable = /bin/true\ninitialdir = /shared\nhold = true\nqueue {QUEUED}"
            self.head.run("condor_submit", "-", input=text, user="user2")

    def add_workers(self, first: int, last: int) -> None:
        """They are only records, in the scheduler and in etcd."""
        names = [f"worker{number}" + ".drill" * (not self.slurm) for number in range(first, last + 1)]
        if self.slurm:
            self.head.run("scontrol", "update", "partitionname=main", "nodes=n1")
            self.head.run("scontrol", "create", f"nodename=worker[{first}-{last}]", "state=cloud")
            self.head.run("scontrol", "create", f"partitionname=from{first}", f"nodes=worker[{first}-{last}]")
        else:
            ad = 'MyType = "Machine"\nName = "slot1@{0}"\nMachine = "{0}"\nMyAddress = "<127.0.0.1:1>"\n'
            ad += "Start = MulliganReason =?= true\nRequirements = false\n"
            self.head.run("condor_advertise", "-multiple", "UPDATE_STARTD_AD", input="\n".join(map(ad.format, names)))
        on(self.head, "add_guards", names)

        def armed() -> int:
            return self.head.run("mulligan", "status", "--json").count('"armed"')

        wait_for(lambda: armed() == last + 1, "the workers to show")

    def time(self, commands: Iterable[str], user: str = "root") -> tuple[float, str]:
        wall_s, cpu_s, megabytes = on(self.head, "measure", [command.split() for command in commands], user)
        seconds = cpu_s if self.cpu else wall_s
        return seconds, f"{seconds:.2f} s, {megabytes:.0f} MB"

    def time_quick(self, size: str, array: int | None) -> None:
        task = f"{array}{self.separator}5000" if array else self.job
        for row, command, user in (
            ("`--help`", "--help", "user1"),
            ("`status`", "status", "root"),
            ("`status --json`", "status --json", "root"),
            ("`explain`, a running job", f"explain {self.job}", "user1"),
            ("`explain`, a task of the largest array", f"explain {task}", "user1"),
            ("`set`", f"set {self.job} max_attempts=4", "user1"),
        ):
            seconds, self.quick[row][size] = self.time([f"mulligan {command}"] * RUNS, user)
            self.worst_s[row] = max(self.worst_s[row], seconds)
        own = ("sinfo --Node", f"squeue --jobs={self.job}") if self.slurm else ("condor_status", f"condor_q {self.job}")
        for row, command in zip((f"`{own[0]}`", f"`{own[1].split()[0]}`, one job"), own, strict=True):
            self.quick[f"For comparison: {row}"][size] = self.time([command] * RUNS)[1]

    def time_others(self, size: str) -> None:
        resumes = [f"mulligan resume {self.retained.pop()}" for _ in range(OTHER_RUNS)]
        self.others["`resume`"][size] = self.time(resumes, "user1")[1]
        plain = ("doctor", "metrics", "report", "log", "log --since 1h", "log --host worker17 --lines 1000")
        for command in (*plain, "install", "alert test", "export /root/export", "completion bash"):
            self.others[f"`{command}`"][size] = self.time([f"mulligan {command}"] * OTHER_RUNS)[1]
        for pair in (("host disable n1", "host enable n1"), ("pause", "unpause")):
            runs = [[self.time([f"mulligan {command}"]) for command in pair] for _ in range(OTHER_RUNS)]
            for command, times in zip(pair, zip(*runs, strict=True), strict=True):
                self.others[f"`{command}`"][size] = sorted(times)[OTHER_RUNS // 2][1]
        self.cluster.wait_until_armed()

    def time_arrays(self, size: str, arrays: Sequence[tuple[str, int]]) -> None:
        for tasks, array in arrays:
            row = f"`explain`, a whole array of {tasks}"
            self.others[row][size] = self.time([f"mulligan explain {array}"], "user1")[1]


def time_commands(image: Path, scheduler: str, cpu: bool) -> None:
    with CLUSTERS[scheduler](image, workers=1, cpus=8, extra=EXTRA[scheduler]) as cluster:
        site = Site(cluster, cpu)
        site.time_quick("No history", None)
        site.time_others("No history, 1 worker")
        on(site.head, "add_attempts", SMALL_ARRAY, 100_000, site.separator, 29)
        site.time_quick("100,000 attempts", SMALL_ARRAY)
        on(site.head, "add_attempts", LARGE_ARRAY, 900_000, site.separator, 29)
        on(site.head, "fill_records")
        site.add_held_jobs()
        site.time_quick(f"1,000,000, and {QUEUED:,} queued", LARGE_ARRAY)
        for first, last in ((1, WORKERS // 10), (WORKERS // 10 + 1, WORKERS)):
            site.add_workers(first, last)
            site.time_quick(f"and {last:,} workers", LARGE_ARRAY)
        site.time_others(size := f"1,000,000 attempts, {QUEUED:,} queued, {WORKERS:,} workers, 90 MB of log")
        site.time_arrays(size, (("1,000", SMALL_ARRAY + 1), ("10,000", SMALL_ARRAY), ("90,000", LARGE_ARRAY)))
    for row, seconds in site.worst_s.items():
        site.quick[row][f"Within {LIMIT_S} s"] = "yes" if seconds <= LIMIT_S else "no"
    table_of_rows(site.quick, cluster.title)
    table_of_rows(site.others, cluster.title)


def time_desk(image: Path) -> None:
    """The watcher starts with a million attempts, of which half are too old."""
    table: Table = defaultdict(dict)
    with SlurmCluster(image, workers=1, lease_hosts=()) as cluster:
        copy_steps(cluster)
        size = on(cluster.head, "add_attempts", SMALL_ARRAY, 1_000_000, "_", 60)
        cluster.install()
        wait_for(lambda: any((e.role, e.kind) == ("watcher", "started") for e in cluster.events()), "the watcher")
        pruning_s, longest_s = on(cluster.head, "call_while_pruning", 30)
        watcher = next(process for process in cluster.head.processes("mulligan") if "watcher" in process.cmdline())
        paced_s = routine_wait_s(Receipt([], WORKERS, WORKERS))
        # A report from each worker every 5 s is 500 jobs a second.
        for pace, every_s, reports in (("A small cluster's", BATCH_S, 1), ("mulligan's", paced_s, int(paced_s / 5))):
            calls, before_s = 1000, processes_cpu_s([watcher])
            on(cluster.workers[0], "call_desk", calls, reports, every_s > BATCH_S)
            call_s = (processes_cpu_s([watcher]) - before_s) / calls
            table[f"{pace}: every {every_s:g} s, on {'a new' if every_s > BATCH_S else 'an open'} connection"] = {
                "Reports in a call": str(reports),
                "The watcher's CPU for it": f"{call_s * 1000:.2f} ms",
                "Calls a second that one core can take": f"{1 / call_s:,.0f}",
                "Calls a second, at most": f"{WORKERS / every_s:,.0f}",
                "Share of a core": f"{WORKERS / every_s * call_s:.0%}",
            }
            time.sleep(1)  # the next calls' jobs are named for the second
    table_of_rows(table, f"The pace of {WORKERS:,} busy clerks")
    figures = {"On disk": f"{size / 1e6:.0f} MB", "Pruning half": f"{pruning_s:.0f} s"}
    figures["The slowest report meanwhile"] = f"{longest_s * 1000:.0f} ms"
    table_of_rows({"1,000,000 attempts": figures}, "History")


@click.command(help=__doc__)
@scheduler_option
@click.option("--cpu", is_flag=True, help="For a busy machine: the CPU time of each command and its children.")
def main(scheduler: str | None, cpu: bool) -> None:
    image = ensure_image()
    for name in [scheduler] if scheduler else CLUSTERS:
        time_commands(image, name, cpu)
    if scheduler != "condor":
        time_desk(image)


if __name__ == "__main__":
    main()
