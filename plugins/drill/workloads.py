"""Queues of short jobs, on a cluster where a worker may fail every job. It is judged by what the jobs wrote."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..common.rendering import render
from .cluster import Cluster
from .lab import wait_for

BAD_HOST = "n1"
_FAULT = "/etc/drill-fault"
_WEBHOOK_PORT = 7390
_USERS = ("user1", "user2", "user3")
_SETTLE_S = 70
"""A suspect with no evidence either way is let back before this."""


class Workload(NamedTuple):
    tasks: int
    """In each submission."""
    submissions: int = 1
    seconds: float = 1
    failing_share: float = 0
    """These fail on every host."""
    goes_bad_at: float | None = None
    """The share of the tasks that have begun by then."""

    @property
    def total(self) -> int:
        return self.tasks * self.submissions


WORKLOADS = {
    "black-hole": Workload(100, goes_bad_at=0),
    "goes-bad": Workload(100, goes_bad_at=0.5),
    "black-hole-separate-jobs": Workload(1, submissions=100, goes_bad_at=0),
    "broken-arrays": Workload(100, submissions=2, seconds=0, failing_share=1),
    "short-jobs": Workload(500, seconds=2),
    "sweep": Workload(300, seconds=1, failing_share=1 / 3),
}


class Line(NamedTuple):
    time: float
    task: str
    host: str
    what: str


class Result(NamedTuple):
    lost: list[str]
    """The tasks whose last run was failed by the bad worker, or that never ended."""
    told: int
    """Of those, how many have a line that blames the worker in their error output."""
    bad_starts: int
    extra_runs: int
    hosts_out: dict[str, str]
    alerts: list[str]
    alert_s: float | None
    """From the first job that the worker failed."""
    took_s: float


def prepare_alerts(cluster: Cluster) -> str:
    """Returns the settings for `Cluster.install`."""
    head = cluster.head
    head.write("/root/webhook.py", render("drill/webhook.py", port=_WEBHOOK_PORT))
    head.write("/root/webhook", f"http://127.0.0.1:{_WEBHOOK_PORT}/hook\n", mode="600")
    head.write("/shared/alerts", "")
    head.start("webhook", "python3", "-IS", "/root/webhook.py")
    return "alerts: {slack: {webhook_file: /root/webhook}}\nfailover:"


def alerts_of(cluster: Cluster) -> list[tuple[float, str]]:
    return [
        (float(at), json.loads(body)["text"]) for at, body in (line.split(" ", 1) for line in _read(cluster, "alerts"))
    ]


def break_host(cluster: Cluster, name: str = BAD_HOST) -> None:
    cluster.hosts[name].write(_FAULT, "")


def run_workload(cluster: Cluster, load: Workload, limit_s: float, progress: Callable[[str], None]) -> Result:
    names = [f"s{submission}.{task}" for submission in range(load.submissions) for task in range(load.tasks)]
    failing = random.Random(1).sample(names, round(load.failing_share * len(names)))
    script = render("drill/task.sh", fault=_FAULT, seconds=load.seconds, failing=failing)
    cluster.head.write("/shared/task.sh", script, mode="755")
    cluster.each(cluster.hosts.values(), lambda host: host.attempt("useradd", "--create-home", _USERS[-1]))
    cluster.head.write("/shared/tasks", "", mode="666")
    if load.goes_bad_at == 0:
        break_host(cluster)
    began, goes_bad_at = time.time(), load.goes_bad_at
    for number in range(load.submissions):
        cluster.submit_tasks("/shared/task.sh", f"s{number}", load.tasks, _USERS[number % len(_USERS)])
    while time.time() < began + limit_s:
        begun = len({line.task for line in _lines(cluster)})
        progress(f"{begun} of {load.total} jobs have begun")
        if goes_bad_at and begun >= goes_bad_at * load.total:
            break_host(cluster)
            goes_bad_at = None
        if begun == load.total and cluster.queue_is_empty():
            break
        time.sleep(0.5)
    wait_for(lambda: "suspect" not in str(cluster.workers_out()), "the suspects to be judged", _SETTLE_S, 1)
    if cluster.installed and cluster.workers_out():
        wait_for(lambda: alerts_of(cluster), "an alert")
    return _result(cluster, names, began)


def _result(cluster: Cluster, names: list[str], began: float) -> Result:
    lines, by_task = _lines(cluster), defaultdict(list)
    for line in lines:
        by_task[line.task].append(line.what)
    lost = [name for name in names if not {"done", "failed"} & set(by_task[name])]
    outputs = ("".join(_read(cluster, f"{name}.err")) for name in lost)
    eaten, alerts = [line.time for line in lines if line.what == "eaten"], alerts_of(cluster)
    return Result(
        lost=lost,
        told=sum(f"{BAD_HOST}" in output and "no fault of its own" in output for output in outputs),
        bad_starts=len(eaten),
        extra_runs=sum(max(0, whats.count("start") - 1) for whats in by_task.values()),
        hosts_out=cluster.workers_out(),
        alerts=[text for _, text in alerts],
        alert_s=alerts[0][0] - min(eaten) if alerts and eaten else None,
        took_s=max((line.time for line in lines), default=time.time()) - began,
    )


def shortfalls(load: Workload, result: Result, stock: Result | None = None) -> list[str]:
    """Of the promise that a bad host is out after a few jobs, and that a broken submission disables none."""
    bad, may_lose = load.goes_bad_at is not None, 2 if load.tasks == 1 else 0
    checks = {
        f"{len(result.lost)} jobs were lost": len(result.lost) > may_lose,
        "a lost job's owner was not told why": result.told < len(result.lost),
        f"the bad worker got {result.bad_starts} jobs": result.bad_starts > 6 and load.tasks > 1,
        f"the hosts out are {result.hosts_out}": list(result.hosts_out) != [BAD_HOST] * bad,
        f"the alerts are {result.alerts}": len(result.alerts) != bad,
        f"there were {result.extra_runs} extra runs": load.failing_share == 1 and result.extra_runs > 30,
        "it took a quarter longer than stock": stock and not bad and result.took_s > 1.25 * stock.took_s + 5,
    }
    return [text for text, failed in checks.items() if failed]


def _lines(cluster: Cluster) -> list[Line]:
    return [Line(float(at), *words) for at, *words in map(str.split, _read(cluster, "tasks"))]


def _read(cluster: Cluster, name: str) -> list[str]:
    file = cluster.lab.shared / name
    return file.read_text().split("\n")[:-1] if file.exists() else []
