"""Runs the watcher as a process."""

import heapq
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from .. import audit
from ..config import Setup
from ..errors import NoAnswer
from ..history.desk import Desk
from ..keys import Keys
from ..paths import STATE_DIR
from ..policy.records import Run
from ..scheduler import Jobs, Queue
from .addresses import listen_address
from .endpoint import Health, Request
from .endpoint_server import EndpointServer, Route
from .loops import Loop, Trouble, catch_stop_signals
from .notebook import Notebook
from .probe import Answer, Prober
from .roster import NEVER, Roster, WatcherNotes
from .store import open_store
from .watcher import Watcher

_ETCD_TIMEOUT_S = 1.0
_PULSE_S = 0.4
_THREADS = 16
_QUERIES_AT_ONCE = 4


def run_watcher(setup: Setup, queue: Queue, jobs: Jobs) -> None:
    config, stop = setup.config, catch_stop_signals()
    server = EndpointServer(
        listen_address(config.controller, config.failover.lease_hosts),
        config.failover.ports.watcher,
        Keys.of(setup).server_context(config.controller),
    )
    desk = Desk(config.jobs, jobs) if config.runner else None
    routes: dict[str, Route] = {"/health": lambda *_: Health(config.observe, "", "")} | (desk.start() if desk else {})
    server.routes = routes | (_start_failover(setup, queue, desk) if config.failover.enabled else {})
    threading.Thread(target=server.serve_forever, daemon=True).start()
    audit.record("started", "watching the workers' leases" if config.failover.enabled else "keeping jobs' history")
    stop.wait()


def _start_failover(setup: Setup, queue: Queue, desk: Desk | None) -> dict[str, Route]:
    config = setup.config
    roster = Roster(Notebook(STATE_DIR / "watcher.json", WatcherNotes), time.monotonic)
    store = open_store(setup, _ETCD_TIMEOUT_S, _THREADS, prefer_local=True)
    watcher = Watcher(
        limits=config.failover.limits,
        observe=config.observe,
        roster=roster,
        queue=queue,
        store=store,
        prober=Prober(),
        now=time.monotonic,
    )
    barring = Loop("keep jobs off silent hosts", watcher.follow_up.keep_away, 1)

    def attend(name: str) -> float:
        try:
            return watcher.attend(name)
        finally:
            barring.wake()

    agenda = _Agenda(attend)

    def follow() -> None:
        for count, records in enumerate(store.follow(timeout_s=3 * _PULSE_S)):
            agenda.add(roster.see(records, complete=count == 0))
            if desk:
                desk.note_verdicts(verdict for record in records.values() for verdict in record.verdicts)

    pulsing = Loop("write to etcd", store.pulse, _PULSE_S)
    holding = Loop("query the scheduler", watcher.hold_out_of_touch, queue.poll_s, retry_s=1)
    queries = threading.Semaphore(_QUERIES_AT_ONCE)

    def acknowledge(request: Request, _: str) -> object:
        verdicts = roster.acknowledge(request.host)
        agenda.add([request.host])
        return verdicts

    def describe(request: Request, _: str) -> list[Run]:
        if not queries.acquire(timeout=2):
            raise NoAnswer("the watcher is busy")
        try:
            return queue.describe(request.host, request.jobs)
        finally:
            queries.release()

    for loop in (pulsing, holding, barring, Loop("follow etcd", follow, 0.1)):
        loop.start()
    threading.Thread(target=agenda.run, daemon=True).start()
    return {
        "/acknowledge": acknowledge,
        "/describe": describe,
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
