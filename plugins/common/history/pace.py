"""How often clerks call the watcher. The more of them there are, the less often each does."""

import threading
from collections import OrderedDict

from ..calls.reports import Receipt

BATCH_S = 0.5
_BUSY_CALLS_A_SECOND, _IDLE_CALLS_A_SECOND, _RETRIES_A_SECOND = 100, 20, 100
_IDLE_S = _BUSY_S = 60


def routine_wait_s(receipt: Receipt) -> float:
    return max(BATCH_S, receipt.busy_clerks / _BUSY_CALLS_A_SECOND)


def idle_wait_s(receipt: Receipt) -> float:
    """A clerk with nothing to send calls only to fetch chores."""
    return max(_IDLE_S, receipt.clerks / _IDLE_CALLS_A_SECOND)


def retry_spread_s(receipt: Receipt) -> float:
    """After an outage, all would otherwise call at once."""
    return receipt.clerks / _RETRIES_A_SECOND


class Census:
    """The watcher's count of clerks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: set[str] = set()
        self._busy_at_s: OrderedDict[str, float] = OrderedDict()

    def count(self, host: str, busy: bool, now_s: float) -> tuple[int, int]:
        """Notes a call, and returns how many clerks there are, and how many are busy."""
        with self._lock:
            self._all.add(host)
            if busy:
                self._busy_at_s[host] = now_s
                self._busy_at_s.move_to_end(host)
            # A busy clerk must still count while it waits for its turn.
            since_s = now_s - _BUSY_S - len(self._busy_at_s) / _BUSY_CALLS_A_SECOND
            while self._busy_at_s and next(iter(self._busy_at_s.values())) < since_s:
                self._busy_at_s.popitem(last=False)
            return len(self._all), len(self._busy_at_s)
