"""The desk under `mulligan pause`. It goes on taking reports, and serving owners' own policies."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from ..config import Config
from ..errors import NoAnswer
from ..failover.endpoint import Request
from ..failover.endpoint_server import Route
from ..scheduler import Jobs
from .desk import Desk
from .keeper import Keeper
from .records import Chore, Errand
from .store import History


class PausingDesk(Desk):
    def __init__(self, config: Config, jobs: Jobs, is_paused: Callable[[], bool]) -> None:
        super().__init__(config, jobs)
        self._is_paused = is_paused
        self._keeper = PausingKeeper(self._history, jobs, config.jobs.retain_for, is_paused)

    def start(self) -> dict[str, Route]:
        return hold_back_blame(super().start(), self._is_paused)

    def _plan(self, errand: Errand) -> None:
        """Putting back a job that the scheduler has ended is a repair."""
        super()._plan(replace(errand, overtaken=False) if self._is_paused() else errand)


class PausingKeeper(Keeper):
    def __init__(self, history: History, jobs: Jobs, retain_for_s: float, is_paused: Callable[[], bool]) -> None:
        super().__init__(history, jobs, retain_for_s)
        self._is_paused = is_paused

    def sweep(self) -> None:
        if not self._is_paused():
            super().sweep()

    def chores_for(self, host: str, results: Mapping[str, bool]) -> list[Chore]:
        chores = super().chores_for(host, results)
        if not self._is_paused():
            return chores
        with self._lock:
            for chore in chores:
                self._handed_out_s.pop(chore.key, None)
        return []


def hold_back_blame(routes: dict[str, Route], is_paused: Callable[[], bool]) -> dict[str, Route]:
    """Failures are still counted, so a bad host is out soon after the pause."""

    def hear(request: Request, address: str) -> object:
        if is_paused() and request.hearing:
            request = replace(request, hearing=replace(request.hearing, may_rerun=False))
        return routes["/hear"](request, address)

    def give_leave(request: Request, address: str) -> object:
        if is_paused() and request.step != "serve":
            raise NoAnswer("mulligan is paused")  # a plain no would mean that too many hosts are out
        return routes["/leave"](request, address)

    return routes | {"/hear": hear, "/leave": give_leave}
