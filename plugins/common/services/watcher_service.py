"""Runs the watcher as a process."""

import logging
import os
import shlex
import threading
import time
from collections.abc import Callable
from functools import partial

from .. import audit
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..blame.onlooker import READ_S, Finished, Onlooker
from ..calls.endpoint import Health, Request
from ..calls.endpoint_server import EndpointServer, Route
from ..calls.switch import SWITCH_FILE, Switchboard, SwitchNotes
from ..config import Setup
from ..errors import NoAnswer
from ..failover.addresses import listen_address
from ..failover.agenda import THREADS, Agenda
from ..failover.leadership import Leadership
from ..failover.observer import FOLLOW_S, Observer
from ..failover.pacer import PACE_S, Pacer
from ..failover.power import PowerCheck
from ..failover.probe import Answer, Prober
from ..failover.roster import Roster, WatcherNotes
from ..failover.sightings import SIGHTINGS_FILE, Sightings
from ..failover.store import open_store, share_switch
from ..failover.watcher import Watcher
from ..heartbeat import Heartbeat
from ..keys import Keys
from ..loops import Loop, catch_stop_signals
from ..notebook import Notebook
from ..paths import STATE_DIR
from ..policy.records import Run
from ..policy.timing import PATIENCE_S, default_max_renewals
from ..query_limit import QueryLimit
from ..roles import controller_name, is_same_host, observes_failures
from ..scheduler import Jobs, Queue, Repairs
from .desk import Desk

_ETCD_TIMEOUT_S = 1.0
_PULSE_S = 0.4
_SHARE_S = 1
_LATELY_S = 120
_REPAIR_S = 5


def run_watcher(
    setup: Setup, queue: Queue, jobs: Jobs, repairs: Repairs | None, finished_since: Callable[[float], list[Finished]]
) -> None:
    config, stop = setup.config, catch_stop_signals()
    name = controller_name(config) or config.controller
    server = EndpointServer(
        listen_address(name, config.failover.lease_hosts),
        config.failover.ports.watcher,
        Keys.of(setup).server_context(name),
    )
    repairs = repairs if name == config.controller else None  # a backup would not know what has been repaired
    board = Switchboard(Notebook(SWITCH_FILE, SwitchNotes))
    desk = Desk(config, jobs, board.is_paused) if config.runner else None
    sightings = Notebook(SIGHTINGS_FILE, Sightings)
    observer = Observer(sightings, queue, jobs) if config.observe else None
    if observer and observes_failures(config) and (name == config.controller or config.scheduler == "condor"):
        onlooker = Onlooker(config.hosts, finished_since, lambda: len(jobs.reasons()), observer)
        Loop("read how jobs ended", onlooker.read, READ_S).start()
    routes = _start_failover(setup, name, queue, desk, board, observer) if config.failover.enabled else {}
    routes["/sightings"] = lambda *_: observer.sightings() if observer else sightings.load(or_afresh=True)
    server.routes = _start_basics(setup, queue, desk, repairs, board) | (desk.start() if desk else {}) | routes
    threading.Thread(target=server.serve_forever, daemon=True).start()
    audit.record("started", "watching the workers' leases" if config.failover.enabled else "watching, with no etcd")
    Loop("show that it runs", Heartbeat("watcher").beat, 1).start()
    stop.wait()


def _start_basics(
    setup: Setup, queue: Queue, desk: Desk | None, repairs: Repairs | None, board: Switchboard
) -> dict[str, Route]:
    """What needs no etcd."""
    queries = QueryLimit()

    def describe(request: Request, _: str) -> list[Run]:
        with queries:
            return queue.describe(request.host, request.jobs)

    def note_duplicate(request: Request, _: str) -> None:
        if duplicate := request.duplicate:
            job = duplicate.later.label
            audit.record("duplicate", f"job {job}: {duplicate.text}", logging.WARNING)
            text, step = f"job {job} had two copies, and the old one was killed", f"mulligan explain {job}"
            raise_alert(Alert("duplicate", job, text, (duplicate.text,), step, duplicate.later.owner))
            if desk:
                desk.note_duplicate(duplicate)

    def repair() -> None:
        if repairs and not board.is_paused():
            repairs.step()

    if repairs:
        # Not at once: a pause that this watcher has missed is still on its way from etcd.
        repairing = Loop("repair the scheduler's state", repair, _REPAIR_S, retry_s=6 * _REPAIR_S)
        starting = threading.Timer(_REPAIR_S * setup.config.failover.enabled, repairing.start)
        starting.daemon = True
        starting.start()
    return {
        "/describe": describe,
        "/duplicate": note_duplicate,
        "/unstuck": lambda request, _: repairs.note_unstuck(request.host) if repairs else None,
        "/health": lambda *_: Health(setup.config.observe, "", "", board.pause_note),
        "/switch": lambda request, _: board.adopt(request.switch),
    }


def _start_failover(
    setup: Setup, name: str, queue: Queue, desk: Desk | None, board: Switchboard, observer: Observer | None
) -> dict[str, Route]:
    config = setup.config
    several = len(config.controllers) > 1
    shares_hosts = several and config.scheduler == "condor"
    roster = Roster(Notebook(STATE_DIR / "watcher.json", WatcherNotes), time.monotonic)
    store = open_store(setup, _ETCD_TIMEOUT_S, THREADS, prefer_local=True, only=name if shares_hosts else "")
    leadership = Leadership(store, time.monotonic, on_gain=lambda: agenda.add(roster.names()))
    watcher = Watcher(
        limits=config.failover.limits,
        observe=config.observe,
        roster=roster,
        queue=queue,
        store=store,
        prober=Prober(),
        board=board,
        now=time.monotonic,
        name=name,
        shares_hosts=shares_hosts,
        leading=leadership.held if several and not shares_hosts else lambda: True,
        would_move=observer.would_move if observer else lambda *_: None,
    )
    barring = Loop("keep jobs off silent hosts", watcher.follow_up.keep_away, 1)

    def attend(name: str) -> float:
        try:
            return watcher.attend(name)
        finally:
            barring.wake()

    agenda: Agenda = Agenda(attend)

    def wait_afresh() -> None:
        roster.wait_afresh()
        agenda.add(roster.names())

    board.on_change = wait_afresh

    def follow() -> None:
        for count, records in enumerate(store.follow(timeout_s=3 * _PULSE_S)):
            agenda.add(roster.see(records, complete=count == 0))
            if desk:
                desk.note_verdicts(verdict for record in records.values() for verdict in record.verdicts)

    pulsing = Loop("write to etcd", store.pulse, _PULSE_S)
    sharing = Loop("share the pause", partial(share_switch, board, store), _SHARE_S, retry_s=_PULSE_S)
    holding = Loop("query the scheduler", watcher.hold_out_of_touch, queue.poll_s, retry_s=1)

    def acknowledge(request: Request, _: str) -> object:
        verdicts = roster.acknowledge(request.host)
        if verdicts or roster.silence(request.host):
            agenda.add([request.host])
        return verdicts

    def release(request: Request, address: str) -> object:
        board.adopt(request.switch, release=True)
        return acknowledge(request, address)

    def tell_unreachable(*_: object) -> dict[str, object]:
        ago_s = {} if board.is_paused() else roster.lately_unreachable(_LATELY_S)
        return {"ago_s": ago_s, "noticed_within_s": roster.noticed_within_s()}

    def declare_lost(request: Request, _: str) -> str:
        known = [host for host in roster.names() if is_same_host(request.host, host)]
        if len(known) > 1 and request.host not in known:
            raise NoAnswer(f"{request.host} could be {' or '.join(sorted(known))}. Give its full name")
        return watcher.declare_lost(known[0] if len(known) == 1 else request.host)

    if several and not shares_hosts:
        Loop("lead", leadership.renew, _PULSE_S).start()
    if observer:
        Loop("follow what the scheduler does", partial(observer.follow, roster.record), FOLLOW_S).start()
    if command := shlex.split(config.failover.power_command):
        Loop("ask for power states", PowerCheck(command, roster, lambda host: agenda.add([host])).step, 0.2).start()
    if name == config.controller:  # the others may have other cores
        max_renewals = config.failover.max_renewals or default_max_renewals(os.cpu_count() or 1)
        patient = open_store(setup, _ETCD_TIMEOUT_S, prefer_local=True)
        patient.allow(_ETCD_TIMEOUT_S, PATIENCE_S)
        Loop("set the guards' pace", Pacer(roster, patient, max_renewals, time.monotonic).step, PACE_S).start()
    for loop in (sharing, pulsing, holding, barring, Loop("follow etcd", follow, 0.1)):
        loop.start()
    threading.Thread(target=agenda.run, daemon=True).start()
    return {
        "/acknowledge": acknowledge,
        "/release": release,
        "/unreachable": tell_unreachable,
        "/lost": declare_lost,
        "/introduce": _introduce,
        "/health": lambda *_: Health(config.observe, pulsing.trouble.text, holding.trouble.text, board.pause_note),
    }


def _introduce(request: Request, address: str) -> str:
    if Prober.knock(address, request.port) is Answer.NONE:
        raise NoAnswer(f"the watcher's probe of {address} port {request.port} got no answer")
    return address
