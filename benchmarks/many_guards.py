"""Thousands of guards against real etcd and the real watcher, beside two real Slurm workers.

The cluster grows by steps. At each, the load is measured and a real worker loses power. The smallest is the baseline.
"""

import json
import math
import os
import time
from collections import Counter
from pathlib import Path

import click
from cpu import processes_cpu_s
from report import table

from mulligan.common.policy.timing import default_max_renewals, pace_for
from mulligan.drill.cluster import LEASE_HOSTS
from mulligan.drill.image import VENV, ensure_image
from mulligan.drill.jobs import Job
from mulligan.drill.lab import Host, LabError, wait_for
from mulligan.drill.schedulers import SlurmCluster

SWARMS = ("swarm1", "swarm2", "swarm3", "swarm4")
SETTINGS = "failover:\n  wait_fraction: 0\n  flap_wait: 1s\n  max_flap_wait: 1s"
AT_REST_S = 16
OUTAGE_S = 30


class Site:
    def __init__(self, cluster: SlurmCluster) -> None:
        self._cluster, self._swarms = cluster, [cluster.hosts[name] for name in SWARMS]
        self._size = cluster.lab.shared / "swarm-size"
        self._size.write_text("0")
        (cluster.lab.shared / "swarm.py").write_text(Path(__file__).with_name("swarm.py").read_text())
        for host in self._swarms:
            host.start("swarm", f"/{VENV}/bin/python", "/shared/swarm.py")
        self._guards = 0

    def state(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for file in self._cluster.lab.shared.glob("swarm-*.json"):
            total.update(json.loads(file.read_text()))
        return total

    def count(self, kind: str, since: float) -> int:
        return sum(event.kind == kind and event.time > since for event in self._cluster.events())

    def grow(self, guards: int) -> dict[str, str]:
        before = self.state()
        added, self._guards = guards - self._guards, guards - guards % len(SWARMS)
        self._size.write_text(str(guards // len(SWARMS)))
        self.settle(60 + added / 12)
        due = self._guards / pace_for(self._guards + 2, default_max_renewals(os.cpu_count() or 1)).renew_s
        wait_for(lambda: math.isclose(self.state()["renewals"], due), "the pace to fit the size", 90, 0.5)
        self.settle(60)
        return {"Jobs frozen on the way to this size": f"{self.state()['freezes'] - before['freezes']:,}"}

    def settle(self, timeout_s: float) -> None:
        wait_for(lambda: self.state()["at rest"] == self._guards, "every guard to hold its lease", timeout_s, 0.5)

    def load(self) -> dict[str, str]:
        services = [p for name in LEASE_HOSTS for p in self._cluster.hosts[name].processes("mulligan")]
        groups = {
            "etcd, all three members": [process for process in services if process.name() == "etcd"],
            "The watcher": [min((p for p in services if "watcher" in p.cmdline()), key=lambda p: p.create_time())],
            "The guards": [process for host in self._swarms for process in host.processes("swarm")],
        }
        began, before = time.time(), self.state()
        cpu_s = {name: processes_cpu_s(group) for name, group in groups.items()}
        time.sleep(AT_REST_S)
        cells = {"Renewals a second": f"{self.state()['renewals']:,.0f}"}
        for name, group in groups.items():
            memory = sum(process.memory_info().rss for process in group)
            cores = (processes_cpu_s(group) - cpu_s[name]) / AT_REST_S
            cells[f"{name}: cores, MB"] = f"{cores:.2f}, {memory / 1e6:,.0f}"
        freezes = self.state()["freezes"] - before["freezes"]
        return cells | {"Leases lost and jobs frozen at rest": f"{self.count('lease-lost', began)}, {freezes}"}

    def lose_worker(self) -> dict[str, str]:
        job, worker = self._start_job()
        fault = worker.power_off()
        again = job.wait_for_run(2).time
        events = [e for e in self._cluster.events() if e.time > fault and e.text.startswith(f"{worker.name} ")]
        verdict = next(event.time for event in events if event.kind == "verdict")
        job.finish()
        self._cluster.power_on(worker)
        return {
            "From a power loss to the verdict": f"{verdict - fault:.1f} s",
            "Until the job runs again": f"{again - fault:.1f} s",
        }

    def lose_etcd(self) -> dict[str, str]:
        before, members = self.state(), [self._cluster.hosts[name] for name in LEASE_HOSTS[1:]]
        began = min(member.cut_cable() for member in members)
        time.sleep(OUTAGE_S)
        for member in members:
            member.heal_cable()
        wait_for(lambda: self.state()["at rest"], "etcd to elect a leader", 180, 0.5)
        first_s = time.time() - began - OUTAGE_S
        self.settle(180)
        last_s, more = time.time() - began - OUTAGE_S, self.state() - before
        freezes = more["freezes"]
        return {
            f"Jobs frozen and moved when etcd is down for {OUTAGE_S} s": f"{freezes}, {self.count('verdict', began)}",
            "TLS handshakes for each guard meanwhile": f"{more['handshakes'] / self._guards:.1f}",
            "Until the first, and the last, holds its lease again": f"{first_s:.0f} s, {last_s:.0f} s",
        }

    def lose_switch(self) -> dict[str, str]:
        """A quarter of the guards are behind it, and a real worker whose job the brake must spare."""
        job, worker = self._start_job()
        began = min(host.cut_cable() for host in (self._swarms[0], worker))
        time.sleep(OUTAGE_S)
        moved = len(job.runs()) - 1
        for host in (self._swarms[0], worker):
            host.heal_cable()
        self.settle(180)
        job.finish()
        brakes = [event.time - began for event in self._cluster.events() if event.kind == "brake"]
        brake = f"{brakes[0]:.0f} s" if brakes else "never"
        return {f"A quarter cut off for {OUTAGE_S} s: the brake is on after, and jobs moved": f"{brake}, {moved}"}

    def _start_job(self) -> tuple[Job, Host]:
        wait_for(lambda: len(self._cluster.workers_in_service()) == 2, "both workers", 90, 1)
        job = self._cluster.submit()
        worker = self._cluster.hosts[job.wait_for_run(1).host]
        time.sleep(2)
        return job, worker


@click.command(help=__doc__)
@click.option("--sizes", default="0,200,1000,5000,6000,7000,8000", show_default=True)
@click.option("--outages-at", default=1000, show_default=True, help="The size at which etcd and a switch fail too.")
def main(sizes: str, outages_at: int) -> None:
    columns: dict[str, dict[str, str]] = {}
    with SlurmCluster(ensure_image(), workers=2, other_hosts=SWARMS) as cluster:
        cluster.install(SETTINGS)
        site = Site(cluster)
        for size in map(int, sizes.split(",")):
            cells = columns[f"{size + 2:,}"] = {}
            try:
                cells |= site.grow(size)
                cells |= site.load()
                cells |= site.lose_worker()
                if size == outages_at:
                    cells |= site.lose_switch()
                    cells |= site.lose_etcd()
            except LabError as error:
                click.echo(f"This machine gave out at {size:,} guards: it {error}. They had {dict(site.state())}.")
                break
            finally:
                click.echo(f"{size}: {cells}", err=True)
    table(columns, "Guards")


if __name__ == "__main__":
    main()
