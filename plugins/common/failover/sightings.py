"""What observe mode has seen that mulligan would have acted on, and what really happened next."""

from typing import Literal

from msgspec import Struct

from ..paths import STATE_DIR
from ..policy.records import Run

SIGHTINGS_FILE = STATE_DIR / "observed.json"
Outcome = Literal["open", "requeued", "survived", "ended"]


class LostRun(Struct):
    """A run that would have been moved. Times are the controller's wall clock."""

    host: str
    boot_id: str
    run: Run
    time_s: float
    seen_s: float
    """When the scheduler last still had it on that host."""
    outcome: Outcome = "open"

    @property
    def saved_s(self) -> float:
        """The scheduler's requeue came no earlier than this after mulligan's would have."""
        return max(0, self.seen_s - self.time_s) if self.outcome == "requeued" else 0

    @property
    def cost_s(self) -> float:
        """The work that a move would have thrown away, of a run that went on."""
        return self.run.age_s if self.outcome == "survived" else 0


class BadHost(Struct):
    host: str
    step: Literal["suspect", "disable"]
    reason: str
    time_s: float
    failed_since: int = 0
    """The jobs that failed there afterwards, with no success in between."""
    over: bool = False


class Sightings(Struct):
    format: int = 1
    since_s: float = 0
    lost_runs: list[LostRun] = []
    bad_hosts: list[BadHost] = []
