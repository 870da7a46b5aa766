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
from ..paths import RUN_DIR
from ..policy.timing import RENEW_S
from ..scheduler import Worker
from .endpoint import WatcherClient
from .fence import Fence, Pens
from .guard import Guard, GuardNotes
from .loops import Loop, catch_stop_signals
from .notebook import Notebook
from .processes import uptime_s
from .store import open_store

_ETCD_TIMEOUT_S = 0.6
_MCL_CURRENT, _MCL_FUTURE, _MCL_ONFAULT = 1, 2, 4
_CAP_IPC_LOCK = 14


def run_guard(setup: Setup, worker: Worker) -> None:
    stop = catch_stop_signals()
    _resist_memory_pressure()
    guard = Guard(
        limits=setup.config.failover.limits,
        observe=setup.config.observe,
        boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        worker=worker,
        fence=Fence(Notebook(RUN_DIR / "fence.json", Pens)),
        store=open_store(setup, _ETCD_TIMEOUT_S, connections=2),
        watcher=WatcherClient(setup),
        notebook=Notebook(RUN_DIR / "guard.json", GuardNotes),
        now=uptime_s,
    )

    def enforce() -> float:
        next_s = guard.enforce()
        if guard.has_chores():
            chores.wake()
        return next_s

    def renew() -> None:
        try:
            guard.renew()
        finally:
            fencing.wake()

    def do_chores() -> None:
        guard.clean_up()
        guard.introduce()

    chores = Loop("clean up and arm", do_chores, 1)
    # Each renewal wakes it, so its own period matters only while they hang.
    fencing = Loop("freeze or thaw", enforce, RENEW_S + 0.05, urgent=True)
    renewing = Loop("renew the lease", renew, RENEW_S, retry_s=0.1, urgent=True)
    calling = Loop("reach the watcher", guard.call_watcher, RENEW_S, urgent=True)
    for loop in (fencing, renewing, calling, chores, Loop("learn about new jobs", guard.learn, RENEW_S)):
        loop.start()
    stop.wait()
    renewing.stop()
    _leave(guard)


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
