"""Whether self-disable and alerts cost more than the work, at a usual size and at ten times that. It needs no lab.

The wardens, the bench, the onlooker and the sender are the real ones, in one process, with no network between them.
"""

import logging
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
from report import table_of_rows

from mulligan.common.alert_settings import Alerts, Email
from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.office import Office
from mulligan.common.alerts.raising import Spooler
from mulligan.common.blame.bench import Bench
from mulligan.common.blame.ledger import Ledger
from mulligan.common.blame.onlooker import Finished, Onlooker
from mulligan.common.blame.petitions import Petitions
from mulligan.common.blame.warden import Warden
from mulligan.common.calls.reports import Report
from mulligan.common.config import Config, Hosts
from mulligan.common.failover.observer import Observer
from mulligan.common.failover.sightings import Sightings
from mulligan.common.notebook import Notebook
from mulligan.common.policy.blame import DISABLED, Strike
from mulligan.common.scheduler import End

WORKERS, TASKS_A_WORKER, ALERTS, ALERTS_AN_OWNER = 500, 20, 1000, 25


class Node:
    """A gate."""

    def __init__(self, host, counts):
        self.host, self.out, self._counts = host, "", counts

    def reason(self):
        self._counts["queries"] += 1
        return self.out

    def close(self, reason):
        self.out = reason

    def open(self):
        self.out = ""


class Cluster:
    """The scheduler, the history and the network, on a virtual clock."""

    by_name = ("head",)

    def __init__(self, workers, **settings):
        self.now_s, self.counts, self.config = 1000.0, Counter(), Config("slurm", "head", hosts=Hosts(**settings))
        self.nodes = {f"n{number}": Node(f"n{number}", self.counts) for number in range(workers)}
        self.bench = Bench(self.config, self, self, None, self.now)
        self._routes = self.bench.routes
        self.wardens = {
            name: Warden(self.config.hosts, node, Petitions(self, name), lambda _: "", Ledger(), self.now)
            for name, node in self.nodes.items()
        }

    def now(self):
        return self.now_s

    def ask(self, schedd, question):
        return question(self)

    def call(self, path, request, kind, timeout_s):
        return self._routes[path](request, "")

    def is_ours(self, schedd):
        return True

    def reasons(self):
        self.counts["listings"] += 1
        return {name: node.out for name, node in self.nodes.items()}

    def can_run_elsewhere(self, job, host):
        self.counts["listings"] += 1
        return True

    def blame_eaten(self, strike, why):
        return False

    def fail_everywhere(self, wave):
        """A task of one array begins on every worker, and fails a second later."""
        tasks = {name: f"1_{wave * len(self.nodes) + at}" for at, name in enumerate(self.nodes)}
        for name, job in tasks.items():
            self.bench.note(name, [Report(job, name, "user1", attempt=1, began=self.now_s, many=True, vouched=True)])
        self.now_s += 1
        for name, job in tasks.items():
            self.wardens[name].hear(End(Strike(job, "user1", self.now_s, many=True, ran_s=1)), may_rerun=True)
            self.wardens[name].probe()


def broken_array(scale):
    """One task has done well, so every failure gets a second opinion until the first five of those are back."""
    cluster = Cluster(WORKERS * scale)
    done = Report("1_999999", "n0", "user1", attempt=1, ended=1, code=0, next="end", many=True, vouched=True)
    cluster.bench.note("n0", [done])
    for wave in range(TASKS_A_WORKER):
        cluster.fail_everywhere(wave)
        for task in range(5) if wave == 1 else ():
            cluster.wardens[f"n{task + 1}"].hear(End(Strike(f"1_{task}", "user1", cluster.now_s, many=True)), True)
    assert not any(node.out.startswith(DISABLED) for node in cluster.nodes.values())
    return cluster.counts["listings"]


def every_host_bad(scale):
    cluster = Cluster(WORKERS * scale, rule="plain", second_opinions=False)
    for wave in range(5):
        cluster.fail_everywhere(wave)
    assert sum(bool(node.out) for node in cluster.nodes.values()) == WORKERS * scale // 5
    return cluster.counts["listings"]


def observed_array(scale):
    cluster, workers = Cluster(WORKERS * scale), WORKERS * scale
    ends = [
        Finished(f"n{task % workers}", Strike(f"1_{task}", "user1", 1000 + task // workers, many=True))
        for task in range(workers * TASKS_A_WORKER)
    ]
    with tempfile.TemporaryDirectory() as folder:
        observer = Observer(Notebook(Path(folder, "observed.json"), Sightings), None, None)
        Onlooker(Hosts(rule="plain"), lambda _: ends, lambda: len(cluster.reasons()), observer, cluster.now).read()
    assert len(observer.hosts_out()) == workers // 5
    return cluster.counts["listings"]


class Tally:
    """A channel that takes every message at once."""

    rest_s, deadline_s = 0, 60

    def __init__(self):
        self.told = Counter()

    def send(self, piles, address, owner):
        self.told["owners" if owner else "admins"] += sum(pile.count for pile in piles.values())
        return "ok"


def alert_storm(scale):
    settings, mail, count = Alerts(Email(("ops@example.org",), owner_domain="example.org")), Tally(), ALERTS * scale
    with tempfile.TemporaryDirectory() as folder:
        spool, clock = Path(folder, "spool"), [0]
        office = Office(settings, {"email": mail}, Path(folder, "alerts.json"), lambda: clock[0])
        spooler = Spooler(spool)
        for job in range(count):
            owner = f"user{job // ALERTS_AN_OWNER}"
            spooler.add(Alert("out-of-attempts", str(job), f"job {job} is out of attempts", ("x" * 80,), "", owner))
        while mail.told["admins"] < count:
            time.sleep(0.25)
            office.collect(spool)
            clock[0] += settings.job_digest
            while office.deliver("email"):
                pass
    assert mail.told["owners"] == count, mail.told
    return 0


def queries_at_rest():
    """A second, from 1,000 workers that have been disabled for an hour."""
    cluster = Cluster(1)
    cluster.nodes["n0"].close(DISABLED + "its disk is full")
    warden, until_s = cluster.wardens["n0"], cluster.now_s + 7200
    while cluster.now_s < until_s:
        cluster.counts["queries"] *= cluster.now_s > until_s - 3600
        warden.step()
        cluster.now_s += warden.rest_s()
    return cluster.counts["queries"] * 1000 / 3600


def cpu_s(work, scale):
    began_s = time.process_time()
    listings = work(scale)
    return time.process_time() - began_s, listings


@click.command()
def main():
    logging.disable()
    rows = {}
    for title, work in {
        "A broken array of 100,000 on 5,000 workers": broken_array,
        "All 5,000 workers fail 5 jobs, and 20% are disabled": every_host_bad,
        "Observe mode reads that array's failures, under the plain rule": observed_array,
        "10,000 alerts for 400 owners": alert_storm,
    }.items():
        small_s, (large_s, listings) = min(cpu_s(work, 1)[0] for _ in range(3)), cpu_s(work, 10)
        rows[title] = {
            "CPU at a tenth": f"{small_s:.2f} s",
            "CPU": f"{large_s:.2f} s",
            "Ratio (10 is even)": f"{large_s / small_s:.1f}",
            "Listings of all workers": f"{listings:,}",
        }
    table_of_rows(rows, "Work, at the larger size")
    click.echo(f"At rest, 1,000 disabled workers make {queries_at_rest():.0f} queries a second, each for one node.")


if __name__ == "__main__":
    main()
