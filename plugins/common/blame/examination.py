"""When a host probes itself, and what it last found."""

import math
from collections import deque
from collections.abc import Callable, Iterable

_AGAIN_S = 60
_QUICK_S = 0.5
"""Most probes are over sooner than the scheduler could be told to wait for them."""


class Examination:
    def __init__(self, probe: Callable[[Iterable[str]], str], folders: int, now: Callable[[], float]) -> None:
        """`probe` takes the working directories of the last failed jobs, this many at most."""
        self._probe, self._now = probe, now
        self._workdirs: deque[str] = deque(maxlen=folders)
        self._found: str | None = None
        self.began_s, self.running = -math.inf, False

    @property
    def found(self) -> str | None:
        """What is wrong. None while that is worth waiting for."""
        slow = self._found is None and self.running and self._now() > self.began_s + _QUICK_S
        return None if slow else self._found or ""

    @property
    def is_due(self) -> bool:
        return self._found is None or (bool(self._found) and self._now() > self.began_s + _AGAIN_S)

    def note_failure(self, workdir: str) -> None:
        self._workdirs.append(workdir)
        if not self._found and self._now() > self.began_s + _AGAIN_S:
            self._found = None

    def run(self) -> None:
        self.began_s, self.running = self._now(), True
        try:
            self._found = self._probe(list(self._workdirs))
        finally:
            self.running = False

    def forget(self) -> None:
        self._found, self.began_s = None, -math.inf
