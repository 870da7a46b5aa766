"""Starts a run in this process."""

from __future__ import annotations

import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from ..common.runner.main import Runner
from ..common.runner.seat import say
from .folder import runs_folder
from .job import ShellJob
from .options import Request
from .run import Run
from .seat import LocalSeat

if TYPE_CHECKING:
    from ..common.runner.retries import Retries

_OWN_FAILURE = 125
"""As with `env` and `timeout`."""


class LocalRunner(Runner):
    def __init__(self, stored: Run) -> None:
        job = ShellJob(stored.record["command"])  # first, because a job notes the signal mask before it changes it
        super().__init__(LocalSeat(stored, job.stop_signals), stored.record["command"])
        self.job = job

    @property
    def retries(self) -> Retries:
        if not self._retries:
            from .retries import LocalRetries

            self._retries = LocalRetries(self.seat, self.job)
        return self._retries


def start(request: Request) -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        continue  # no file of ours may take the place of a closed stream, and the command still finds it closed
    os.close(spare)
    try:
        run = Run.create(runs_folder(request.runs_dir), request.command, request.settings)
        run.begin()
    except OSError as error:
        say(f"this run cannot be recorded: {error}. Name another folder with --runs-dir.")
        sys.exit(_OWN_FAILURE)
    carry_out(run)


def carry_out(run: Run) -> NoReturn:
    LocalRunner(run).run()
