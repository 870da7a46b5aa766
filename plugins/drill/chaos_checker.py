"""Judges a soak by what the jobs wrote and by the scheduler's final state, never by mulligan's own records."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from .jobs import Beat

_FREEZE_S = 1
"""What a guard that is back may take to act on a verdict."""

Run = Sequence[Beat]
"""The lines of one start, from all of its nodes, in order of time."""


class Ending(NamedTuple):
    """As the scheduler has it."""

    state: str
    in_queue: bool = False
    success: bool = False


class Trace(NamedTuple):
    name: str
    ending: Ending | None
    """None if the scheduler does not know the job."""
    beats: Sequence[Beat]
    nodes: int = 1
    alive: bool = False
    """Some process of it still holds its file's lock."""


class Unguarded(NamedTuple):
    """A host was cut while its guard was dead, until both were back. Promise 2 does not cover that."""

    host: str
    since: float
    until: float


class Findings(NamedTuple):
    """One line for each job or host."""

    lost: list[str]
    overlapping: list[str]
    stuck: list[str]
    out_of_service: list[str]
    overlapping_unguarded: list[str]
    restarted: int

    @property
    def promises_kept(self) -> bool:
        return not (self.lost or self.overlapping or self.stuck or self.out_of_service)


def check(
    traces: Iterable[Trace], healthy: Collection[str], in_service: Collection[str], unguarded: Collection[Unguarded]
) -> Findings:
    lost, overlapping, stuck, excused, restarted = [], [], [], [], 0
    for trace in traces:
        runs = _runs(trace.beats)
        restarted += len(runs) > 1
        if why := _why_stuck(trace):
            stuck.append(f"{trace.name}: {why}")
        if why := _why_lost(trace, runs):
            lost.append(f"{trace.name}: {why}")
        pairs = [(old, new) for old, new in combinations(runs, 2) if old[-1].time >= new[0].time]
        if covered := [pair for pair in pairs if not _is_excused(*pair, unguarded)]:
            overlapping.append(f"{trace.name}: {_describe(*covered[0])}")
        elif pairs:
            excused.append(f"{trace.name}: {_describe(*pairs[0])}")
    return Findings(lost, overlapping, stuck, sorted(set(healthy) - set(in_service)), excused, restarted)


def _runs(beats: Iterable[Beat]) -> list[Run]:
    runs: dict[str, list[Beat]] = {}
    for beat in sorted(beats):
        runs.setdefault(beat.run, []).append(beat)
    return list(runs.values())


def _why_stuck(trace: Trace) -> str:
    if trace.ending and trace.ending.in_queue:
        return f"still in the queue as {trace.ending.state}"
    return "it has left the queue, but a copy of it is still there" if trace.alive else ""


def _why_lost(trace: Trace, runs: Sequence[Run]) -> str:
    if not trace.ending:
        return "the scheduler has no record of it"
    if trace.ending.in_queue:
        return ""
    if not trace.ending.success:
        return f"it ended as {trace.ending.state}"
    # An earlier start's end does not count: the later one would have overwritten its results (Slurm ticket 1985).
    said = [beat.what for beat in runs[-1]] if runs else []
    if "done" not in said or (trace.nodes > 1 and said.count("rank-done") < trace.nodes):
        return f"it ended as {trace.ending.state}, but its last start did not finish"
    return ""


def _is_excused(old: Run, new: Run, unguarded: Collection[Unguarded]) -> bool:
    """Only if the old copy made each late write on a host whose guard was dead or not yet back."""
    return all(
        any(spell.host == beat.host and spell.since <= beat.time <= spell.until + _FREEZE_S for spell in unguarded)
        for beat in old
        if beat.time >= new[0].time
    )


def _describe(old: Run, new: Run) -> str:
    return (
        f"a copy wrote on {old[-1].host} {old[-1].time - new[0].time:.2f} s after "
        f"the next began on {new[0].host}, at {new[0].time:.2f}"
    )
