"""Asks etcd, the watcher and the scheduler how things stand, for `doctor` and `status`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from msgspec import Struct

from ..common.config import Setup
from ..common.errors import NoAnswer
from ..common.failover.endpoint import WatcherClient
from ..common.failover.etcd import Etcd
from ..common.failover.store import Store, member_urls
from ..common.keys import etcd_context
from ..common.policy.records import HostRecord, Stage
from ..common.scheduler import Site

Result = TypeVar("Result")


class WorkerState(Struct, frozen=True):
    name: str
    state: str
    """armed, unarmed, silent, lost, unguarded or unknown."""
    detail: str = ""
    wait_s: float | None = None
    """The longest of its jobs' waits."""


class Survey(Struct, frozen=True):
    """A trouble is empty when all is well."""

    mode: str
    failover: bool
    watcher_trouble: str
    scheduler_trouble: str
    member_troubles: dict[str, str]
    workers: list[WorkerState]


def take_survey(setup: Setup, site: Site) -> Survey:
    config = setup.config
    urls = member_urls(setup)
    with ThreadPoolExecutor(len(urls) + 2) as pool:
        listing = pool.submit(_ask, site.workers)
        watching = pool.submit(_watcher_trouble, setup) if urls else None
        readings = dict(zip(urls, pool.map(_ask, (partial(_read_member, setup, url) for url in urls)), strict=True))
    names, scheduler_trouble = listing.result()
    answers = [records for records, _ in readings.values() if records is not None]
    records = answers[0] if answers else None if urls else {}
    # A host with a verdict matters even after the scheduler has forgotten it.
    known = {name for name, record in (records or {}).items() if record.verdicts or record.lease or names is None}
    return Survey(
        mode=config.mode,
        failover=config.failover.enabled,
        watcher_trouble=watching.result() if watching else "",
        scheduler_trouble=scheduler_trouble,
        member_troubles={url: trouble for url, (_, trouble) in readings.items()},
        workers=[
            WorkerState(name, "unknown") if records is None else worker_state(name, records.get(name, HostRecord()))
            for name in sorted(known.union(names or ()))
        ],
    )


def worker_state(name: str, record: HostRecord) -> WorkerState:
    if verdicts := [verdict for verdict in record.verdicts if verdict.stage is not Stage.CLEARED]:
        words = {Stage.HELD: "froze", Stage.ASKED: "moving", Stage.DECIDED: "moving", Stage.DROPPED: "moved"}
        return WorkerState(name, "lost", "; ".join(f"{words[v.stage]} {v.labels}: {v.reason}" for v in verdicts))
    if not record.terms:
        return WorkerState(name, "unguarded", "no guard runs there")
    if not record.lease:
        return WorkerState(name, "silent", "its guard holds no lease")
    if record.terms.unarmed:
        return WorkerState(name, "unarmed", record.terms.unarmed)
    waits = record.terms.waits
    waits_s = [wait_s for wait_s in waits.by_job_s.values() if wait_s is not None]
    pinned = len(waits.by_job_s) - len(waits_s)
    detail = f"{pinned} job(s) left to the scheduler's timer" if pinned else ""
    detail = "it is back, and stays out for now if it has been flapping" if record.verdicts else detail
    return WorkerState(name, "armed", detail, round(max([waits.default_s, *waits_s]), 1))


def _read_member(setup: Setup, url: str) -> dict[str, HostRecord]:
    return Store(Etcd([url], etcd_context(setup), timeout_s=2)).read_all()


def _watcher_trouble(setup: Setup) -> str:
    names = setup.config.controllers
    troubles = {name: trouble for name in names if (trouble := _trouble_of(setup, name))}
    return "; ".join(f"on {name}: {trouble}" if len(names) > 1 else trouble for name, trouble in troubles.items())


def _trouble_of(setup: Setup, name: str) -> str:
    health, trouble = _ask(WatcherClient(setup, name).health)
    if not health:
        return trouble
    if health.observe and not setup.config.observe:
        return "it still runs in observe mode"
    return health.scheduler_trouble or (health.etcd_trouble and f"it cannot write to etcd: {health.etcd_trouble}")


def _ask(question: Callable[[], Result]) -> tuple[Result | None, str]:
    try:
        return question(), ""
    except NoAnswer as error:
        return None, str(error)
