"""Runs the warden inside a worker's clerk, which hears from the runners."""

import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ..config import Config
from ..errors import MulliganError
from ..failover.loops import Loop
from ..failover.notebook import Notebook
from ..failover.processes import read_process
from ..failover.watchers import Watchers
from ..history.records import Report
from ..paths import STATE_DIR
from ..policy.blame import Strike
from ..scheduler import End, Gate
from .petitions import Petitions
from .probes import probe_host
from .records import Opinion, Order
from .warden import Ledger, Warden

_READ_S = 1
_RUNS_KEPT = 4000


class WardenService:
    def __init__(self, config: Config, gate: Gate, watchers: Watchers) -> None:
        self._config, self._gate, self._bench = config, gate, Petitions(watchers, socket.gethostname())
        self._notebook = Notebook(STATE_DIR / "failures.json", Ledger)
        self._warden = Warden(config.hosts, gate, self._bench, self._probe, self._notebook.load(or_afresh=True))
        self._lock = threading.Lock()
        self._speaks_for: dict[tuple[int, float], str] = {}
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
        for loop in (saving, judging, probing, Loop("read how jobs ended", warden.read_ends, _READ_S)):
            loop.start()
        if not self._gate.reaches_any_host:
            Loop("fetch admins' orders", self._fetch_orders, 3600, retry_s=5).start()
        return self

    def stop(self) -> None:
        with suppress(MulliganError, OSError):
            self._warden.lift_suspicion()
        self._save()

    def vouches_for(self, pid: int, job: str, run: int) -> bool:
        """Only the process that the scheduler started is believed, and for one job: it can do what an exit could."""
        process = read_process(pid)
        parent = read_process(process.parent) if process else None
        with self._lock:
            if not (parent and self._gate.is_supervisor(parent, job, run)):
                return False
            if len(self._speaks_for) > _RUNS_KEPT:
                self._speaks_for = {key: job for key, job in self._speaks_for.items() if read_process(key[0])}
            return self._speaks_for.setdefault((parent.pid, parent.began_s), job) == job

    def note(self, report: Report) -> None:
        if report.vouched and report.ended and report.code == 0 and report.next == "end":
            now_s = time.time()  # a time ahead would hide the failures to come
            self._warden.note_success(min(report.began, now_s), now_s)

    def hear(self, strike: Strike, workdir: str, may_rerun: bool) -> Opinion:
        return self._warden.hear(End(strike, workdir), may_rerun)

    def _judge(self) -> float | None:
        self._warden.step()
        return self._warden.rest_s()

    def _save(self) -> None:
        self._notebook.try_to_save(self._warden.ledger)

    def _probe(self, workdirs: Iterable[str]) -> str:
        return probe_host(self._config.hosts, self._gate.scratch_folders() or [self._config.scratch_folder], workdirs)

    def _fetch_orders(self) -> float:
        orders, self._done = self._bench.orders(self._gate.host, self._done), None
        if not (order := orders.order):
            return orders.call_again_s
        try:
            self._done = replace(order, result=self._warden.obey(order.reason))
        except (MulliganError, OSError) as error:
            self._done = replace(order, result=str(error), failed=True)
        return 0
