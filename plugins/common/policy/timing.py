"""Who waits how long.

With a worker's last confirmed renewal sent at 0, and a wait of W:

    renew_s              the latest that the fault can have happened
    lease_s              the earliest that etcd drops the lease
    W - FREEZE_LEAD_S    the guard freezes the job
    W + renew_s          the earliest that the watcher's last probe leaves; the verdict follows if it is not answered

So the job is frozen before the verdict, and a cut shorter than W heals before the last probe.
"""

import math
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from .records import Pace, Run, Waits

PACES = (Pace(), *map(Pace, (0.5, 1, 2, 3, 5, 8)))
"""The last one's lease is still under BLIND_WAIT_S, and so under any scheduler's timer."""
QUICKEST, SLOWEST = PACES[0], PACES[-1]
LEASE_S = QUICKEST.lease_s
_SHRINKAGE = 0.8
"""A new pace costs each guard two writes, so a cluster must shrink this far to get a quicker one."""
FREEZE_LEAD_S = 0.2
CLOCK_DRIFT = 0.001
"""NTP slews each of two clocks by 500 ppm at most."""
TIMER_SHARE = 0.6
"""Slurm's last contact can be two thirds of its timer old at a fault, and it acts a third of a timer late."""
SHORTEST_TIMER_S = 30
"""Under this, the scheduler could give up a worker before the watcher has ordered the freeze."""
BLIND_WAIT_S = SHORTEST_TIMER_S * TIMER_SHARE
"""Ahead of any scheduler's timer, for a job whose own the guard may not know."""
HEADROOM = 1.1
_HEADROOM_RENEWALS = 8
"""A growing wait is published for an age that is a tenth or this many renewals ahead, to save rewriting it."""
_RECOVERY_OVERHEAD_S = 1.6
"""What a recovery can take beyond the wait and a renewal, given a free slot: the expiry, and one scheduling pass."""
_REPORT_LAG_S = 15
_LAUNCH_S = 5
"""A launch that was sent during a cut can still arrive this long after it."""
BRAKE_HOSTS = 3
BRAKE_SHARE = 0.2
FLAPS_FORGOTTEN_S = 3600
"""A host that stays up this long starts afresh."""
TOGETHER_S = 10
"""Silences that begin this close to each other count as one event."""
PATIENCE_S = 12
"""The longest that a guard waits for a server that has taken its call."""
KEEP_OPEN_S = 60
"""How often a guard at rest uses its connections to the watchers."""


class Limits(Struct, frozen=True):
    min_wait_s: float
    max_wait_s: float
    wait_fraction: float
    flap_wait_s: float = 60
    max_flap_wait_s: float = 3600
    max_lost_hosts: int = 4
    pace: Pace = QUICKEST

    def at(self, pace: Pace) -> "Limits":
        return replace(self, min_wait_s=max(self.min_wait_s, pace.lease_s), pace=pace)


def default_max_renewals(cores: int) -> int:
    """For lease hosts like the controller, an eighth of each. The watcher, one process, must be able to stand in."""
    return min(250 * cores, 2000)


def pace_for(workers: int, max_renewals: int, current: Pace = QUICKEST) -> Pace:
    """The quickest at which these workers make no more than `max_renewals` a second, as far as SLOWEST allows."""

    def needed_s(count: float) -> float:
        return next((pace for pace in PACES if count / pace.renew_s <= max_renewals), SLOWEST).renew_s

    return Pace(max(needed_s(workers), min(current.renew_s, needed_s(workers / _SHRINKAGE))))


def job_wait_s(age_s: float, timer_s: float, limits: Limits, lost_after_s: float | None = None) -> float:
    wanted_s = max(limits.min_wait_s, age_s * limits.wait_fraction if lost_after_s is None else lost_after_s)
    return min(wanted_s, longest_wait_s(timer_s, limits))


def longest_wait_s(timer_s: float, limits: Limits) -> float:
    return max(limits.pace.lease_s, min(limits.max_wait_s, timer_s * TIMER_SHARE))


def recovery_range_s(timer_s: float, limits: Limits) -> tuple[float, float]:
    """The longest that a young job takes to run again, and an old one."""
    beyond_s = limits.pace.renew_s + _RECOVERY_OVERHEAD_S
    return job_wait_s(0, timer_s, limits) + beyond_s, longest_wait_s(timer_s, limits) + beyond_s


def draft_waits(runs: Mapping[str, Run | None], whole_host: bool, limits: Limits) -> Waits:
    """The waits for these jobs. None stands for a job that the scheduler has not vouched for: it gets no wait."""
    movable = {job: run for job, run in runs.items() if run and not run.pinned}
    pinned: dict[str, float | None] = {job: None for job in runs if job not in movable}
    waits = {job: job_wait_s(run.age_s, run.timer_s, limits, run.lost_after_s) for job, run in movable.items()}
    if not whole_host:
        return Waits(limits.min_wait_s, pinned | {job: s for job, s in waits.items() if s != limits.min_wait_s})
    if pinned:
        # The host will not be failed early, so its other jobs need only be frozen ahead of the scheduler's timer.
        waits = {job: longest_wait_s(run.timer_s, limits) for job, run in movable.items()}
    return Waits(max(waits.values(), default=limits.min_wait_s), pinned)


def next_waits(published: Waits | None, runs: Mapping[str, Run | None], whole_host: bool, limits: Limits) -> Waits:
    """The published waits while they are good enough, and else new ones."""
    exact = draft_waits(runs, whole_host, limits)
    ahead_s = _HEADROOM_RENEWALS * limits.pace.renew_s
    older = {
        job: run and replace(run, age_s=max(run.age_s * HEADROOM, run.age_s + ahead_s)) for job, run in runs.items()
    }
    roomy = draft_waits(older, whole_host, limits)
    if published and all(
        _between(exact.of(job), published.of(job), roomy.of(job)) for job in (None, *runs, *published.by_job_s)
    ):
        return published
    # Only a wait that has begun to grow gets headroom, so a young job's is exactly the minimum.
    return roomy if exact != Waits(limits.min_wait_s) else exact


def _between(low: float | None, value: float | None, high: float | None) -> bool:
    if low is None or value is None or high is None:
        return low is value
    return low <= value <= high


def freeze_after_s(job: str | None, promises: Iterable[Waits]) -> float | None:
    """The silence after which a job is frozen, given all the waits that the watcher might be holding us to."""
    waits = [wait_s for waits in promises if (wait_s := waits.of(job)) is not None]
    return min(waits) * (1 - CLOCK_DRIFT) - FREEZE_LEAD_S if waits else None


def binding_waits(job: str | None, may_be_requeued: bool, promises: list[Waits]) -> list[Waits]:
    """The watcher leaves a job with no published wait alone, but the scheduler's own timer does not."""
    exempt = promises and freeze_after_s(job, promises) is None
    return [Waits(BLIND_WAIT_S)] if exempt and may_be_requeued else promises


class GuardClock(Struct, frozen=True):
    """How long the watcher may have been waiting for this guard. Times are seconds since boot."""

    restarted_s: float = 0
    lapsed_s: float = 0
    """The longest silence that ended in a refusal since the last confirmation. A verdict may date from it."""
    refused_s: float = 0
    lapse_ended_s: float = 0
    """When the last silence ended that was long enough for a verdict."""

    def silence_s(self, now_s: float, began_s: float = -math.inf) -> float:
        """For a start that began then. No verdict from before its time can name it."""
        lapsed_s = self.lapsed_s if began_s <= self.lapse_ended_s + _LAUNCH_S else 0
        return max(lapsed_s, now_s - self.restarted_s)

    def confirmed(self, sent_s: float) -> "GuardClock":
        lapsed_s = min(self.lapsed_s, max(0, self.refused_s - sent_s))
        return GuardClock(max(self.restarted_s, sent_s), lapsed_s, self.refused_s, self.lapse_ended_s)

    def refused(self, sent_s: float, now_s: float) -> "GuardClock":
        """No watcher runs, and one that starts waits afresh. That thaws nothing: the last one may have decided."""
        ended_s = now_s if now_s - self.restarted_s >= LEASE_S - QUICKEST.renew_s else self.lapse_ended_s
        return GuardClock(max(self.restarted_s, sent_s), self.silence_s(now_s), now_s, ended_s)


def call_interval_s(promises: Iterable[Waits], pace: Pace) -> float:
    """Without etcd every guard calls the watcher, so each does it only as often as its waits need."""
    waits_s = (wait_s for waits in promises for wait_s in (waits.default_s, *waits.by_job_s.values()) if wait_s)
    return max(pace.renew_s, min(waits_s, default=0) / 12)


def patience_s(pace: Pace, last_renewal_s: float, late_calls: int) -> float:
    """For etcd. Two late calls may have been forwarded to a leader that has just died. More mean that it is busy."""
    usual_s = max(pace.timeout_s(), 4 * last_renewal_s)
    return min(usual_s * 2.0 ** min(max(0, late_calls - 1), 10), PATIENCE_S)


def back_off_s(failed_after_s: float, late_calls: int) -> float:
    """etcd still carries out the writes that it was too busy to answer, so to repeat them at once would bury it."""
    return max(0, min(failed_after_s, PATIENCE_S) - LEASE_S) * min(late_calls, 3)


def lease_to_ask_s(pace: Pace, call_s: float, held_s: int = 0) -> int:
    """A lease must outlast the three calls before its first renewal, or a busy etcd would grant leases in vain.

    A long one only delays a verdict. It is kept until etcd is clearly quick again, because a new one costs two writes.
    """
    needed_s = min(math.ceil(6 * call_s), 4 * PATIENCE_S)
    if not held_s:
        return max(pace.lease_s, needed_s)
    return held_s if 2 * needed_s > pace.lease_s else pace.lease_s


def silent_since_s(lease_gone_s: float, last_call_s: float, watcher_started_s: float, pace: Pace) -> float:
    """On the watcher's clock, a time that is after the guard's clock restarted and after the fault."""
    return max(lease_gone_s - pace.lease_s, last_call_s, watcher_started_s) + pace.renew_s


def brake_is_on(silent_hosts: int, all_hosts: int) -> bool:
    """Many hosts at once is more likely a switch, and their jobs are alive."""
    return silent_hosts > BRAKE_HOSTS and silent_hosts > BRAKE_SHARE * all_hosts


def stay_out_s(earlier_losses: int, limits: Limits) -> float:
    """For a host that is back. Its first loss costs it nothing."""
    return min(limits.flap_wait_s * 2.0 ** min(earlier_losses - 1, 30), limits.max_flap_wait_s) if earlier_losses else 0


def hold_after_s(timer_s: float) -> float:
    """Two thirds of the scheduler's timer are left when it misses a run, less the time that it takes to say so."""
    return max(0, timer_s / 3 - _REPORT_LAG_S)
