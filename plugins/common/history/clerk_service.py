"""Runs the clerk as a process."""

import os
import queue
import stat
import threading
import time
from contextlib import suppress

from .. import audit
from ..blame.warden_service import WardenService
from ..config import Setup
from ..errors import NoAnswer
from ..failover.loops import Loop, catch_stop_signals
from ..failover.notebook import Notebook
from ..failover.watchers import Watchers
from ..paths import STATE_DIR
from ..roles import controller_name
from ..scheduler import Gate, Jobs
from .chores import do_as
from .clerk import Clerk
from .outbox import Outbox, Unsent
from .records import Chore, Report

_BATCH_S = 0.5
_ASK_FOR_CHORES_S, _ASK_ON_CONTROLLER_S = 60, 2
_SWEEP_S = 30
_UNCLAIMED_S = 300
"""An Epilog can leave a folder for a job's next run."""
_ASK_SCHEDULER_S = 600


def run_clerk(setup: Setup, jobs: Jobs, gate: Gate | None) -> None:
    config, stop, watchers = setup.config, catch_stop_signals(), Watchers(setup)
    # Each access point keeps its own jobs' history. Slurm's controllers stand in for each other.
    names = config.controllers if config.scheduler == "condor" else config.controllers[:1]
    rest_s = _ASK_ON_CONTROLLER_S if controller_name(config) else _ASK_FOR_CHORES_S
    outboxes = {name: Outbox(watchers, name, Notebook(STATE_DIR / f"unsent-{name}.json", Unsent)) for name in names}

    def send(report: Report) -> None:
        outboxes.get(watchers.name_for(report.schedd), outboxes[names[0]]).add(report)

    def tick() -> None:
        clerk.notice_deaths()
        for outbox in outboxes.values():
            outbox.allow_more(1)

    warden = WardenService(config, gate, watchers).start() if gate else None
    clerk = Clerk(watchers, send, jobs.stand_ins(), warden)
    for outbox in outboxes.values():
        _start_sending(outbox, rest_s)
    Loop("watch runners", tick, 1).start()
    Loop("delete old scratch", _Sweeper(config.scratch_folder, config.jobs.retain_for, jobs).sweep, _SWEEP_S).start()
    threading.Thread(target=clerk.serve_forever, args=(3600,), daemon=True).start()
    audit.record("started", "taking jobs' reports")
    stop.wait()
    for outbox in outboxes.values():
        outbox.save()
    if warden:
        warden.stop()


def _start_sending(outbox: Outbox, rest_s: float) -> None:
    chores: queue.SimpleQueue[Chore] = queue.SimpleQueue()
    urgent = threading.Event()

    def send() -> float | None:
        urgent.clear()
        for chore in outbox.send():
            chores.put(chore)
        urgent.wait(_BATCH_S)
        return 0 if outbox else None

    def hear(is_urgent: bool) -> None:
        if is_urgent:
            urgent.set()
        if not sending.trouble.text:
            sending.wake()

    def do_chore() -> float:
        chore = chores.get()
        outbox.add_result(chore, do_as(chore.user, chore.path, chore.text))
        hear(False)
        return 0

    sending = Loop("send reports to the watcher", send, rest_s, retry_s=2)
    outbox.on_news = hear
    sending.start()
    Loop("tend users' files", do_chore, 1).start()


class _Sweeper:
    """Deletes the scratch that no Epilog did: too large or awkward for one, or left by a power loss or a cut."""

    def __init__(self, folder: str, retain_for_s: float, jobs: Jobs) -> None:
        self._folder, self._retain_for_s, self._jobs = folder, retain_for_s, jobs
        self._next_try_s: dict[str, float] = {}

    def sweep(self) -> None:
        entries = []
        with suppress(FileNotFoundError):
            if (status := os.lstat(self._folder)).st_uid == 0 and stat.S_ISDIR(status.st_mode):
                entries = list(os.scandir(self._folder))
        self._next_try_s = {entry.name: self._next_try_s.get(entry.name, 0) for entry in entries}
        for entry in entries:
            if time.monotonic() >= self._next_try_s[entry.name]:
                self._next_try_s[entry.name] = time.monotonic() + _ASK_SCHEDULER_S
                with suppress(OSError, NoAnswer):
                    self._consider(entry)

    def _consider(self, entry: os.DirEntry[str]) -> None:
        status, path = entry.stat(follow_symlinks=False), entry.path
        if entry.name.endswith(".run") and status.st_uid == 0:  # the Prolog's note on a folder
            if not os.path.lexists(path.removesuffix(".run")):
                os.unlink(path)
            return
        if not entry.name.startswith("trash."):
            kept = status.st_mode & stat.S_ISVTX or not entry.name.isdigit()
            # The watcher warns and deletes on time. This is for what it never heard of.
            age_s = 2 * self._retain_for_s if kept and os.listdir(path) else _UNCLAIMED_S
            if time.time() < status.st_ctime + age_s:
                self._next_try_s[entry.name] = 0
                return
            if entry.name.isdigit() and self._jobs.runs_here(entry.name):
                return
            if os.lstat(path).st_ctime_ns != status.st_ctime_ns:
                return  # a Prolog has made it anew
            os.rename(path, path := f"{self._folder}/trash.{entry.name}.{time.time_ns()}")
        do_as(status.st_uid, path)
        os.rmdir(path)
