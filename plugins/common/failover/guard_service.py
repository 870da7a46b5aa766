"""Runs the guard as a process."""

import ctypes
import logging
import os
import threading
from contextlib import suppress
from pathlib import Path

from .. import audit
from ..config import Setup
from ..errors import NoAnswer
from ..heartbeat import Heartbeat
from ..paths import DOUBT_MARK, RUN_DIR
from ..policy.timing import RENEW_S
from ..scheduler import Worker
from .fence import Fence, Pens
from .guard import Guard
from .guard_notes import GuardNotes
from .loops import Loop, catch_stop_signals
from .notebook import Notebook
from .processes import uptime_s
from .standby import LISTEN_S
from .store import open_store
from .watchers import Watchers

_ETCD_TIMEOUT_S = 0.6
_UNHURRIED_S = 3
"""Without etcd there is no lease to keep, and the guard only looks for old copies."""
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14


def run_guard(setup: Setup, worker: Worker) -> None:
    stop = catch_stop_signals()
    failover, watchers = setup.config.failover, Watchers(setup)
    heartbeat = Heartbeat("guard", failover.watchdog if failover.enabled and not setup.config.observe else "")
    if failover.enabled:
        _resist_memory_pressure()
    guard = Guard(
        limits=setup.config.failover.limits,
        observe=setup.config.observe,
        boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        worker=worker,
        fence=Fence(Notebook(RUN_DIR / "fence.json", Pens)),
        store=open_store(setup, _ETCD_TIMEOUT_S, connections=2),
        watcher=watchers,
        notebook=Notebook(RUN_DIR / "guard.json", GuardNotes),
        now=uptime_s,
        ask_after_s=RENEW_S if failover.enabled else _UNHURRIED_S,
    )

    def enforce() -> float:
        heartbeat.beat()
        next_s = guard.enforce()
        if guard.is_in_doubt() != DOUBT_MARK.exists():
            DOUBT_MARK.unlink() if DOUBT_MARK.exists() else DOUBT_MARK.touch()
        if guard.has_chores():
            chores.wake()
        if guard.tracker.has_questions():
            learning.wake()
        return next_s

    def renew() -> None:
        try:
            guard.lease.renew()
        finally:
            fencing.wake()

    def learn() -> None:
        doubts = guard.tracker.has_questions()
        try:
            guard.tracker.learn()
        finally:
            if doubts or guard.has_chores():
                fencing.wake()

    def do_chores() -> None:
        guard.clean_up()
        guard.old_copies.report()

    def keep_in_touch() -> None:
        guard.old_copies.keep_in_touch()
        if guard.standby.is_paused():
            guard.standby.ask()
        if guard.tracker.has_questions():
            learning.wake()

    def unstick() -> None:
        if not guard.standby.ask() and (jobs := worker.unstick(failover.stuck_after)):
            audit.record("unstuck", f"ended the Epilog of job {', '.join(jobs)}", logging.WARNING)
            watchers.report_unstuck(worker.identity()[0])

    chores = Loop("clean up", do_chores, 1)
    learning = Loop("learn about new jobs", learn, RENEW_S if failover.enabled else _UNHURRIED_S)
    Loop("look for stuck jobs", unstick, min(failover.stuck_after / 4, 150)).start()
    if not failover.enabled:
        guard.leave_without_etcd()
        fencing = Loop("freeze old copies", enforce, _UNHURRIED_S)
        for loop in (fencing, chores, learning, Loop("reach the watcher", keep_in_touch, _UNHURRIED_S, retry_s=0.1)):
            loop.start()
        stop.wait()
        return
    # Each renewal wakes it, so its own period matters only while they hang.
    fencing = Loop("freeze or thaw", enforce, RENEW_S + 0.05, urgent=True)
    renewing = Loop("renew the lease", renew, RENEW_S, retry_s=0.1, urgent=True)
    calling = Loop("reach the watcher", guard.lease.call_watcher, RENEW_S, urgent=True)
    arming = (Loop("arm", guard.lease.introduce, 1), Loop("arm the watchdog", heartbeat.arm_watchdog, 60))
    listening = Loop("hear of a pause", guard.standby.listen, LISTEN_S)
    for loop in (fencing, renewing, calling, listening, chores, learning, *arming):
        loop.start()
    stop.wait()
    heartbeat.disarm_watchdog()
    renewing.stop()
    _leave(guard)
    fencing.stop()
    DOUBT_MARK.unlink(missing_ok=True)


def _leave(guard: Guard) -> None:
    for _ in range(3):  # one member may be down
        with suppress(NoAnswer):
            guard.leave()
            return
    audit.record("trouble", "stopping without etcd: a frozen job stays so until the guard is back", logging.WARNING)


def _resist_memory_pressure() -> None:
    """A guard that is swapped out or killed for memory freezes nothing."""
    threading.stack_size(1 << 20)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("-900")
    # Without the capability, every later allocation would count against a small limit.
    capabilities = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    libc = ctypes.CDLL(None, use_errno=True)
    if not capabilities >> _CAP_IPC_LOCK & 1 or libc.mlockall(_MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT):
        why = os.strerror(ctypes.get_errno()) if ctypes.get_errno() else "no CAP_IPC_LOCK"
        audit.record("trouble", f"cannot lock the guard's memory: {why}", logging.WARNING)
