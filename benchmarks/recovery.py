"""Seconds from a worker's power loss to its job's script running on another worker.

mulligan runs on default settings and stock timers. The baseline is the shortest timers that the scheduler can run on.
"""

import random
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from recovery_plot import Samples, draw
from report import scheduler_option, schedulers, spread, table

from mulligan.drill.cluster import Cluster
from mulligan.drill.image import VENV, ensure_image
from mulligan.drill.lab import Host, wait_for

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
SETTINGS = "failover:\n  flap_wait: 1s\n  max_flap_wait: 1s"
"""Or workers that are lost again and again would be kept out."""
OURS, OLDER = "mulligan, a job of 1 to 20 s", "A job of 20 to 30 s"
LEADER, STOCK = "The worker was also etcd's leader", "No mulligan, the shortest timers"
AGES_S = {OURS: (1, 20), OLDER: (20, 30), LEADER: (1, 20), STOCK: (10, 20)}
RUNS = "The job runs"
STEPS = {"lease-lost": "The lease is gone", "verdict": "The verdict", "requeued": "The job is requeued"}
TAKE_THE_LEAD = """
import json, sys
from mulligan.common.config_file import load_setup
from mulligan.common.https import Server
from mulligan.common.failover.store import member_urls
from mulligan.common.keys import etcd_context
from mulligan.common.paths import CONFIG_DIR

setup = load_setup(CONFIG_DIR)
servers = [Server(url, etcd_context(setup), 5) for url in member_urls(setup)]
states = {server: json.loads(server.post("/v3/maintenance/status", {})) for server in servers}
by_id = {state["header"]["member_id"]: server for server, state in states.items()}
mine = next(id for id, server in by_id.items() if f"//{sys.argv[1]}:" in server.url)
by_id[states[by_id[mine]]["leader"]].post("/v3/maintenance/transfer-leadership", {"targetID": mine})
"""


def lose_worker(cluster: Cluster, age_s: float, samples: Samples) -> Host:
    job = cluster.submit()
    first = job.wait_for_run(1)
    worker = cluster.hosts[first.host]
    if worker.name in cluster.lease_hosts:
        worker.run(f"/{VENV}/bin/python", "-c", TAKE_THE_LEAD, worker.name)
    time.sleep(max(0, first.time + age_s - time.time()))
    fault = worker.power_off()
    samples[RUNS].append(job.wait_for_run(2, timeout_s=300).time - fault)
    job.finish()
    if cluster.installed:
        for kind, step in STEPS.items():
            times = wait_for(lambda k=kind: [e.time for e in cluster.events() if e.kind == k and e.time > fault], kind)
            samples[step].append(times[0] - fault)
    click.echo(f"{cluster.title}, a job of {age_s:.0f} s: {samples[RUNS][-1]:.2f} s", err=True)
    return worker


def measure(kind: type[Cluster], setup: str, runs: int) -> Samples:
    samples: Samples = defaultdict(list)
    dice = random.Random(f"{kind.scheduler} {setup}")
    if setup == STOCK:
        for _ in range(runs):
            with kind(ensure_image(), workers=2, extra=SHORTEST_TIMERS[kind.scheduler], lease_hosts=()) as cluster:
                lose_worker(cluster, dice.uniform(*AGES_S[setup]), samples)
        return samples
    shape = {"workers": 2, "lease_hosts": ("head", "n1", "n2")} if setup == LEADER else {}
    with kind(ensure_image(), **shape) as cluster:
        cluster.install(SETTINGS)
        for _ in range(runs):
            cluster.power_on(lose_worker(cluster, dice.uniform(*AGES_S[setup]), samples))
            wait_for(lambda: len(cluster.workers_in_service()) >= 2, "a spare worker", 120, 1)
            if setup == LEADER:
                cluster.wait_until_armed()
    return samples


@click.command(help=__doc__)
@scheduler_option
@click.option("--runs", default=20, show_default=True, help="The other setups get a quarter as many.")
@click.option("--plot", type=Path, help="Draw every run in this SVG file.")
def main(scheduler: str | None, runs: int, plot: Path | None) -> None:
    kinds = schedulers(scheduler)
    results: dict[str, dict[str, Samples]] = {kind.title: {} for kind in kinds}
    for batch in ({OURS: runs}, dict.fromkeys((OLDER, LEADER, STOCK), max(1, runs // 4))):
        with ThreadPoolExecutor(6) as pool:
            futures = {(k, setup): pool.submit(measure, k, setup, n) for k in kinds for setup, n in batch.items()}
        for (kind, setup), future in futures.items():
            results[kind.title][setup] = future.result()
    totals, steps = {}, {}
    for title, setups in results.items():
        ours, stock = (statistics.median(setups[setup][RUNS]) for setup in (OURS, STOCK))
        totals[title] = {f"{setup}, {len(each[RUNS])} runs": spread(each[RUNS]) for setup, each in setups.items()}
        totals[title]["mulligan against those"] = f"{stock / ours:.1f} times as fast"
        for setup in (OURS, LEADER):
            medians = {step: f"{statistics.median(setups[setup][step]):.2f}" for step in (*STEPS.values(), RUNS)}
            steps[title + (", the leader" if setup == LEADER else "")] = medians
    table(totals)
    table(steps, "Seconds after the power loss")
    if plot:
        draw({title: {setup: each[RUNS] for setup, each in setups.items()} for title, setups in results.items()}, plot)


if __name__ == "__main__":
    main()
