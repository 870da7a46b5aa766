"""Runs the warden inside a worker's clerk, which hears from the runners."""

import math
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from ..calls.hearings import Opinion, Order
from ..calls.reports import Report
from ..calls.watchers import Watchers
from ..config import Config
from ..errors import MulliganError, NoAnswer
from ..loops import Loop
from ..notebook import Notebook
from ..paths import STATE_DIR
from ..policy.blame import Strike
from ..processes import Process, read_process
from ..scheduler import End, Gate
from .ledger import Ledger
from .petitions import Petitions
from .probes import is_roots, probe_host
from .warden import LASTING_HERE_S, TURN_S, Warden

_READ_S = 1
_STARTS_KEPT = 100


class _Start(Struct):
    job: tuple[str, str] | None
    """With its schedd. None once it has succeeded."""
    heard: bool = False
    unproven_since_s: float = math.inf


class WardenService:
    def __init__(self, config: Config, gate: Gate, watchers: Watchers) -> None:
        self._config, self._gate, self._bench = config, gate, Petitions(watchers, socket.gethostname())
        self._notebook = Notebook(STATE_DIR / "failures.json", Ledger)
        self._ledger = self._notebook.load(or_afresh=True)
        self._warden = Warden(config.hosts, gate, self._bench, self._probe, self._ledger, briefly=_briefly)
        self._lock = threading.Lock()
        self._starts: dict[Process, _Start] = {}
        """By the daemon that started it."""
        self._prune_at = _STARTS_KEPT
        self._done: Order | None = None

    def start(self) -> "WardenService":
        """The ledger is saved apart, so that a dying disk delays no job."""
        warden = self._warden
        saving = Loop("save the count of failures", self._save, 3600)
        judging = Loop("judge this host", self._judge, 3600, retry_s=2)
        probing = Loop("probe this host", warden.probe, 5)

        def on_change() -> None:
            for loop in (saving, judging, probing):
                loop.wake()

        warden.on_change = on_change
        for loop in (saving, judging, probing, Loop("read how jobs ended", self._look_at_jobs, _READ_S)):
            loop.start()
        if not self._gate.reaches_any_host:
            Loop("fetch admins' orders", self._fetch_orders, 3600, retry_s=5).start()
        return self

    def stop(self) -> None:
        with suppress(MulliganError, OSError):
            self._warden.lift_suspicion()
        self._save()

    def vouches_for(self, pid: int, job: str, schedd: str, run: int) -> bool:
        return self._start_of(pid, job, schedd, run) is not None

    def note(self, pid: int, report: Report) -> Report:
        """Returns it as vouched for, or not."""
        start, now_s = self._start_of(pid, report.job, report.schedd, report.run), time.time()
        report = replace(report, vouched=start is not None)
        began_s = min(report.began, now_s)  # a time ahead would hide the failures to come
        if start and report.ended is None and not start.heard and report.attempt:
            start.unproven_since_s = began_s
        elif start and report.ended is not None:
            start.unproven_since_s = math.inf
        if start:
            start.heard = True
        if start and report.succeeded:
            start.job = None
            self._warden.note_success(began_s, now_s)
        return report

    def _start_of(self, pid: int, job: str, schedd: str, run: int) -> _Start | None:
        """Only the process that the scheduler started is believed, for one job and one success, as its exit is."""
        process = read_process(pid)
        parent = read_process(process.parent) if process else None
        with self._lock:
            if not (parent and self._gate.is_supervisor(parent, job, run)):
                return None
            start = self._starts.setdefault(parent, _Start((job, schedd)))
            return start if start.job == (job, schedd) else None

    def _look_at_jobs(self) -> None:
        now_s = time.time()
        with self._lock:
            if len(self._starts) > self._prune_at:
                self._starts = {daemon: start for daemon, start in self._starts.items() if _is_alive(daemon)}
                self._prune_at = 2 * len(self._starts) + _STARTS_KEPT
            lasting = [item for item in self._starts.items() if now_s > item[1].unproven_since_s + LASTING_HERE_S]
        for daemon, start in lasting:
            began_s, start.unproven_since_s = start.unproven_since_s, math.inf
            if _is_alive(daemon) and began_s < now_s:
                self._warden.note_lasting(began_s)
        self._read_ends()

    def _read_ends(self) -> None:
        """Of the jobs that have no runner, or that never got as far as it."""
        for end in self._gate.ends(successes=bool(self._ledger.streak.strikes or self._ledger.relapses)):
            if not end.strike.code:
                self._warden.note_success(end.strike.began_s, end.strike.ended_s)
                continue
            with suppress(NoAnswer):
                self._warden.hear(end, may_rerun=end.unlaunched)

    def hear(self, strike: Strike, workdir: str, may_rerun: bool) -> Opinion:
        return self._warden.hear(End(strike, workdir), may_rerun)

    def _judge(self) -> float | None:
        self._warden.step()
        return self._warden.rest_s()

    def _save(self) -> None:
        self._notebook.try_to_save(self._ledger)

    def _probe(self, workdirs: Iterable[str]) -> str:
        scratch = self._gate.scratch_folders() or filter(is_roots, [self._config.scratch_folder])
        return probe_host(self._config.hosts, scratch, workdirs)

    def _fetch_orders(self) -> float:
        orders, self._done = self._bench.orders(self._gate.host, self._done), None
        if not (order := orders.order):
            return orders.call_again_s
        try:
            self._done = replace(order, result=self._warden.obey(order.reason))
        except (MulliganError, OSError) as error:
            self._done = replace(order, result=str(error), failed=True)
        return 0


def _briefly(work: Callable[[], None]) -> None:
    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(TURN_S)


def _is_alive(process: Process) -> bool:
    return read_process(process.pid) == process
