"""The steps of benchmarks/commands.py that run on a lab host. The arguments and the result are JSON."""

import itertools
import json
import random
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec

from mulligan.common.calls.endpoint import WatcherClient
from mulligan.common.calls.reports import Report
from mulligan.common.config_file import load_setup
from mulligan.common.failover.etcd import Etcd
from mulligan.common.failover.sightings import SIGHTINGS_FILE, LostRun, Sightings
from mulligan.common.failover.store import Store, member_urls
from mulligan.common.history.store import History
from mulligan.common.keys import etcd_context
from mulligan.common.paths import CONFIG_DIR, LOG_DIR, STATE_DIR
from mulligan.common.policy.records import Run, Terms, Waits

HISTORY = STATE_DIR / "history.db"
DAY_S = 86400
USERS = 2000
JOBS_A_WORKER = 16


def attempt(job: str, owner: str, host: str, began_s: float, ended: bool = True) -> Report:
    end = {"ended": began_s + 61.25, "code": 0, "why": "it succeeded", "next": "end"} if ended else {}
    return Report(job, host, owner, owner, attempt=1, began=began_s, many=not job.isdigit(), vouched=True, **end)


def jobs(first: int, count: int, separator: str) -> Iterator[tuple[str, str]]:
    """With their owners. A tenth are user1's array `first`, then a thousand are user1's next, and the rest a mix."""
    chance = random.Random(first)
    sizes = itertools.chain([count // 10, 1000], iter(lambda: chance.choices([1, 30, 1000], [900, 97, 3])[0], 0))
    for family, size in enumerate(sizes, first):
        owner = "user1" if family < first + 2 else f"member{int(USERS ** chance.random())}"
        for task in range(size):
            yield f"{family}{separator}{task}" if size > 1 or separator == "." else str(family), owner


def add_attempts(first: int, count: int, separator: str, days: float) -> int:
    """Evenly over the last days. Returns the file's size."""
    STATE_DIR.mkdir(exist_ok=True)
    history, stream = History(HISTORY), jobs(first, count, separator)
    for done in range(0, count, 1000):
        now_s = time.time() - days * DAY_S * (1 - done / count)
        history.add((attempt(*job, "worker1234", now_s) for job in itertools.islice(stream, 1000)), now_s)
    return HISTORY.stat().st_size


def fill_records() -> None:
    """Three full older files for each of three roles, over three days, and all that observe mode keeps."""
    lines, now_s = 50_000, time.time()
    for role, age in itertools.product(("watcher", "clerk", "alerts"), (1, 2, 3)):
        with open(LOG_DIR / f"{role}.jsonl.{age}", "w") as file:
            for n in range(lines):
                text = (
                    f"run it again without delay: scontrol update jobid={n} starttime=now excnodelist=worker{n % 5000}"
                )
                at_s = now_s - DAY_S * (age - n / lines)
                print(
                    json.dumps({"time": at_s, "event": "change", "text": text, "level": "info", "format": 1}), file=file
                )
    runs = (Run(str(n), 0, str(n), 60, 300, owner="user1") for n in range(20_000))
    lost = [LostRun("worker1", "boot", run, now_s - 600, now_s, "requeued") for run in runs]
    SIGHTINGS_FILE.write_bytes(msgspec.json.encode(Sightings(since_s=now_s - DAY_S, lost_runs=lost)))


def add_guards(names: list[str]) -> None:
    """Their terms and a lease that outlasts the lab, so that the watcher has nothing to do about them."""
    setup = load_setup(CONFIG_DIR)
    etcd = Etcd(member_urls(setup), etcd_context(setup), timeout_s=30, connections=16)
    lease, store = etcd.grant_lease(DAY_S), Store(etcd)
    waits = Waits(3, {str(7_000_000 + job): 30.5 + job for job in range(JOBS_A_WORKER)})
    terms = Terms("6c1f1b9e-0c5e-4b0e-9f6a-3d2f6d1c7a10", "127.0.0.1", 1, waits)
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(lambda name: store.publish(name, terms, lease, 0), names))


def measure(commands: list[list[str]], user: str) -> tuple[float, float, float]:
    """Median wall and CPU seconds, and the most megabytes. A child's count starts at its parent's, hence the meter."""
    meter = (
        "import os, sys, time; began = time.monotonic(); "
        "pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, "
        "os.devnull, os.O_WRONLY, 0)]); _, status, usage = os.wait4(pid, 0); "
        "print(time.monotonic() - began, sum(usage[:2]), usage.ru_maxrss / 1000); sys.exit(bool(status))"
    )
    become = ["runuser", "--user", user, "--", sys.executable, "-ISc", meter]
    runs = [subprocess.check_output([*become, *command], cwd="/").split() for command in commands]
    walls_s, cpus_s, megabytes = (list(map(float, column)) for column in zip(*runs, strict=True))
    return statistics.median(walls_s), statistics.median(cpus_s), max(megabytes)


def call_desk(calls: int, reports: int, reconnect: bool) -> None:
    """As 5,000 clerks would, each with the starts and ends of so many jobs."""
    setup, began_s = load_setup(CONFIG_DIR), time.time()
    watcher = WatcherClient(setup, setup.config.controller)
    for call in range(calls):
        host = f"worker{call % 5000}"
        tasks = ((f"{int(began_s)}_{call * reports + n // 2}", n % 2 == 1) for n in range(reports))
        watcher = WatcherClient(setup, setup.config.controller) if reconnect else watcher
        watcher.report(host, [attempt(job, "user2", host, began_s, ended) for job, ended in tasks], {})


def call_while_pruning(days: float) -> tuple[float, float]:
    """The seconds until nothing is older than so many days, and the longest that a report took meanwhile."""
    setup, began_s, times_s = load_setup(CONFIG_DIR), time.time(), []
    watcher = WatcherClient(setup, setup.config.controller)
    old = "SELECT 1 FROM owners CROSS JOIN attempts USING (owner) WHERE stored < ? LIMIT 1"
    with closing(sqlite3.connect(HISTORY)) as sql:
        while sql.execute(old, [began_s - days * DAY_S]).fetchall():
            for _ in range(20):
                sent_s = time.time()
                watcher.report("worker1", [attempt(f"1_{len(times_s)}", "user2", "worker1", sent_s)], {})
                times_s.append(time.time() - sent_s)
                time.sleep(0.01)
    return time.time() - began_s, max(times_s)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.load(sys.stdin))))
