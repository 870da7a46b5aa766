"""What stands in for a scheduler when a run fails: its own record."""

from collections.abc import Callable

from ..common.policy.attempts import Decision, Standing, Step
from ..common.runner.link import Files, Look
from ..common.runner.removal import remove
from ..common.runner.seat import say
from .seat import LocalSeat

GRACE_S = 10


class LocalLink:
    def __init__(self, seat: LocalSeat) -> None:
        self._seat = seat

    def submitted(self) -> Standing:
        return Standing(self._seat.stored.settings())

    def look(self, signalled: bool, patient: bool) -> Look:
        interrupted = "it was told to stop" if signalled else ""
        return Look(self.submitted(), self._seat.attempt, interrupted, self._seat.timed_out and not signalled)

    def pick_up(self) -> None:
        """Its files never left."""

    def unrunnable(self, error: str) -> int | None:
        say(error)
        return None

    def passes_on(self, status: int) -> bool:
        return False

    def lost_peer(self, since_s: float) -> str:
        return ""

    def note_attempt(self, attempt: int) -> int:
        self._seat.stored.record["attempt"] = attempt
        return attempt - 1

    def end_steps(self) -> bool:
        return True

    def end_for_limit(self, decision: Decision, stop: Callable[[], None]) -> float:
        stop()
        return GRACE_S

    def places_at_risk(self) -> list[Files]:
        return []

    def save(self) -> Files:
        return Files(self._seat.scratch, self._seat.scratch) if self._seat.stored.has_files() else Files()

    def discard(self) -> None:
        remove(self._seat.scratch)

    def give_back(self, step: Step, why: str, status: int) -> int | None:
        return status
