"""What becomes of the jobs on a silent host, as the watcher decides and as the guard obeys."""

from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from ..durations import show_duration
from .records import Run, Scene, Stage, Terms, Verdict
from .timing import Limits, job_wait_s, longest_wait_s

_ROUNDING_S = 2
"""Schedulers count in whole seconds."""


class Move(Struct, frozen=True):
    runs: tuple[Run, ...]
    reason: str


class Leave(Struct, frozen=True):
    reason: str
    due_s: float | None = None
    """The silence at which the answer will change."""


def judge_silence(
    terms: Terms, scene: Scene, silence_s: float, whole_host: bool, limits: Limits, brake: bool = False
) -> Move | Leave:
    """For a host whose lease is gone, and that has answered no probe since."""
    if terms.unarmed:
        return Leave(f"its guard freezes nothing: {terms.unarmed}")
    if scene.excuse:
        return Leave(scene.excuse)
    if not scene.runs:
        return Leave("it runs no job")
    waits_s: dict[Run, float] = {}
    stay = ""
    for run in scene.runs:
        wait_s = terms.waits.of(run.job)
        if run.ending and wait_s is None:
            wait_s = terms.waits.default_s
        if run.pinned or wait_s is None:
            stay = f"job {run.label} is left to the scheduler's timer: {run.pinned or 'its guard does not freeze it'}"
        else:
            # The guard knows nothing of a job that has no step on its host just now. Waiting longer is always safe.
            earned_s = job_wait_s(run.age_s - silence_s, run.timer_s, limits, run.lost_after_s)
            waits_s[run] = max(wait_s, longest_wait_s(run.timer_s, limits) if brake else earned_s)
    if stay and (whole_host or not waits_s):
        return Leave(stay)
    due_s = max(waits_s.values()) if whole_host else min(waits_s.values())
    if silence_s < due_s:
        return Leave(f"the wait is {show_duration(due_s)}", due_s)
    runs = tuple(run for run, wait_s in waits_s.items() if silence_s >= wait_s)
    return Move(runs, f"no lease and no TCP answer for {show_duration(silence_s)}")


def judge_death(scene: Scene, proof: str) -> Move | Leave:
    """For a host that is known to be off. Nothing there can run twice, so nothing waits."""
    runs = tuple(run for run in scene.runs if not run.pinned)
    return Move(runs, proof) if runs and not scene.excuse else Leave(scene.excuse or "it runs no job that can move")


def is_superseded(known: Run | None, age_s: float, now: Run, has_younger_twin: bool) -> bool:
    """Whether `now`, the scheduler's word on a job, proves that a start of this age on a worker is an old copy."""
    if not (now.elsewhere or has_younger_twin):
        return False
    if known:
        return now.number > known.number
    return now.number > 0 and not now.pinned and now.age_s + _ROUNDING_S < age_s


def is_same_start(known: Run | None, age_s: float, now: Run, has_younger_twin: bool) -> bool:
    """Whether `now` describes a start of this age on a worker. A run that began after it is a later start."""
    if now.elsewhere:
        return False
    if known:
        return now.number == known.number
    return not has_younger_twin and now.age_s + _ROUNDING_S >= age_s


class Fate(Enum):
    RUN = "run"
    FREEZE = "freeze"
    KILL = "kill"


def fate_of_start(job: str | None, number: int | None, verdicts: Iterable[Verdict]) -> Fate:
    """What the verdicts on a host mean for a start there. Its job and number are None while they are unknown."""
    fate = Fate.RUN
    for verdict in verdicts:
        if verdict.stage is Stage.ASKED or (verdict.stage is Stage.CLEARED and job is None):
            continue
        if job is None:
            fate = Fate.FREEZE
        elif any(run.job == job and (number is None or number + run.ending <= run.number) for run in verdict.runs):
            if verdict.stage in (Stage.DROPPED, Stage.CLEARED):  # a launch can arrive late
                return Fate.KILL
            fate = Fate.FREEZE
    return fate
