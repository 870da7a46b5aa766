"""Whether a host that fails jobs is to blame. It imports only the standard library, so that Deadline can load it.

A streak of failures is a suspicion. Only evidence convicts: a failed probe, or the same jobs doing well elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

SUSPECT, DISABLED, BY_HAND = "mulligan: suspect: ", "mulligan: disabled: ", "mulligan: disabled by "
"""How the reason of a host that takes no jobs begins."""
USUAL_FAILURE_RATE = 0.1
"""Of a submission that nothing is known about."""
_STRIKES_KEPT = 50
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Strike:
    """A job's failure on a host."""

    job: str
    owner: str
    ended_s: float
    code: int = 1
    many: bool = False
    """It is one of many from one submission."""
    ran_s: float = 0
    run: int = 0
    schedd: str = ""
    log: str = ""
    """The job's error output."""

    @property
    def began_s(self) -> float:
        return self.ended_s - self.ran_s


@dataclass(frozen=True)
class Streak:
    """The failures since a host's last success. Jobs that end together can be added in any order."""

    strikes: tuple[Strike, ...] = ()
    cleared_s: float = 0

    def after_failure(self, strike: Strike) -> Streak:
        """A job that fails again and again counts once."""
        if strike.ended_s < self.cleared_s:
            return self
        others = (old for old in self.strikes if (old.job, old.schedd) != (strike.job, strike.schedd))
        return replace(self, strikes=tuple(sorted((*others, strike), key=lambda s: s.ended_s)[-_STRIKES_KEPT:]))

    def after_success(self, ended_s: float) -> Streak:
        return Streak(tuple(s for s in self.strikes if s.ended_s > ended_s), max(self.cleared_s, ended_s))

    def after_good_run(self, began_s: float, ended_s: float, plain: bool) -> Streak:
        """The plain rule goes by the ends alone."""
        return self.after_success(ended_s) if plain else self.after_good_start(began_s)

    def after_good_start(self, began_s: float, lasted_s: float = math.inf) -> Streak:
        """For a job that has succeeded, or has so far lasted far longer than the failures did.

        It speaks only for the time at which it began: a host can go bad under a job, and a wide one has many.
        """
        kept = (s for s in self.strikes if s.began_s > began_s or 3 * s.ran_s > lasted_s)
        return Streak(tuple(kept), max(self.cleared_s, began_s) if lasted_s == math.inf else self.cleared_s)


@dataclass(frozen=True)
class Evidence:
    """What other hosts show about one strike. The default is that nothing is known."""

    elsewhere: Literal["", "waiting", "well", "failed"] = ""
    """How the same job fares on another host."""
    broken: bool = False
    """Its submission fails everywhere."""
    successes: int = 0
    own_failures: int = 0
    """Of its submission, on hosts that are known to work."""

    @property
    def failure_rate(self) -> float:
        return (self.own_failures + USUAL_FAILURE_RATE) / (self.successes + self.own_failures + 1)


@dataclass(frozen=True)
class Judgement:
    step: Literal["serve", "suspect", "disable"]
    reason: str
    eaten: tuple[Strike, ...] = ()
    """The failures that were the host's fault."""


def judge_host(
    strikes: Sequence[Strike], evidence: Sequence[Evidence], limit: int, plain: bool = False, probe: str | None = None
) -> Judgement:
    """`evidence` has one entry a strike. `probe` is what a probe found wrong, or None while one runs."""
    if len(strikes) < limit:
        return Judgement("serve", f"{len(strikes)} of {limit} failures in a row")
    if plain or probe:
        eaten = tuple(s for s, e in zip(strikes, evidence, strict=True) if e.elsewhere != "failed")
        return Judgement("disable", _in_a_row(strikes) + (f", and {probe}" if probe else ""), eaten)
    counted = {s: e for s, e in zip(strikes, evidence, strict=True) if e.elsewhere != "failed" and not e.broken}
    if len(counted) < limit:
        return Judgement("serve", f"{len(strikes) - len(counted)} of its {len(strikes)} failures happen elsewhere too")
    streak = _in_a_row(list(counted))
    if is_chance(list(counted.values()), limit):
        return Judgement("serve", f"{streak}, of submissions that often fail by themselves")
    if (well := sum(e.elsewhere == "well" for e in counted.values())) >= min(2, limit):
        return Judgement("disable", f"{streak}, and {well} of those jobs did well elsewhere", tuple(counted))
    # Jobs that cannot be tried again. One owner's bad inputs can all meet the host that they keep freeing.
    proven = [strike for strike, known in counted.items() if known.successes]
    if len(proven) >= 2 * limit and (owners := len({strike.owner for strike in proven})) > 1:
        return Judgement("disable", f"{streak}, from {owners} users whose other jobs do well", tuple(counted))
    if probe is None or any(known.elsewhere == "waiting" for known in counted.values()):
        return Judgement("suspect", streak)
    return Judgement("serve", f"{streak}, but no evidence against it")


def is_chance(evidence: Sequence[Evidence], limit: int) -> bool:
    """Whether submissions that have run so often, and fail so often anyway, would give such a streak by themselves."""
    runs = min(max(known.successes + known.own_failures for known in evidence), _MOST_RUNS)
    return (runs + 1) * math.prod(known.failure_rate for known in evidence) > 10 * USUAL_FAILURE_RATE**limit


def most_disabled(max_disabled: str, hosts: int) -> int:
    """`max_disabled` is a number, or a share such as `20%`. One is always allowed."""
    number = float(max_disabled.removesuffix("%"))
    return max(1, int(number * hosts / 100 if max_disabled.endswith("%") else number))


def _in_a_row(strikes: Sequence[Strike]) -> str:
    jobs = ", ".join(strike.job for strike in strikes[-4:])
    if len(strikes) == 1:
        return f"1 failure (job {jobs})"
    return f"{len(strikes)} failures in a row (jobs {'..., ' * (len(strikes) > 4)}{jobs})"
