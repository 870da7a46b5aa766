"""Warns a running job's owner, once, when its scratch nears the size past which it cannot be saved."""

import time
from collections.abc import Callable
from contextlib import suppress

from ..policy.attempts import WARN_AT_SHARE
from ..sizes import show_size
from . import trees
from .seat import Seat, say

_CHECK_S, _ASK_AGAIN_S = 60, 600
_COST = 0.001
"""The share of a core that measuring the scratch may take."""


class SizeWarning:
    def __init__(self, seat: Seat, keeps_files: Callable[[], bool]) -> None:
        """`keeps_files` asks the scheduler, since `mulligan set` may have changed the policy."""
        self._seat, self._keeps_files = seat, keeps_files
        self.due_s: float | None = 0

    def check(self, now_s: float) -> None:
        if self.due_s is None or now_s < self.due_s:
            return
        began_s, size, most = time.process_time(), 0, self._seat.site["retain_size"]
        with suppress(OSError):
            size = trees.size_of(self._seat.scratch)
        rest_s = max(_CHECK_S, (time.process_time() - began_s) / _COST)
        if size <= WARN_AT_SHARE * most:
            self.due_s = now_s + rest_s
        elif self._keeps_files():
            self.due_s = None
            say(f"scratch holds {show_size(size)}. Past {show_size(most)}, it cannot be saved for another host.")
        else:
            self.due_s = now_s + max(rest_s, _ASK_AGAIN_S)
