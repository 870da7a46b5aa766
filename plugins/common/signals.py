"""Waiting for a blocked signal, and the other calls to libc that Python lacks. Every job loads this.

Not `signal.sigtimedwait`: when a stop or a freeze outlasts its timeout, CPython returns an uninitialized result.
"""

from __future__ import annotations

import _ctypes  # `ctypes` would cost a job 1 ms more

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    """As wide as an address."""

    _type_ = "l"


_LIBC = _ctypes.dlopen("")
_WORD_BITS = 8 * _ctypes.sizeof(Long)
_SET_BITS, _INFO_INTS = 1024, 32
_SENDER = 4 if _WORD_BITS == 64 else 3


def call_libc(name: str, *arguments: object) -> int:
    return int(_ctypes.call_function(_ctypes.dlsym(_LIBC, name), arguments))


def wait_for_signal(numbers: Iterable[int], timeout_s: float) -> tuple[int, int]:
    """Its number and its sender's process id, or zeros at the timeout or when woken for nothing."""
    bits, starts = sum({1 << number - 1 for number in numbers}), range(0, _SET_BITS, _WORD_BITS)
    wanted, info = (Long * len(starts))(*(bits >> start for start in starts)), (Int * _INFO_INTS)()
    seconds, fraction = divmod(min(max(timeout_s, 0), 1e8), 1)
    caught = call_libc("sigtimedwait", wanted, info, (Long * 2)(int(seconds), int(fraction * 1e9)))
    return (caught, info[_SENDER]) if caught > 0 else (0, 0)
