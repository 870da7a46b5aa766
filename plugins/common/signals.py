"""Waiting for a blocked signal. Every job loads this.

Not `signal.sigtimedwait`: when a stop or a freeze outlasts its timeout, CPython returns an uninitialized result.
"""

from __future__ import annotations

import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

libc = ctypes.CDLL(None)
_SET_BYTES = _INFO_BYTES = 128
_SENDER = 4 if ctypes.sizeof(ctypes.c_void_p) == 8 else 3


def wait_for_signal(numbers: Iterable[int], timeout_s: float) -> tuple[int, int]:
    """Its number and its sender's process id, or zeros at the timeout or when woken for nothing."""
    wanted, info = ctypes.create_string_buffer(_SET_BYTES), (ctypes.c_int * (_INFO_BYTES // 4))()
    for number in numbers:
        libc.sigaddset(wanted, number)
    seconds, fraction = divmod(min(max(timeout_s, 0), 1e8), 1)
    caught = libc.sigtimedwait(wanted, info, (ctypes.c_long * 2)(int(seconds), int(fraction * 1e9)))
    return (caught, info[_SENDER]) if caught > 0 else (0, 0)
