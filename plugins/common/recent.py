"""A scheduler's setting that is needed often and changes rarely."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    def __init__(self, fetch: Callable[[], Value], kept_s: float, now: Callable[[], float] = time.monotonic) -> None:
        self._fetch, self._kept_s, self._now = fetch, kept_s, now
        self._last: tuple[Value, float] | None = None

    def get(self) -> Value:
        """A failed fetch raises, and is tried again at the next call."""
        if not self._last or self._now() - self._last[1] > self._kept_s:
            self._last = (self._fetch(), self._now())
        return self._last[0]
