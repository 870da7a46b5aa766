"""What the runner needs from a scheduler when a job fails or runs again."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..policy.attempts import Decision, Standing, Step

SPOOL = "the scheduler's spool"
"""Stands for the path of files that the scheduler keeps."""


class Look(NamedTuple):
    """The job as the scheduler has it now or, if that is unknown, as it was last seen."""

    standing: Standing
    attempt: int = 1
    interrupted: str = ""
    """How the scheduler is ending this run, if it is."""
    timed_out: bool = False
    left_s: float | None = None
    """Until the runner should act on the time limit."""
    overtaken: bool = False
    """The scheduler has this very run as over. That is a cancel, or else it took another copy's end for this one's."""


class Files(NamedTuple):
    """Where a job's retained files are."""

    path: str = ""
    root: str = ""
    """What to delete when they are no longer needed."""
    stranded: str = ""
    """Why they could not be saved. They are then on this host only."""

    @property
    def facts(self) -> dict[str, object]:
        """For the clerk."""
        return {"files": self.path, "root": self.root, "stranded": bool(self.stranded)}


class Link(Protocol):
    def submitted(self) -> Standing:
        """With no call."""

    def look(self, signalled: bool, patient: bool) -> Look:
        """`signalled`: a stop signal has come. `patient`: no job runs, so it may wait for the scheduler."""

    def pick_up(self) -> None:
        """Bring back the files and the output of earlier runs. Raises OSError if that fails."""

    def unrunnable(self, error: str) -> int | None:
        """The job's program could not be started. Returns a status, if the scheduler has its own way with that."""

    def passes_on(self, status: int) -> bool:
        """This status is a word between the job and the scheduler, and no failure."""

    def lost_peer(self, since_s: float) -> str:
        """Another of the job's hosts that has been unreachable since then, on the wall clock."""

    def note_attempt(self, attempt: int) -> int:
        """Store the number of the next attempt. Returns a safe number to judge this one by."""

    def end_steps(self) -> bool:
        """End what the scheduler started for this attempt outside the runner. True once it is known to be gone."""

    def end_for_limit(self, decision: Decision, stop: Callable[[], None]) -> float:
        """Have the job told to stop, by the scheduler or else with `stop`. Returns the seconds that it gets."""

    def places_at_risk(self) -> list[Files]:
        """Where files would be left if the scheduler killed the runner as it saves them at the time limit."""

    def save(self) -> Files: ...

    def discard(self) -> None:
        """Delete the saved files."""

    def give_back(self, step: Step, why: str, status: int) -> int | None:
        """Have the job requeued or held. Returns the status to exit with, or None if the scheduler will not."""
