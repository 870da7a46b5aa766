"""Asks the site's command whether a silent host is off, which needs no wait."""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..door import Door
from ..loops import Trouble
from .roster import Roster, Silence

_AT_ONCE = 8
_OFF = re.compile(r"(?:^|\bis |[:=] *)\"?off\"?$", re.IGNORECASE)
"""Not Redfish's PoweringOff, nor "failed to power off"."""


class PowerCheck:
    def __init__(self, command: Sequence[str], roster: Roster, on_proof: Callable[[str], None]) -> None:
        self._command, self._roster, self._on_proof = command, roster, on_proof
        self._pool, self._trouble = ThreadPoolExecutor(_AT_ONCE), Trouble("ask for a host's power state")
        self._asking: set[str] = set()

    def step(self) -> None:
        """In the background, so that a dead BMC delays no verdict."""
        for name in self._roster.silent_hosts():
            silence = self._roster.silence(name)
            if silence and not silence.proof and name not in self._asking and time.monotonic() >= silence.ask_power_s:
                self._asking.add(name)
                self._pool.submit(self._check, name, silence)

    def _check(self, name: str, silence: Silence) -> None:
        def ask() -> None:
            argv = [word.replace("{host}", name.partition(".")[0]) for word in self._command]
            if says_off(Door(timeout_s=20).read(argv)):
                silence.prove("its power is off")
                self._on_proof(name)

        self._trouble.attempt(ask, 0)
        silence.ask_power_s = time.monotonic() + max(2, (time.monotonic() - silence.since_s) / 2)
        self._asking.discard(name)


def says_off(output: str) -> bool:
    return bool(_OFF.search(output.strip()))
