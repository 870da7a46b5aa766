"""Slows the guards down as the cluster grows, so that their load on etcd does not."""

import math
from collections import deque
from collections.abc import Callable

from .. import audit
from ..policy.records import Pace
from ..policy.timing import pace_for
from .roster import Roster
from .store import Store

PACE_S = 0.5
_READ_S = 5
_WINDOW_S, _AHEAD_S, _CALM_S = 5, 15, 20
_SURGE = 20
"""So many new guards within the window are taken to go on coming."""


class Pacer:
    """It looks ahead, because an etcd that is swamped has no time to store a new pace, or to hand it out."""

    def __init__(self, roster: Roster, store: Store, max_renewals: int, now: Callable[[], float]) -> None:
        """Give it a store with a long deadline."""
        self._roster, self._store, self._max_renewals, self._now = roster, store, max_renewals, now
        self._counts: deque[tuple[float, int]] = deque()
        self._current, self._read_s = Pace(), -math.inf
        self._settled: Pace | None = None
        """What the pace would be without a surge."""
        self._expected, self._surge_s = 0, -math.inf

    def step(self) -> None:
        if self._now() > self._read_s + _READ_S and not self._expected:
            self._current, self._read_s = self._store.read_orders().pace, self._now()
        current, newcomers = self._current, self._roster.count_newcomers()
        guards = self._roster.count_guards() + newcomers
        # A watcher that has not read etcd yet knows only those that have called it.
        if guards > newcomers:
            self._look_ahead(guards)
            self._settled = pace_for(guards, self._max_renewals, self._settled or current)
        needed = pace_for(max(guards, self._expected), self._max_renewals)
        pace = Pace(max(needed.renew_s, (self._settled or current).renew_s))
        if pace != current:
            self._read_s = -math.inf  # a write that fails may still land
            self._store.set_pace(pace)
            self._current = pace
            why = ", while more are joining" if self._settled and pace != self._settled else ""
            text = f"{guards} guards renew every {pace.renew_s:g} s, and wait {pace.lease_s} s or more{why}"
            audit.record("pace", text)

    def _look_ahead(self, guards: int) -> None:
        now_s, counts = self._now(), self._counts
        counts.append((now_s, guards))
        while len(counts) > 2 and counts[0][0] < now_s - _WINDOW_S:
            counts.popleft()
        then_s, before = counts[0]
        if guards - before >= _SURGE:
            expected = guards + round((guards - before) * _AHEAD_S / max(now_s - then_s, 1))
            self._expected, self._surge_s = max(self._expected, expected), now_s
        elif now_s > self._surge_s + _CALM_S:
            self._expected = 0
