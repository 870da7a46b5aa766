"""Runs a job's attempts. Whatever goes wrong in here, the job runs and its own status is the result."""

from __future__ import annotations

import time

from .job import Job
from .seat import Leave, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .retries import Retries
    from .seat import Seat

FIRST_CHECK_S = 60


class Runner:
    def __init__(self, seat: Seat, command: list[str]) -> None:
        self.seat = seat
        self.job = Job(command, seat.site["own_process_group"], seat.broadcasts)
        self._retries: Retries | None = None

    def run(self) -> NoReturn:
        seat, job = self.seat, self.job
        try:
            seat.arrive()
            seat.make_scratch()
            if seat.watched:
                self._run_attempts()
        except Leave as leave:
            self._exit(leave.status)
        except Exception as error:
            say(f"the runner failed ({type(error).__name__}: {error}), so this job is left to the scheduler")
        if not job.pid:
            job.become(seat.job_environment())
        while job.status is None:
            job.wait(float("inf"))
        self._exit(job.status)

    @property
    def retries(self) -> Retries:
        """Loaded only when a job fails, runs again or lasts."""
        if not self._retries:
            from .retries import Retries

            self._retries = Retries(self.seat, self.job)
        return self._retries

    def _run_attempts(self) -> None:
        seat, job = self.seat, self.job
        if seat.rerun:
            self.retries.pick_up()
        while True:
            seat.began_s, kills = time.time(), seat.memory_kills()
            job.start(seat.job_environment(), seat.pid_variable)
            seat.record()
            rest_s = min(FIRST_CHECK_S, seat.limit_at_s - time.time() if seat.limit_at_s else FIRST_CHECK_S)
            while not job.wait(rest_s, until=() if self._retries and self._retries.stopping else seat.stop_signals):
                rest_s = self.retries.check()
            assert job.status is not None
            in_job, fatal = (now > before for now, before in zip(seat.memory_kills(), kills, strict=True))
            if job.status == 0 and not fatal and not job.signals & seat.stop_signals:
                if seat.rerun:
                    self.retries.finish(0)
                else:
                    seat.record_end(0, "", "", "end")
                return
            if not self.retries.follow(job.status, out_of_memory=fatal or (in_job and job.status != 0)):
                return

    def _exit(self, status: int) -> NoReturn:
        try:
            self.seat.leave()
        finally:
            self.job.exit(status)
