"""How a service shows that it is not hung: to `serve`, which starts it again, and to a hardware watchdog."""

import fcntl
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

from .paths import RUN_DIR

HUNG_AFTER_S = 15
_BEAT_S = 2
_WATCHDOG_S = 3 * HUNG_AFTER_S
"""Long enough for `serve` to try a restart first: a reset costs every job on the host."""
_WDIOC_SETTIMEOUT = 0xC0045706


def beat_file(role: str) -> Path:
    return RUN_DIR / f"{role}.beat"


class Heartbeat:
    def __init__(self, role: str, watchdog: str = "") -> None:
        self._file, self._device = beat_file(role), watchdog
        self._watchdog: int | None = None
        self._next_s = 0.0

    def beat(self) -> None:
        if time.monotonic() < self._next_s:
            return
        self._next_s = time.monotonic() + _BEAT_S
        with suppress(OSError):
            self._file.touch(0o600)
        if self._watchdog is not None:
            os.write(self._watchdog, b".")

    def arm_watchdog(self) -> None:
        if self._device and self._watchdog is None:
            self._watchdog = os.open(self._device, os.O_WRONLY)
            with suppress(OSError):  # some have a fixed timeout
                fcntl.ioctl(self._watchdog, _WDIOC_SETTIMEOUT, struct.pack("i", _WATCHDOG_S))

    def disarm_watchdog(self) -> None:
        """Closing it without the magic letter, as a crash does, leaves it counting."""
        if (watchdog := self._watchdog) is not None:
            self._watchdog = None
            os.write(watchdog, b"V")
            os.close(watchdog)
