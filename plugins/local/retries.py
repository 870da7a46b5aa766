"""The two things that a scheduler does, and that a run must do for itself: the time limit and the requeue."""

import signal
import time

from ..common.policy.attempts import TIME_LIMIT, Decision, Failure, Standing, decide
from ..common.runner.main import FIRST_CHECK_S
from ..common.runner.retries import Retries
from .job import ShellJob
from .link import GRACE_S
from .seat import RULES, LocalSeat

_ENDLESS_RESTARTS = Standing({"error_policy": "restart", "max_attempts": str(RULES["attempts_cap"])})


class LocalRetries(Retries):
    _seat: LocalSeat
    _job: ShellJob

    def check(self) -> float:
        """A command that outlives a stop signal still has its limit."""
        seat, job = self._seat, self._job
        self.stopping = bool(job.signals & seat.stop_signals)
        seat.write(durable=True)
        if seat.limit_at_s and time.time() >= seat.limit_at_s:
            seat.timed_out, seat.limit_at_s = True, None
            job.terminate(GRACE_S)
            if job.status == 0:
                job.status = signal.SIGTERM.value  # it ended well, but it did not finish
        return min(FIRST_CHECK_S, seat.limit_at_s - time.time()) if seat.limit_at_s else FIRST_CHECK_S

    def _decide(self, failure: Failure) -> Decision:
        """With no queue to wait in, a requeue is a restart, and backs off like one."""
        decision = super()._decide(failure)
        if decision.step != "requeue":
            return decision
        delay_s = decide(Failure(failure.attempt, failure.code), _ENDLESS_RESTARTS, RULES).delay_s
        return decision._replace(step="restart", delay_s=delay_s)

    def _restart(self, status: int, cause: str, decision: Decision) -> bool:
        if not decision.keep_files:
            self.link.discard()
            decision = decision._replace(reason=f"{decision.reason}, so scratch is emptied")
        return super()._restart(status, cause, decision)

    def _leave(self, status: int, cause: str, decision: Decision) -> None:
        # It is `requeue` only when processes could not be killed. No scheduler has said a word about the limit.
        step = "retain" if decision.step == "requeue" else decision.step
        super()._leave(status, cause, decision._replace(step=step, quiet=decision.quiet and cause != TIME_LIMIT))
