"""The watcher's endpoint, as guards, clerks and `doctor` call it. endpoint_server.py answers."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from ..config import Setup
from ..errors import NoAnswer
from ..https import Server
from ..keys import Keys
from ..policy.blame import Strike
from ..policy.records import Duplicate, Run, Verdict
from ..policy.timing import PATIENCE_S
from .hearings import Conviction, Hearing, Order, Step
from .reports import Outcome, Receipt, Report
from .switch import Switch

Reply = TypeVar("Reply")


class Request(Struct):
    host: str = ""
    port: int = 0
    jobs: Sequence[str] = ()
    owner: str = ""
    reports: Sequence[Report] = ()
    results: dict[str, Outcome] = {}
    duplicate: Duplicate | None = None
    hearing: Hearing | None = None
    strikes: Sequence[Strike] = ()
    step: Step = "serve"
    conviction: Conviction | None = None
    order: Order | None = None
    switch: Switch | None = None


class Health(Struct, frozen=True):
    observe: bool
    etcd_trouble: str
    scheduler_trouble: str
    paused: str = ""
    """Who paused mulligan, when and why."""


class WatcherClient:
    def __init__(self, setup: Setup, name: str) -> None:
        url = f"https://{name}:{setup.config.failover.ports.watcher}"
        self._server = Server(url, Keys.of(setup).client_context(), timeout_s=3, connections=2)

    def acknowledge(self, host: str, timeout_s: float) -> tuple[Verdict, ...]:
        """Restarts the watcher's wait for this host, and returns the verdicts on it."""
        return self.call("/acknowledge", Request(host), tuple[Verdict, ...], timeout_s, PATIENCE_S)

    def release(self, host: str, pause: Switch) -> tuple[Verdict, ...]:
        """Like `acknowledge`, and the watcher stops relying on terms from before this pause."""
        return self.call("/release", Request(host, switch=pause), tuple[Verdict, ...], timeout_s=0.7)

    def switch(self, offered: Switch | None = None, patience_s: float = 0) -> Switch:
        return self.call("/switch", Request(switch=offered), Switch, 3 if offered else 1, patience_s)

    def introduce(self, port: int) -> str:
        """The address at which the watcher's probe of this port was answered."""
        return self.call("/introduce", Request(port=port), str, patience_s=PATIENCE_S)

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        return self.call("/describe", Request(host, jobs=jobs), list[Run])

    def health(self, timeout_s: float | None = None) -> Health:
        return self.call("/health", Request(), Health, timeout_s)

    def report_duplicate(self, duplicate: Duplicate) -> None:
        self.call("/duplicate", Request(duplicate=duplicate), type(None))

    def report_unstuck(self, host: str) -> None:
        self.call("/unstuck", Request(host), type(None))

    def declare_lost(self, host: str) -> str:
        return self.call("/lost", Request(host), str, timeout_s=20)

    def report(self, host: str, reports: Sequence[Report], results: dict[str, Outcome]) -> Receipt:
        """`results` says by key how earlier chores went."""
        return self.call("/report", Request(host, reports=reports, results=results), Receipt)

    def relay(self, path: str, job: str, owner: str, schedd: str = "") -> bytes:
        """An owner's question, and the answer as it came."""
        return self._server.post(path, Request(schedd, jobs=[job], owner=owner), timeout_s=5)

    def call(
        self, path: str, request: Request, kind: type[Reply], timeout_s: float | None = None, patience_s: float = 0
    ) -> Reply:
        try:
            return msgspec.json.decode(self._server.post(path, request, timeout_s, patience_s), type=kind)
        except msgspec.DecodeError as error:
            raise NoAnswer(f"the watcher's answer makes no sense: {error}") from None
