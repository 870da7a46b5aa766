"""Keeps the hosts that are out within `hosts.max_disabled`."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping

from ..calls.hearings import Step
from ..policy.blame import DISABLED, SUSPECT, most_disabled

_SHOWN_BY_S = 30
"""By then the scheduler shows what a warden has done."""
_LISTED_A_SECOND, _LONGEST_KEPT_S = 500, 10


class Cap:
    """The count is the scheduler's own, so that it outlasts this process, and follows an admin's commands."""

    def __init__(self, max_disabled: str, reasons: Callable[[], Mapping[str, str]], now: Callable[[], float]) -> None:
        self._max_disabled, self._reasons, self._now = max_disabled, reasons, now
        self._lock = threading.Lock()
        self._granted: dict[str, tuple[Step, float]] = {}
        self._steps: dict[str, Step] = {}
        self._counts: Counter[Step] = Counter()
        self._most, self._stale_s = 0, -math.inf

    def grant(self, host: str, step: Step) -> bool:
        """A suspect needs room among the suspects and the disabled, and a convict only among the disabled."""
        with self._lock:
            if step != "serve" and self._now() > self._stale_s:
                self._recount()
            old, rivals = self._steps.get(host, "serve"), {"disable", step}
            others = sum(count for kind, count in self._counts.items() if kind in rivals) - (old in rivals)
            if step != "serve" and others >= self._most:
                return False
            self._counts[old] -= 1
            self._counts[step] += 1
            self._steps[host], self._granted[host] = step, (step, self._now() + _SHOWN_BY_S)
        return True

    def _recount(self) -> None:
        asked_s, reasons = self._now(), self._reasons()
        self._granted = {host: grant for host, grant in self._granted.items() if asked_s < grant[1]}
        self._steps = {host: _step_of(reason) for host, reason in reasons.items()}
        self._steps |= {host: step for host, (step, _) in self._granted.items()}
        self._counts, self._most = Counter(self._steps.values()), most_disabled(self._max_disabled, len(reasons))
        self._stale_s = self._now() + min(max(1, len(reasons) / _LISTED_A_SECOND), _LONGEST_KEPT_S)


def _step_of(reason: str) -> Step:
    return "suspect" if reason.startswith(SUSPECT) else "disable" if reason.startswith(DISABLED) else "serve"
