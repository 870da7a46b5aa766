"""Calls to slurmctld through pyslurm. They run in a process of their own, because C code can crash or hang."""

import importlib.util
import logging
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec

from ..common import audit
from ..common.door import Door
from ..common.errors import NoAnswer
from .squeue import parse_release

REST_S = 60
LIFE_S = 600
"""The library reads slurm.conf only once, and Slurm may be upgraded under it."""
_COMMAND = (sys.executable, "-Im", f"{__package__}.library_process")


class Declined(Exception):
    """Nothing was changed, and the commands should make this call."""


class Library:
    """No call waits for it: while it starts, rests after a fault or serves another thread, it declines."""

    def __init__(
        self, door: Door, command: Sequence[str] = _COMMAND, now_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._door, self._command, self._now_s = door, command, now_s
        self._lock = threading.Lock()
        self._helper: _Helper | None = None
        self._next_start_s = -float("inf")
        self.state = ""
        """What the audit record was last told."""

    def read(self, call: str, **arguments: object) -> Any:
        return self._call(call, arguments, repeatable=True)

    def change(self, call: str, **arguments: object) -> None:
        self._call(call, arguments, repeatable=False)

    def close(self) -> None:
        if self._helper:
            self._helper.end()
        self._helper = None

    def _call(self, call: str, arguments: dict[str, object], repeatable: bool) -> Any:
        if not self._lock.acquire(blocking=False):
            raise Declined
        try:
            helper = self._ready_helper()
            try:
                kind, value = helper.exchange([call, arguments], self._door.timeout_s)
            except TimeoutError:
                raise NoAnswer(self._rest(f"pyslurm did not answer in {self._door.timeout_s:g} s")) from None
            except (OSError, msgspec.DecodeError):
                why = self._rest("pyslurm crashed")
                raise Declined if repeatable else NoAnswer(why) from None
            if kind == "refused":  # perhaps for a stale slurm.conf, which the commands read afresh
                raise NoAnswer(self._rest(f"pyslurm failed: {value}"))
            if kind == "unable":
                raise Declined if repeatable else NoAnswer(f"pyslurm failed: {value}")
            return value
        finally:
            self._lock.release()

    def _ready_helper(self) -> "_Helper":
        try:
            if self._now_s() >= self._next_start_s:
                self.close()
                self._next_start_s = self._now_s() + LIFE_S
                self._helper = _Helper(self._command, self._door.timeout_s)
            if self._helper and not self._helper.greeted and self._helper.has_spoken():
                self._check(self._helper)
        except (OSError, msgspec.DecodeError, NoAnswer) as error:
            self._rest(f"pyslurm did not start: {error}")
        if not (self._helper and self._helper.greeted):
            raise Declined
        return self._helper

    def _check(self, helper: "_Helper") -> None:
        kind, value = helper.receive()
        if kind != "done":
            self._rest(f"pyslurm does not load: {value}", LIFE_S)
        elif parse_release(value) != parse_release(slurm := self._door.read(["scontrol", "--version"]).strip()):
            self._rest(f"pyslurm {value} does not match {slurm}", LIFE_S)
        else:
            helper.greeted = True
            self._note(f"using pyslurm {value}", logging.INFO)

    def _rest(self, why: str, rest_s: float = REST_S) -> str:
        self.close()
        self._next_start_s = self._now_s() + rest_s
        self._note(f"using Slurm's commands, because {why}", logging.WARNING)
        return why

    def _note(self, state: str, level: int) -> None:
        if state != self.state:
            audit.record("backend", state, level)
        self.state = state


@cache
def installed_library(door: Door) -> Library | None:
    """For the watcher. In a short-lived process, starting it would cost more than it saves."""
    return Library(door) if importlib.util.find_spec("pyslurm") else None


class _Helper:
    """One JSON line each way. It ends when its socket closes, so it does not outlive us."""

    def __init__(self, command: Sequence[str], timeout_s: float) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(timeout_s)
        self._lines = self._socket.makefile("rb")
        self.greeted = False
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(timeout_s)], stdin=theirs.fileno(), stdout=subprocess.DEVNULL
            )

    def has_spoken(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def exchange(self, request: object, timeout_s: float) -> tuple[str, Any]:
        self._socket.settimeout(timeout_s)
        self._socket.sendall(msgspec.json.encode(request) + b"\n")
        return self.receive()

    def receive(self) -> tuple[str, Any]:
        if not (line := self._lines.readline()):
            raise ConnectionError("its process ended")
        return msgspec.json.decode(line, type=tuple[str, Any])

    def end(self) -> None:
        self._process.kill()
        self._lines.close()
        self._socket.close()
        # One that is stuck in the kernel must not hold us up.
        threading.Thread(target=self._process.wait, daemon=True).start()
