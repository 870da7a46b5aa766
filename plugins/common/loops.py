"""Threads that repeat one step each, and outlive whatever it raises."""

import logging
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from . import audit
from .errors import MulliganError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_REPEAT_S = 60
Timer = float | Callable[[], float]
"""Seconds, or a function that gives them after each step."""


class Trouble:
    """Catches a step's errors, and reports them once a minute at most."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._said_s = -float("inf")
        self.text = ""
        """The last attempt's error."""

    def attempt(self, step: Callable[[], float | None], retry_s: Timer) -> float | None:
        try:
            result, self.text = step(), ""
        except Exception as error:
            self.text = str(error) if isinstance(error, MulliganError | OSError) else traceback.format_exc()
            if time.monotonic() - self._said_s > _REPEAT_S:
                self._said_s = time.monotonic()
                audit.record("trouble", f"cannot {self._doing}: {self.text}", logging.WARNING)
            return seconds(retry_s)
        return result


class Loop:
    """Starts `step` every `period_s`, or sooner if it returns a shorter delay or `wake` is called."""

    def __init__(
        self,
        doing: str,
        step: Callable[[], float | None],
        period_s: Timer,
        retry_s: Timer | None = None,
        urgent: bool = False,
    ) -> None:
        self._step, self._period_s, self._retry_s, self._urgent = step, period_s, retry_s or period_s, urgent
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=doing, daemon=True)
        self.trouble = Trouble(doing)

    def start(self) -> "Loop":
        self._thread.start()
        return self

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        self._thread.join()

    def _run(self) -> None:
        if self._urgent:
            with suppress(OSError):  # a cgroup may have no real-time budget
                os.sched_setscheduler(0, os.SCHED_RR | os.SCHED_RESET_ON_FORK, os.sched_param(1))
        while not self._stopped:
            began_s = time.monotonic()
            self._woken.clear()
            sooner_s = self.trouble.attempt(self._step, self._retry_s)
            rest_s = began_s + seconds(self._period_s) - time.monotonic()
            if not self._stopped:
                self._woken.wait(max(0.001, rest_s if sooner_s is None else min(rest_s, sooner_s)))


def seconds(timer: Timer) -> float:
    return timer() if callable(timer) else timer


def catch_stop_signals() -> threading.Event:
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    return stop
