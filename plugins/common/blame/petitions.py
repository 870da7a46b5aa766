"""A warden's calls to the watchers. Each access point knows its own jobs, and the first one counts the hosts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from ..calls.endpoint import Request
from ..calls.hearings import Conviction, Hearing, Opinion, Order, Orders, Step
from ..calls.reports import Chore
from ..calls.watchers import Watchers
from ..history.chores import do_as
from ..policy.blame import Evidence, Strike

Reply = TypeVar("Reply")


class Petitions:
    def __init__(self, watchers: Watchers, host: str) -> None:
        self._watchers, self._first, self._host = watchers, next(iter(watchers.by_name)), host

    def hear(self, hearing: Hearing) -> Opinion:
        return self._call(hearing.strike.schedd, "/hear", Request(self._host, hearing=hearing), Opinion)

    def evidence(self, strikes: Sequence[Strike]) -> list[Evidence]:
        known: dict[Strike, Evidence] = {}
        for name, ours in self._by_watcher(strikes).items():
            known |= zip(ours, self._call(name, "/evidence", Request(strikes=ours), list[Evidence]), strict=True)
        return [known[strike] for strike in strikes]

    def ask_leave(self, worker: str, step: Step) -> bool:
        return self._call(self._first, "/leave", Request(worker, step=step), bool)

    def ask_for_probation(self) -> None:
        """Raises NoAnswer unless it is granted."""
        self._call(self._first, "/probation", Request(), type(None))

    def tell(self, conviction: Conviction) -> None:
        for name, eaten in self._by_watcher(conviction.eaten).items():
            request = Request(self._host, conviction=replace(conviction, eaten=tuple(eaten)))
            for chore in self._call(name, "/eaten", request, list[Chore]):
                do_as(chore.user, chore.path, chore.text, limit_s=2)
        self._call(self._first, "/conviction", Request(conviction=conviction), type(None))

    def orders(self, worker: str, done: Order | None) -> Orders:
        return self._call(self._first, "/orders", Request(worker, order=done), Orders)

    def _by_watcher(self, strikes: Sequence[Strike]) -> dict[str, list[Strike]]:
        groups = defaultdict(list)
        for strike in strikes:
            groups[strike.schedd].append(strike)
        return groups

    def _call(self, schedd: str, path: str, request: Request, kind: type[Reply]) -> Reply:
        return self._watchers.ask(schedd, lambda watcher: watcher.call(path, request, kind, timeout_s=6))
