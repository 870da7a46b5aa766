"""Works a worker's gate for its warden, and keeps the ledger true to the gate. It touches no one else's drain."""

import math
from collections.abc import Callable

from ..policy.blame import BY_HAND, DISABLED, SUSPECT
from ..scheduler import Gate
from .ledger import Ledger

_FOLLOW_S, _LONGEST_FOLLOW_S = 5, 60


class Gatekeeper:
    def __init__(
        self,
        gate: Gate,
        ledger: Ledger,
        now: Callable[[], float],
        on_change: Callable[[], None],
        on_release: Callable[[], None],
    ) -> None:
        """`on_release` is for when someone else has put the host back in service."""
        self._gate, self._ledger, self._now = gate, ledger, now
        self._on_change, self._on_release = on_change, on_release
        self.unsure, self.follow_at_s = True, -math.inf

    def close(self, reason: str, over: tuple[str, ...] = ()) -> bool:
        """`over` are the reasons of ours that it may replace."""
        old = self._gate.reason()
        if (old and not old.startswith(over)) or (not old and self._ledger.theirs):
            self.follow()
            return False
        self.unsure = True  # a call that times out may still take effect
        self._gate.close(reason)
        self._ledger.closed, self._ledger.closed_s, self.unsure = reason, self._now(), False
        self._on_change()
        return True

    def open(self) -> bool:
        if not self._gate.reason().startswith((SUSPECT, DISABLED)):
            self.follow()
            return False
        self._gate.open()
        self._ledger.closed, self._ledger.closed_s = "", self._now()
        self._on_change()
        return True

    def follow(self) -> None:
        """An admin can enable or disable a host, or take over its drain, with the scheduler's own commands too."""
        reason, ledger = self._gate.reason(), self._ledger
        self.unsure = False
        if not reason and (ledger.closed or ledger.theirs):
            self._on_release()
        ours = reason if reason.startswith((SUSPECT, DISABLED, BY_HAND)) else ""
        theirs = bool(reason and not ours and ledger.streak.strikes)
        if (ours, theirs) != (ledger.closed, ledger.theirs):
            ledger.closed_s = ledger.closed_s if ledger.closed else self._now()
            ledger.closed, ledger.theirs = ours, theirs
            self._on_change()
        self.follow_at_s = self._now() + ledger.patience_s(self._now(), _FOLLOW_S, _LONGEST_FOLLOW_S)
