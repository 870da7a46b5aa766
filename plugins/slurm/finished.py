"""The finished jobs that slurmctld still remembers. It needs no accounting."""

import re
import time
from collections.abc import Callable
from contextlib import suppress

from ..common.blame.onlooker import LATE_S, Finished
from ..common.door import Door
from ..common.errors import NoAnswer
from .outcome import FIELDS, strike_of
from .squeue import list_jobs


class FinishedJobs:
    """slurmctld sends the whole queue for any listing, so none is made while its count of ended jobs stands still."""

    def __init__(self, door: Door, now: Callable[[], float] = time.monotonic) -> None:
        self._door, self._now = door, now
        self._counts: list[str] = []
        self._changed_s = now()
        self._ends: list[Finished] = []

    def since(self, since_s: float) -> list[Finished]:
        counts = []
        with suppress(NoAnswer):
            counts = re.findall(r"^(?:Jobs (?:completed|failed)|Data since)\b.*", self._door.read(["sdiag"]), re.M)
        if not counts or counts != self._counts:
            self._counts, self._changed_s = counts, self._now()
        # A job is counted before its Epilog, and listed only after it.
        if self._now() <= self._changed_s + LATE_S:
            rows = list_jobs(self._door, FIELDS, "--states=COMPLETED,FAILED")
            self._ends = [Finished(row["NodeList"], strike) for row in rows if (strike := strike_of(row))]
        return [end for end in self._ends if end.strike.ended_s >= since_s]
