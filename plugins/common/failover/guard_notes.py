"""What the parts of a guard share, under one lock, and keep in guard.json."""

from msgspec import Struct, field

from ..calls.switch import Switch, announce
from ..policy.records import Duplicate, Pace, Run, Stage, Start, Verdict, Waits
from ..policy.timing import GuardClock, binding_waits, call_interval_s
from ..policy.verdicts import Fate, fate_of_start

_DOUBT_AFTER_S = 15
"""After a silence this long, the scheduler's own timer may have requeued a job."""


class Tracked(Struct):
    start: Start
    run: Run | None = None
    """As the scheduler last described it."""
    run_began_s: float = 0
    ask_at_s: float = 0
    asked: bool = False
    answered: bool = False
    frozen: bool = False
    killed: bool = False
    frozen_at_s: float = 0
    doubted: bool = False
    """It stays frozen until the scheduler has been asked."""
    superseded: bool = False
    away: bool = False
    """The scheduler last had the job elsewhere."""

    @property
    def name(self) -> str:
        return f"job {self.run.label if self.run else self.start.label}"


class GuardNotes(Struct):
    """What a guard needs to carry on after a restart."""

    host: str = ""
    port: int = 0
    address: str = ""
    unprobed: tuple[str, ...] = ()
    recognised: bool = False
    """The scheduler has had a job on `host`, so "elsewhere" does not come from its knowing us by another name."""
    clock: GuardClock = field(default_factory=GuardClock)
    promises: list[Waits] = []
    """The published waits, and any that may have been published since."""
    pace: Pace = Pace()
    """No slower than that of any of those promises."""
    verdicts: tuple[Verdict, ...] = ()
    verdicts_as_of_s: float = 0
    tracked: dict[str, Tracked] = {}
    edition: int = 0
    """Raised whenever `tracked` may have changed."""
    duplicates: list[Duplicate] = []
    """Not yet reported."""
    switch: Switch = field(default_factory=Switch)

    def take_switch(self, switch: Switch) -> bool:
        """Whether it is news."""
        old = self.switch
        if switch.serial <= old.serial:
            return False
        self.switch = switch
        if old.paused and not switch.paused:
            for job in self.tracked.values():
                job.ask_at_s = 0  # the scheduler may have replaced it meanwhile
        if switch.paused != old.paused:
            announce(switch)
        return True

    def confirm(self, sent_s: float, verdicts: tuple[Verdict, ...]) -> None:
        """etcd or the watchers have answered a call that was sent then."""
        if self.clock.silence_s(sent_s) >= _DOUBT_AFTER_S and self.promises:
            missed_calls = sent_s - self.clock.restarted_s > 2 * call_interval_s(self.promises, self.pace)
            for job in self.tracked.values():
                if job.frozen or missed_calls:
                    job.ask_at_s, job.doubted = 0, job.frozen
        self.clock = self.clock.confirmed(sent_s)
        if sent_s >= self.verdicts_as_of_s:
            self.verdicts, self.verdicts_as_of_s = verdicts, sent_s

    def is_fencing(self) -> bool:
        return bool(self.verdicts) or any(job.frozen for job in self.tracked.values())

    def waits(self, job: Tracked) -> list[Waits]:
        may_be_requeued = not job.run.pinned if job.run else not job.answered
        return binding_waits(job.start.job, may_be_requeued, self.promises)

    def fate(self, job: Tracked) -> Fate:
        if job.superseded:
            return Fate.KILL
        fate = fate_of_start(job.start.job, job.run.number if job.run else None, self.verdicts)
        # Until the scheduler has been heard on it, this may be the job's next start.
        cleared = all(verdict.stage is Stage.CLEARED for verdict in self.verdicts)
        sure = job.answered and (job.run or job.away or not cleared)
        return Fate.FREEZE if fate is Fate.KILL and not sure else fate
