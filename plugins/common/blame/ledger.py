"""What a worker remembers of its failures, across restarts."""

from msgspec import Struct, field

from ..calls.hearings import Conviction
from ..policy.blame import BY_HAND, DISABLED, SUSPECT, Streak


class Ledger(Struct):
    format: int = 1
    streak: Streak = field(default_factory=Streak)
    closed: str = ""
    """The reason that mulligan has given the scheduler."""
    closed_s: float = 0
    theirs: bool = False
    """Someone else has it out. When they bring it back, they have dealt with its failures."""
    relapses: int = 0
    """How often it has been let back on probation since its last success."""
    untold: Conviction | None = None

    @property
    def is_suspect(self) -> bool:
        return self.closed.startswith(SUSPECT)

    @property
    def is_disabled(self) -> bool:
        return self.closed.startswith((DISABLED, BY_HAND))

    @property
    def has_new_strike(self) -> bool:
        return any(strike.ended_s > self.closed_s for strike in self.streak.strikes)

    def patience_s(self, now_s: float, least_s: float, most_s: float) -> float:
        """How long to wait between two questions. A thousand hosts can be out, and the news comes early or late."""
        return min(max(least_s, (now_s - self.closed_s) / 10), most_s)
