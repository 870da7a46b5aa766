"""Keeps this host's services running, each in its own process, so that one can crash alone."""

import json
import logging
import math
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from . import audit
from .heartbeat import HUNG_AFTER_S, beat_file
from .paths import RUN_DIR
from .signals import call_libc, wait_for_signal

CRASH_WINDOW_S = 300
_PR_SET_PDEATHSIG = 1
_HEALTHY_AFTER_S = 5
_LONGEST_DELAY_S = 10
_STOP_S = 4
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}


class _Service:
    def __init__(self, name: str, argv: Sequence[str]) -> None:
        self.name, self._argv = name, argv
        self._process: subprocess.Popen[bytes] | None = None
        self._started_s = self._delay_s = 0.0
        self._beat = (0, math.inf)
        self._crashes: deque[tuple[float, int]] = deque(maxlen=100)
        self.start_at_s: float | None = 0.0

    def keep_running(self) -> None:
        now_s = time.monotonic()
        if self._process and self._is_hung(now_s):
            audit.record("restart", f"{self.name} has hung for {HUNG_AFTER_S} s", logging.WARNING)
            self._process.kill()
        if self._process and self._process.poll() is not None:
            healthy = now_s - self._started_s > _HEALTHY_AFTER_S
            self._delay_s = 0 if healthy else min(max(2 * self._delay_s, 0.1), _LONGEST_DELAY_S)
            audit.record("restart", f"{self.name} ended with status {self._process.returncode}", logging.WARNING)
            self._note_crash(now_s, self._process.returncode)
            self._process, self.start_at_s = None, now_s + self._delay_s
        if self.start_at_s is not None and now_s >= self.start_at_s:
            # etcd refuses a setting that is both in a flag and in the environment.
            environment = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
            self._process = subprocess.Popen(self._argv, env=environment, preexec_fn=_prepare_child)
            self._started_s, self.start_at_s, self._beat = now_s, None, (self._read_beat(), math.inf)

    def _note_crash(self, now_s: float, status: int) -> None:
        self._crashes.append((now_s, status))
        with suppress(OSError):
            draft = _crash_file(self.name).with_suffix(".draft")
            draft.write_text(json.dumps({"format": 1, "crashes": list(self._crashes)}))
            draft.replace(_crash_file(self.name))

    def _is_hung(self, now_s: float) -> bool:
        """Only one that has begun to beat can stop. Its file's time is compared with no clock, which may be set."""
        if (beat := self._read_beat()) != self._beat[0]:
            self._beat = (beat, now_s)
        return now_s - self._beat[1] > HUNG_AFTER_S

    def _read_beat(self) -> int:
        with suppress(OSError):
            return beat_file(self.name).stat().st_mtime_ns
        return 0

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_S)
            self._process.kill()


def supervise(commands: Mapping[str, Sequence[str]]) -> None:
    """Until a signal to stop. Services stop in reverse order, so that a guard can still reach its etcd."""
    services = [_Service(name, argv) for name, argv in commands.items()]
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        while True:
            for service in services:
                service.keep_running()
            starts_s = [service.start_at_s for service in services if service.start_at_s is not None]
            wait_s = min(starts_s) - time.monotonic() if starts_s else HUNG_AFTER_S / 5
            if wait_for_signal(_SIGNALS, wait_s)[0] not in (0, signal.SIGCHLD):
                return
    finally:
        for service in reversed(services):
            service.stop()


def recent_crashes(name: str) -> list[int]:
    """The exit statuses. Processes share the monotonic clock, and a reboot removes the file."""
    with suppress(OSError, ValueError):
        crashes = json.loads(_crash_file(name).read_text())["crashes"]
        return [status for time_s, status in crashes if 0 <= time.monotonic() - time_s < CRASH_WINDOW_S]
    return []


def _crash_file(name: str) -> Path:
    return RUN_DIR / f"{name}.crashes"


def _prepare_child() -> None:
    os.setpgid(0, 0)  # a terminal's Ctrl-C goes to the supervisor alone
    call_libc("prctl", _PR_SET_PDEATHSIG, signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
