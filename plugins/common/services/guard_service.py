"""Runs the guard as a process."""

import ctypes
import logging
import os
import threading
from contextlib import suppress
from pathlib import Path

from .. import audit
from ..calls.watchers import Watchers
from ..config import Setup
from ..errors import NoAnswer
from ..failover.fence import Fence, Pens
from ..failover.guard import LOOK_S, Guard
from ..failover.guard_loops import GuardLoops
from ..failover.guard_notes import GuardNotes
from ..failover.store import open_store
from ..heartbeat import Heartbeat
from ..loops import Loop, catch_stop_signals
from ..notebook import Scratchpad
from ..paths import DOUBT_MARK, RUN_DIR
from ..policy.timing import QUICKEST
from ..processes import uptime_s
from ..scheduler import Worker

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
        fence=Fence(Scratchpad(RUN_DIR / "fence.json", Pens)),
        store=open_store(setup, QUICKEST.timeout_s(), connections=2),
        watcher=watchers,
        notebook=Scratchpad(RUN_DIR / "guard.json", GuardNotes),
        now=uptime_s,
        ask_after_s=LOOK_S if failover.enabled else _UNHURRIED_S,
    )

    def unstick() -> None:
        if not guard.standby.ask() and (jobs := worker.unstick(failover.stuck_after)):
            audit.record("unstuck", f"ended the Epilog of job {', '.join(jobs)}", logging.WARNING)
            watchers.report_unstuck(worker.identity()[0])

    Loop("look for stuck jobs", unstick, min(failover.stuck_after / 4, 150)).start()
    if failover.enabled:
        _keep_lease(guard, heartbeat, stop)
    else:
        _end_old_copies(guard, heartbeat, stop)


def _keep_lease(guard: Guard, heartbeat: Heartbeat, stop: threading.Event) -> None:
    marked: bool | None = None

    def show_state() -> None:
        nonlocal marked
        heartbeat.beat()
        if (in_doubt := guard.is_in_doubt()) != marked:
            DOUBT_MARK.touch() if in_doubt else DOUBT_MARK.unlink(missing_ok=True)
            marked = in_doubt

    loops = GuardLoops(guard, show_state).start()
    Loop("arm the watchdog", heartbeat.arm_watchdog, 60).start()
    stop.wait()
    heartbeat.disarm_watchdog()
    loops.renewing.stop()
    _leave(guard)
    loops.fencing.stop()
    DOUBT_MARK.unlink(missing_ok=True)


def _end_old_copies(guard: Guard, heartbeat: Heartbeat, stop: threading.Event) -> None:
    def enforce() -> None:
        heartbeat.beat()
        guard.enforce()
        if guard.has_chores():
            chores.wake()

    def learn() -> None:
        guard.tracker.learn()
        if guard.has_chores():
            fencing.wake()

    def keep_in_touch() -> None:
        guard.old_copies.keep_in_touch()
        if guard.standby.is_paused():
            guard.standby.ask()
        if guard.tracker.has_questions():
            learning.wake()

    guard.leave_without_etcd()
    DOUBT_MARK.unlink(missing_ok=True)
    fencing = Loop("freeze old copies", enforce, _UNHURRIED_S)
    chores = Loop("clean up", guard.do_chores, 1)
    learning = Loop("learn about new jobs", learn, _UNHURRIED_S)
    for loop in (fencing, chores, learning, Loop("reach the watcher", keep_in_touch, _UNHURRIED_S, retry_s=0.1)):
        loop.start()
    stop.wait()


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
