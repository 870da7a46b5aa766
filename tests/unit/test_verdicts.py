"""What the watcher decides about a silent host, and what its guard makes of that."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mulligan.common.policy.records import Run, Scene, Stage, Terms, Verdict, Waits
from mulligan.common.policy.timing import Limits, freeze_after_s
from mulligan.common.policy.verdicts import Fate, Leave, Move, fate_of_start, judge_silence


def run(job, number=0, pinned=""):
    return Run(job, number, job, age_s=10, timer_s=300, pinned=pinned)


def verdict(stage, job="young", number=5, boot_id="boot"):
    return Verdict("id", "n1", boot_id, (run(job, number),), stage, "a test")


def fate(job, number, *verdicts):
    return fate_of_start(job, number, verdicts)


YOUNG, OLD, UNVOUCHED, PINNED = run("young"), run("old"), run("unvouched"), run("pinned", pinned="it is interactive")
TERMS = Terms("boot", "192.0.2.1", 6818, Waits(3, {"old": 60, "unvouched": None}))
LIMITS = Limits(2, 30, 0)

seeded = settings(derandomize=True, database=None, deadline=None)
jobs = st.sampled_from("abcd")
waits_s = st.floats(2, 200)
any_terms = st.builds(
    lambda waits: replace(TERMS, waits=waits), st.builds(Waits, waits_s, st.dictionaries(jobs, st.none() | waits_s))
)
any_run = st.builds(run, jobs, pinned=st.sampled_from(["", "", "", "no"]))
any_scene = st.lists(any_run, unique_by=lambda run: run.job).map(tuple).map(Scene)
any_verdicts = st.lists(st.builds(verdict, st.sampled_from(Stage), jobs, st.integers(0, 3)), max_size=4)


@pytest.mark.parametrize(
    ("runs", "silence_s", "whole_host", "answer"),
    [
        ((), 999, False, Leave("it runs no job")),
        ((YOUNG,), 2.9, False, Leave("the wait is 3 s", 3)),
        ((YOUNG,), 3, True, Move((YOUNG,), "no lease and no TCP answer for 3 s")),
        ((YOUNG, OLD), 4, False, Move((YOUNG,), "no lease and no TCP answer for 4 s")),
        ((YOUNG, OLD), 4, True, Leave("the wait is 60 s", 60)),
        ((YOUNG, OLD), 60, True, Move((YOUNG, OLD), "no lease and no TCP answer for 60 s")),
        ((YOUNG, PINNED), 4, False, Move((YOUNG,), "no lease and no TCP answer for 4 s")),
        ((YOUNG, PINNED), 999, True, Leave("job pinned is left to the scheduler's timer: it is interactive")),
        (
            (UNVOUCHED,),
            999,
            False,
            Leave("job unvouched is left to the scheduler's timer: its guard does not freeze it"),
        ),
    ],
)
def test_a_job_moves_when_its_wait_is_over(runs, silence_s, whole_host, answer):
    assert judge_silence(TERMS, Scene(runs), silence_s, whole_host, LIMITS) == answer


def test_a_guard_that_freezes_nothing_leaves_its_jobs_to_the_scheduler():
    terms = replace(TERMS, unarmed="it has no freezer")
    assert judge_silence(terms, Scene((YOUNG,)), 999, False, LIMITS) == Leave(
        "its guard freezes nothing: it has no freezer"
    )


def test_a_planned_silence_moves_nothing():
    assert judge_silence(TERMS, Scene((YOUNG,), excuse="it is rebooting"), 999, True, LIMITS) == Leave(
        "it is rebooting"
    )


def test_an_old_job_with_no_step_on_the_host_still_gets_its_long_wait():
    scene = Scene((replace(YOUNG, age_s=604),))
    assert judge_silence(TERMS, scene, 4, True, Limits(3, 180, 0.1)) == Leave("the wait is 60 s", 60)


def test_the_brake_lengthens_a_wait_and_shortens_none():
    assert judge_silence(TERMS, Scene((YOUNG,)), 4, False, LIMITS, brake=True) == Leave("the wait is 30 s", 30)
    assert judge_silence(TERMS, Scene((OLD,)), 40, False, LIMITS, brake=True) == Leave("the wait is 60 s", 60)


@seeded
@given(any_terms, any_scene, st.floats(0, 400), st.booleans(), st.booleans())
def test_whatever_moves_can_be_requeued_and_is_already_frozen(terms, scene, silence_s, whole_host, brake):
    answer = judge_silence(terms, scene, silence_s, whole_host, LIMITS, brake)
    if isinstance(answer, Move):
        assert answer.runs == scene.runs if whole_host else answer.runs
        for moved in answer.runs:
            assert not moved.pinned
            assert freeze_after_s(moved.job, [terms.waits]) < silence_s


@seeded
@given(any_terms, any_scene, st.floats(0, 200), st.booleans())
def test_a_leave_says_exactly_when_it_will_change(terms, scene, silence_s, whole_host):
    answer = judge_silence(terms, scene, silence_s, whole_host, LIMITS)
    if isinstance(answer, Leave) and answer.due_s:
        assert judge_silence(terms, scene, answer.due_s - 0.01, whole_host, LIMITS) == answer
        assert isinstance(judge_silence(terms, scene, answer.due_s, whole_host, LIMITS), Move)
    elif isinstance(answer, Leave):
        assert judge_silence(terms, scene, 1e9, whole_host, LIMITS) == answer


@pytest.mark.parametrize(
    ("stage", "expected"),
    [(Stage.HELD, Fate.FREEZE), (Stage.DECIDED, Fate.FREEZE), (Stage.DROPPED, Fate.KILL), (Stage.CLEARED, Fate.KILL)],
)
@pytest.mark.parametrize("number", [4, 5, None])
def test_a_named_start_is_killed_only_once_the_scheduler_has_dropped_it(stage, number, expected):
    assert fate("young", number, verdict(stage)) is expected


@pytest.mark.parametrize("stage", Stage)
@pytest.mark.parametrize(("job", "number"), [("young", 6), ("other", 5), ("other", None)])
def test_a_later_start_and_another_job_run_on(stage, job, number):
    assert fate(job, number, verdict(stage)) is Fate.RUN


@seeded
@given(any_verdicts)
def test_an_unidentified_start_is_frozen_under_any_open_verdict_but_never_killed(verdicts):
    any_open = any(verdict.stage not in (Stage.ASKED, Stage.CLEARED) for verdict in verdicts)
    assert fate(None, None, *verdicts) is (Fate.FREEZE if any_open else Fate.RUN)


@seeded
@given(jobs, st.none() | st.integers(0, 4), any_verdicts)
def test_the_harshest_verdict_wins_in_any_order(job, number, verdicts):
    alone = [fate(job, number, verdict) for verdict in verdicts]
    assert fate(job, number, *verdicts) is max(alone, key=[Fate.RUN, Fate.FREEZE, Fate.KILL].index, default=Fate.RUN)
