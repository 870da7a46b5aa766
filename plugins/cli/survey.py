"""Asks etcd, the watcher and the scheduler how things stand, for `doctor`, `status` and `metrics`."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from msgspec import Struct

from ..common.calls.endpoint import WatcherClient
from ..common.config import Setup
from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.failover.etcd import Etcd
from ..common.failover.store import Store, member_urls
from ..common.keys import etcd_context
from ..common.policy.blame import BY_HAND, DISABLED, SUSPECT
from ..common.policy.records import HostRecord, Pace, Stage
from ..common.roles import Roles
from .adapters import open_listing

Result = TypeVar("Result")

WORKER_STATES = ("lost", "silent", "unguarded", "unarmed", "unknown", "armed")
OUT_STATES = ("disabled", "suspect", "lost", "manual", "site")
_OUT_BY_PREFIX = {DISABLED: "disabled", SUSPECT: "suspect", BY_HAND: "manual", "mulligan:": "lost", "": "site"}


class WorkerState(Struct, frozen=True):
    name: str
    state: str
    """One of WORKER_STATES."""
    detail: str = ""
    wait_s: float | None = None
    """The longest of its jobs' waits."""


class OutOfService(Struct, frozen=True):
    name: str
    state: str
    """One of OUT_STATES."""
    reason: str


class Survey(Struct, frozen=True):
    """A trouble is empty when all is well."""

    mode: str
    failover: bool
    watcher_trouble: str
    scheduler_trouble: str
    member_troubles: dict[str, str]
    workers: list[WorkerState]
    out: list[OutOfService] = []
    """The workers that take no jobs."""
    paused: str | None = None
    """Who paused mulligan, when and why. None if no watcher has answered."""
    watchers: int = 0
    """How many there should be."""
    watchers_well: int = 0
    renew_s: float = Pace().renew_s
    """Of the guard that renews least often."""

    @property
    def members_up(self) -> int:
        """A member answers only while it has a majority."""
        return sum(not trouble for trouble in self.member_troubles.values())

    @property
    def worker_counts(self) -> Counter[str]:
        return Counter(worker.state for worker in self.workers)

    @property
    def out_counts(self) -> Counter[str]:
        return Counter(host.state for host in self.out)


class _Guards(Struct):
    """What etcd says of the workers."""

    states: dict[str, WorkerState] = {}
    present: set[str] = set()
    """Those with a lease or a verdict, which matter even if the scheduler has forgotten them."""
    renewals_s: set[float] = set()

    def state_of(self, name: str) -> WorkerState:
        return self.states.get(name) or worker_state(name, HostRecord())


def take_survey(setup: Setup) -> Survey:
    config = setup.config
    if config.scheduler == "deadline":
        return _survey_farm(setup)
    watched = "watcher" in Roles(config.controller, False, None).services(config)
    controllers = config.controllers if watched else ()
    with ThreadPoolExecutor(len(controllers) + 1) as pool:
        listing = pool.submit(_ask, open_listing(config, Door(timeout_s=30)))
        watching = pool.map(partial(_ask_watcher, setup), controllers)
        guards, member_troubles = _read_etcd(setup) if config.failover.enabled else (_Guards(), {})
    listed, scheduler_trouble = listing.result()
    names, reasons = listed or (None, {})
    watchers = dict(zip(controllers, watching, strict=True))
    troubles = {name: trouble for name, (trouble, _) in watchers.items() if trouble}
    known = () if not guards else guards.states if names is None else guards.present
    return Survey(
        mode=config.mode,
        failover=config.failover.enabled,
        watcher_trouble="; ".join(f"on {n}: {text}" if len(watchers) > 1 else text for n, text in troubles.items()),
        scheduler_trouble=scheduler_trouble,
        member_troubles=member_troubles,
        workers=[
            guards.state_of(name) if guards else WorkerState(name, "unknown")
            for name in sorted({*known, *(names or ())})
        ],
        out=out_of_service(reasons),
        paused=max((paused for _, paused in watchers.values() if paused is not None), default=None),
        watchers=len(watchers),
        watchers_well=len(watchers) - len(troubles),
        renew_s=max(guards.renewals_s if guards else (), default=Pace().renew_s),
    )


def out_of_service(reasons: Mapping[str, str]) -> list[OutOfService]:
    return [
        OutOfService(name, next(state for start, state in _OUT_BY_PREFIX.items() if reason.startswith(start)), reason)
        for name, reason in sorted(pair for pair in reasons.items() if pair[1])
    ]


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


def _survey_farm(setup: Setup) -> Survey:
    from ..deadline.site import read_farm

    farm, trouble = _ask(partial(read_farm, setup))
    workers = [WorkerState(worker.name, "unguarded") for worker in farm or ()]
    reasons = {worker.name: worker.reason for worker in farm or ()}
    return Survey(setup.config.mode, False, "", trouble, {}, workers, out_of_service(reasons))


def _read_etcd(setup: Setup) -> tuple[_Guards | None, dict[str, str]]:
    """Every member is asked for one key, and only one for all: that is megabytes on a large cluster."""
    context = etcd_context(setup)
    members = {url: Etcd([url], context, timeout_s=2) for url in member_urls(setup)}
    with ThreadPoolExecutor(len(members)) as pool:
        answers = pool.map(_ask, (partial(member.read_prefix, "/mulligan/pulse") for member in members.values()))
    troubles = {url: trouble for url, (_, trouble) in zip(members, answers, strict=True)}
    for url, member in members.items():
        if not troubles[url]:
            guards, troubles[url] = _ask(partial(_read_guards, Store(member)))
            if guards:
                return guards, troubles
    return None, troubles


def _read_guards(store: Store) -> _Guards:
    guards = _Guards()
    for name, record in store.scan():
        guards.states[name] = worker_state(name, record)
        if record.lease or record.verdicts:
            guards.present.add(name)
        if record.lease and record.terms:
            guards.renewals_s.add(record.terms.pace.renew_s)
    return guards


def _ask_watcher(setup: Setup, name: str) -> tuple[str, str | None]:
    """Its trouble, and what it says of a pause."""
    health, trouble = _ask(WatcherClient(setup, name).health)
    if not health:
        return trouble, None
    if health.observe and not setup.config.observe:
        return "it still runs in observe mode", health.paused
    etcd_trouble = health.etcd_trouble and f"it cannot write to etcd: {health.etcd_trouble}"
    return health.scheduler_trouble or etcd_trouble, health.paused


def _ask(question: Callable[[], Result]) -> tuple[Result | None, str]:
    try:
        return question(), ""
    except NoAnswer as error:
        return None, str(error)
