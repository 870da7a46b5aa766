"""Runs the clerk as a process."""

import math
import queue
import threading

from .. import audit
from ..blame.warden_service import WardenService
from ..calls.reports import Chore, Report
from ..calls.watchers import Watchers
from ..config import Setup
from ..history.chores import do_as
from ..history.outbox import Outbox, Unsent
from ..history.sweeper import Sweeper
from ..loops import Loop, catch_stop_signals
from ..notebook import Notebook
from ..paths import STATE_DIR
from ..roles import controller_name
from ..scheduler import Gate, Jobs
from .clerk import Clerk

_ASK_ON_CONTROLLER_S = 2
_SWEEP_S = 30


def run_clerk(setup: Setup, jobs: Jobs, gate: Gate | None) -> None:
    config, stop, watchers = setup.config, catch_stop_signals(), Watchers(setup)
    # Each access point keeps its own jobs' history. Slurm's controllers stand in for each other.
    names = config.controllers if config.scheduler == "condor" else config.controllers[:1]
    idle_s = _ASK_ON_CONTROLLER_S if controller_name(config) else math.inf
    outboxes = {
        name: Outbox(watchers, name, Notebook(STATE_DIR / f"unsent-{name}.json", Unsent), idle_s) for name in names
    }

    def send(report: Report) -> None:
        outboxes.get(watchers.name_for(report.schedd), outboxes[names[0]]).add(report)

    def tick() -> None:
        clerk.notice_deaths()
        for outbox in outboxes.values():
            outbox.allow_more(1)

    warden = WardenService(config, gate, watchers).start() if gate else None
    clerk = Clerk(watchers, send, jobs.stand_ins(), warden)
    for outbox in outboxes.values():
        _start_sending(outbox)
    Loop("watch runners", tick, 1).start()
    sweeper = Sweeper(config.scratch_folder, config.jobs.retain_for, jobs, lambda: watchers.switch().paused)
    Loop("delete old scratch", sweeper.sweep, _SWEEP_S).start()
    threading.Thread(target=clerk.serve_forever, args=(3600,), daemon=True).start()
    audit.record("started", "taking jobs' reports")
    stop.wait()
    for outbox in outboxes.values():
        outbox.save()
    if warden:
        warden.stop()


def _start_sending(outbox: Outbox) -> None:
    chores: queue.SimpleQueue[Chore] = queue.SimpleQueue()

    def send() -> float:
        for chore in outbox.send() if outbox.due_in_s() <= 0 else ():
            chores.put(chore)
        return outbox.due_in_s()

    def do_chore() -> float:
        chore = chores.get()
        outbox.add_result(chore, do_as(chore.user, chore.path, chore.text))
        return 0

    sending = Loop("send reports to the watcher", send, 3600, retry_s=1)
    outbox.on_sooner = sending.wake
    sending.start()
    Loop("tend users' files", do_chore, 1).start()
