"""Runs the watcher as a process."""

import heapq
import logging
import shlex
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from .. import audit
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..config import Config, Setup
from ..errors import NoAnswer
from ..heartbeat import Heartbeat
from ..history.desk import Desk
from ..keys import Keys
from ..paths import STATE_DIR
from ..policy.records import Run
from ..roles import controller_name
from ..scheduler import Jobs, Queue, Repairs
from .addresses import listen_address
from .endpoint import Health, Request
from .endpoint_server import EndpointServer, Route
from .leadership import Leadership
from .loops import Loop, Trouble, catch_stop_signals
from .notebook import Notebook
from .power import PowerCheck
from .probe import Answer, Prober
from .roster import NEVER, Roster, WatcherNotes
from .store import open_store
from .watcher import Watcher

_ETCD_TIMEOUT_S = 1.0
_PULSE_S = 0.4
_LATELY_S = 120
_REPAIR_S = 5
_THREADS = 16
_QUERIES_AT_ONCE = 4


def run_watcher(setup: Setup, queue: Queue, jobs: Jobs, repairs: Repairs | None) -> None:
    config, stop = setup.config, catch_stop_signals()
    name = controller_name(config) or config.controller
    server = EndpointServer(
        listen_address(name, config.failover.lease_hosts),
        config.failover.ports.watcher,
        Keys.of(setup).server_context(name),
    )
    repairs = repairs if name == config.controller else None  # a backup would not know what has been repaired
    desk = Desk(config, jobs) if config.runner else None
    routes = _start_basics(config, queue, desk, repairs) | (desk.start() if desk else {})
    server.routes = routes | (_start_failover(setup, name, queue, desk) if config.failover.enabled else {})
    threading.Thread(target=server.serve_forever, daemon=True).start()
    audit.record("started", "watching the workers' leases" if config.failover.enabled else "watching, with no etcd")
    Loop("show that it runs", Heartbeat("watcher").beat, 1).start()
    stop.wait()


def _start_basics(config: Config, queue: Queue, desk: Desk | None, repairs: Repairs | None) -> dict[str, Route]:
    """What needs no etcd."""
    queries = threading.Semaphore(_QUERIES_AT_ONCE)

    def describe(request: Request, _: str) -> list[Run]:
        if not queries.acquire(timeout=2):
            raise NoAnswer("the watcher is busy")
        try:
            return queue.describe(request.host, request.jobs)
        finally:
            queries.release()

    def note_duplicate(request: Request, _: str) -> None:
        if duplicate := request.duplicate:
            job = duplicate.later.label
            audit.record("duplicate", f"job {job}: {duplicate.text}", logging.WARNING)
            text, step = f"job {job} had two copies, and the old one was killed", f"mulligan explain {job}"
            raise_alert(Alert("duplicate", job, text, (duplicate.text,), step, duplicate.later.owner))
            if desk:
                desk.note_duplicate(duplicate)

    if repairs:
        Loop("repair the scheduler's state", repairs.step, _REPAIR_S, retry_s=6 * _REPAIR_S).start()
    return {
        "/describe": describe,
        "/duplicate": note_duplicate,
        "/unstuck": lambda request, _: repairs.note_unstuck(request.host) if repairs else None,
        "/health": lambda *_: Health(config.observe, "", ""),
    }


def _start_failover(setup: Setup, name: str, queue: Queue, desk: Desk | None) -> dict[str, Route]:
    config = setup.config
    several = len(config.controllers) > 1
    shares_hosts = several and config.scheduler == "condor"
    roster = Roster(Notebook(STATE_DIR / "watcher.json", WatcherNotes), time.monotonic)
    store = open_store(setup, _ETCD_TIMEOUT_S, _THREADS, prefer_local=True, only=name if shares_hosts else "")
    leadership = Leadership(store, time.monotonic, on_gain=lambda: agenda.add(roster.names()))
    watcher = Watcher(
        limits=config.failover.limits,
        observe=config.observe,
        roster=roster,
        queue=queue,
        store=store,
        prober=Prober(),
        now=time.monotonic,
        name=name,
        shares_hosts=shares_hosts,
        leading=leadership.held if several and not shares_hosts else lambda: True,
    )
    barring = Loop("keep jobs off silent hosts", watcher.follow_up.keep_away, 1)

    def attend(name: str) -> float:
        try:
            return watcher.attend(name)
        finally:
            barring.wake()

    agenda: _Agenda = _Agenda(attend)

    def follow() -> None:
        for count, records in enumerate(store.follow(timeout_s=3 * _PULSE_S)):
            agenda.add(roster.see(records, complete=count == 0))
            if desk:
                desk.note_verdicts(verdict for record in records.values() for verdict in record.verdicts)

    pulsing = Loop("write to etcd", store.pulse, _PULSE_S)
    holding = Loop("query the scheduler", watcher.hold_out_of_touch, queue.poll_s, retry_s=1)

    def acknowledge(request: Request, _: str) -> object:
        verdicts = roster.acknowledge(request.host)
        agenda.add([request.host])
        return verdicts

    def declare_lost(request: Request, _: str) -> str:
        wanted = request.host.lower()
        known = (host for host in roster.names() if wanted in (host.lower(), host.lower().partition(".")[0]))
        return watcher.declare_lost(next(known, request.host))

    if several and not shares_hosts:
        Loop("lead", leadership.renew, _PULSE_S).start()
    if command := shlex.split(config.failover.power_command):
        Loop("ask for power states", PowerCheck(command, roster, lambda host: agenda.add([host])).step, 0.2).start()
    for loop in (pulsing, holding, barring, Loop("follow etcd", follow, 0.1)):
        loop.start()
    threading.Thread(target=agenda.run, daemon=True).start()
    return {
        "/acknowledge": acknowledge,
        "/unreachable": lambda *_: roster.lately_unreachable(_LATELY_S),
        "/lost": declare_lost,
        "/introduce": _introduce,
        "/health": lambda *_: Health(config.observe, pulsing.trouble.text, holding.trouble.text),
    }


def _introduce(request: Request, address: str) -> str:
    if Prober.knock(address, request.port) is Answer.NONE:
        raise NoAnswer(f"the watcher's probe of {address} port {request.port} got no answer")
    return address


class _Agenda:
    """Attends each host when it is due, in one thread at a time, so that a slow one delays no other."""

    def __init__(self, attend: Callable[[str], float]) -> None:
        self._attend = attend
        self._trouble = Trouble("attend to a worker")
        self._changed = threading.Condition()
        self._heap: list[tuple[float, str]] = []
        self._due_s: dict[str, float] = {}
        self._busy: set[str] = set()

    def add(self, names: Iterable[str], delay_s: float = 0) -> None:
        due_s = time.monotonic() + delay_s
        with self._changed:
            for name in names:
                if due_s < self._due_s.get(name, NEVER):
                    self._due_s[name] = due_s
                    heapq.heappush(self._heap, (due_s, name))
                    self._changed.notify()

    def run(self) -> None:
        with ThreadPoolExecutor(_THREADS) as pool, self._changed:
            while True:
                while not self._heap or self._heap[0][0] > time.monotonic():
                    self._changed.wait(self._heap[0][0] - time.monotonic() if self._heap else None)
                due_s, name = heapq.heappop(self._heap)
                if self._due_s.get(name) == due_s and name not in self._busy:
                    del self._due_s[name]
                    self._busy.add(name)
                    pool.submit(self._visit, name)

    def _visit(self, name: str) -> None:
        again_s = self._trouble.attempt(lambda: self._attend(name), retry_s=0.3) or 0
        with self._changed:
            self._busy.remove(name)
            asked_meanwhile = self._due_s.pop(name, None) is not None
            self.add([name], 0 if asked_meanwhile else again_s)
