"""A worker's count of failures, and the probes that it calls for. Jobs' own threads add to it, and wait for nothing."""

import threading
from collections.abc import Callable

from ..config import Hosts
from ..policy.blame import DISABLED, Streak
from ..scheduler import End
from .examination import Examination
from .ledger import Ledger


class Tally:
    def __init__(
        self, settings: Hosts, ledger: Ledger, exam: Examination, now: Callable[[], float], on_clear: Callable[[], None]
    ) -> None:
        """`on_clear` is for when the count is back at nothing."""
        self._settings, self._ledger, self._exam, self._now, self._on_clear = settings, ledger, exam, now, on_clear
        self._lock = threading.Lock()

    @property
    def limit(self) -> int:
        return 1 if self._ledger.relapses else self._settings.max_consecutive_failures

    @property
    def is_probe_due(self) -> bool:
        wanted = self._settings.rule == "evidence" and len(self._ledger.streak.strikes) >= self.limit
        return wanted and self._exam.is_due and not self._ledger.is_disabled

    @property
    def is_probation_due(self) -> bool:
        if not (self._settings.probation and self._ledger.closed.startswith(DISABLED)):
            return False
        rest_s = self._settings.probation * 2 ** min(self._ledger.relapses, 10)
        return bool(self._now() > max(self._ledger.closed_s, self._exam.began_s) + rest_s)

    def add_failure(self, end: End) -> int:
        """Returns the length of the streak."""
        with self._lock:
            self._ledger.streak = streak = self._ledger.streak.after_failure(end.strike)
            self._exam.note_failure(end.workdir)
        return len(streak.strikes)

    def add_success(self, began_s: float, ended_s: float) -> bool:
        """Whether there was anything for it to clear."""
        with self._lock:
            ledger, before = self._ledger, self._ledger.streak
            ledger.streak = before.after_good_run(began_s, ended_s, self._settings.rule == "plain")
            if not before.strikes and not ledger.relapses:
                return False
            if not ledger.streak.strikes and not ledger.is_disabled:
                self._clear(relapses=0)
        return True

    def add_lasting(self, began_s: float) -> bool:
        """Likewise, for a job that still runs."""
        if self._settings.rule == "plain" or not self._ledger.streak.strikes:
            return False
        with self._lock:
            self._ledger.streak = self._ledger.streak.after_good_start(began_s, self._now() - began_s)
        return True

    def start_afresh(self, relapses: int) -> None:
        with self._lock:
            self._ledger.streak = Streak(cleared_s=self._now())
            self._clear(relapses)

    def _clear(self, relapses: int) -> None:
        self._ledger.relapses = relapses
        self._exam.forget()
        self._on_clear()
