"""Who waits how long."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mulligan.common.policy.records import Pace, Run, Waits
from mulligan.common.policy.timing import (
    BLIND_WAIT_S,
    CLOCK_DRIFT,
    HEADROOM,
    LEASE_S,
    QUICKEST,
    SHORTEST_TIMER_S,
    SLOWEST,
    GuardClock,
    Limits,
    binding_waits,
    brake_is_on,
    draft_waits,
    freeze_after_s,
    hold_after_s,
    job_wait_s,
    next_waits,
    pace_for,
    silent_since_s,
)

LIMITS = Limits(min_wait_s=3, max_wait_s=180, wait_fraction=0.1)
NEVER_CALLED = float("-inf")


def run(age_s=0, timer_s=2400, pinned=""):
    return Run("job", 0, "job", age_s, timer_s, pinned)


seeded = settings(derandomize=True, database=None, deadline=None)
ages_s = st.floats(0, 100) | st.floats(0, 1e7)
timers_s = st.floats(SHORTEST_TIMER_S, 1e5)
waits_s = st.floats(LEASE_S, 3600)
paces = st.builds(pace_for, st.integers(1, 20_000), st.just(1000))
any_limits = st.builds(lambda a, b, share: Limits(min(a, b), max(a, b), share), waits_s, waits_s, st.floats(0, 1))
any_run = st.builds(run, ages_s, timers_s, st.sampled_from(["", "", "it is interactive"]))
any_runs = st.dictionaries(st.sampled_from("abcd"), st.none() | any_run)


@pytest.mark.parametrize(
    ("age_s", "timer_s", "wait_s"),
    [(0, 2400, 3), (30, 2400, 3), (600, 2400, 60), (86400, 2400, 180), (86400, 60, 36), (0, 1, LEASE_S)],
)
def test_a_wait_is_a_tenth_of_the_run_time_within_its_limits(age_s, timer_s, wait_s):
    assert job_wait_s(age_s, timer_s, LIMITS) == pytest.approx(wait_s)


@seeded
@given(ages_s, ages_s, timers_s, any_limits)
def test_a_wait_only_grows_and_stays_well_under_the_schedulers_timer(age_s, later_s, timer_s, limits):
    now_s, then_s = job_wait_s(age_s, timer_s, limits), job_wait_s(age_s + later_s, timer_s, limits)
    assert LEASE_S <= now_s <= then_s <= min(limits.max_wait_s, timer_s * 2 / 3)


@pytest.mark.parametrize(
    ("runs", "whole_host", "waits"),
    [
        ({}, True, Waits(3)),
        ({"a": run(5), "b": run(600)}, False, Waits(3, {"b": 60})),
        ({"a": run(5), "b": run(600)}, True, Waits(60)),
        ({"a": run(5), "b": run(pinned="no")}, False, Waits(3, {"b": None})),
        ({"a": run(5), "b": run(pinned="no")}, True, Waits(180, {"b": None})),
    ],
)
def test_a_host_that_fails_as_a_whole_goes_by_its_longest_wait(runs, whole_host, waits):
    assert draft_waits(runs, whole_host, LIMITS) == waits


@seeded
@given(any_runs, any_runs, st.booleans(), any_limits)
def test_only_a_job_known_to_be_requeueable_gets_a_wait_and_never_too_short_a_one(before, runs, whole_host, limits):
    waits = next_waits(next_waits(None, before, whole_host, limits), runs, whole_host, limits)
    for job, known in runs.items():
        if known is None or known.pinned:
            assert waits.of(job) is None
        else:
            assert job_wait_s(known.age_s, known.timer_s, limits) <= waits.of(job) <= limits.max_wait_s


@seeded
@given(any_runs, st.booleans(), any_limits)
def test_the_same_jobs_need_no_new_terms(runs, whole_host, limits):
    published = next_waits(None, runs, whole_host, limits)
    assert next_waits(published, runs, whole_host, limits) is published


@seeded
@given(st.floats(0, 30), st.booleans())
def test_a_job_under_30_s_old_waits_exactly_the_minimum(age_s, whole_host):
    assert next_waits(None, {"a": run(age_s)}, whole_host, LIMITS) == Waits(3)


@pytest.mark.parametrize("whole_host", [True, False])
def test_an_ageing_job_rewrites_its_terms_under_50_times(whole_host):
    published, rewrites = None, 0
    for age_s in range(3600):
        waits = next_waits(published, {"a": run(age_s)}, whole_host, LIMITS)
        assert waits.of("a") <= job_wait_s(age_s + 1, 2400, LIMITS) * HEADROOM + 1e-9
        published, rewrites = waits, rewrites + (waits != published)
    assert rewrites < 50


@pytest.mark.parametrize("whole_host", [True, False])
def test_the_wait_of_a_job_that_ended_is_taken_back(whole_host):
    published = next_waits(None, {"old": run(600), "pinned": run(pinned="no")}, whole_host, LIMITS)
    assert next_waits(published, {}, whole_host, LIMITS) == Waits(3)


def test_a_guard_freezes_by_the_shortest_wait_that_it_may_have_published():
    promises = [Waits(3, {"a": 60, "b": None, "c": None}), Waits(3, {"a": 20, "b": None})]
    assert 19.5 < freeze_after_s("a", promises) < 20
    assert freeze_after_s("b", promises) is None
    assert freeze_after_s("c", promises) == freeze_after_s(None, promises) < 3
    assert freeze_after_s("a", []) is None


def test_a_job_with_no_published_wait_gets_the_blind_one_only_if_it_may_be_requeued_and_the_guard_is_armed():
    promises = [Waits(60, {"a": None})]
    assert binding_waits("a", True, promises) == [Waits(BLIND_WAIT_S)]
    assert binding_waits("a", False, promises) == binding_waits("b", True, promises) == promises
    assert binding_waits("a", True, []) == []


@seeded
@given(waits_s, paces, st.floats(0, 5), st.floats(0, 1e6))
def test_the_freeze_comes_before_the_verdict_whatever_the_clocks_do(wait_s, pace, expiry_late_s, offset_s):
    # The last renewal is sent at 0. The guard's clock is slow, and the watcher's is true.
    frozen_s = freeze_after_s("a", [Waits(wait_s)]) / (1 - CLOCK_DRIFT)
    verdict_s = silent_since_s(offset_s + pace.lease_s + expiry_late_s, NEVER_CALLED, 0, pace) + wait_s - offset_s
    assert frozen_s + pace.renew_s < verdict_s


@pytest.mark.parametrize(
    ("lease_gone_s", "last_call_s", "started_s", "last_word_s"),
    [(100, NEVER_CALLED, 0, 100 - LEASE_S), (100, 105, 0, 105), (100, NEVER_CALLED, 100, 100)],
)
def test_the_watcher_counts_from_the_latest_that_the_fault_can_have_been(
    lease_gone_s, last_call_s, started_s, last_word_s
):
    assert silent_since_s(lease_gone_s, last_call_s, started_s, QUICKEST) == last_word_s + QUICKEST.renew_s


def test_silence_counts_from_when_the_renewal_was_sent():
    assert GuardClock().confirmed(10).silence_s(12) == 2


def test_a_slow_answer_to_an_older_call_does_not_turn_the_clock_back():
    assert GuardClock().confirmed(10).confirmed(8).silence_s(12) == 2


def test_steady_refusals_never_add_up_to_a_freeze():
    clock = GuardClock().confirmed(0)
    for second in range(1, 100):
        clock = clock.refused(second, second)
    assert clock.silence_s(99.5) == 1


def test_only_a_call_sent_after_a_refusal_forgets_the_silence_before_it():
    clock = GuardClock().confirmed(0).refused(10, 10)
    assert clock.silence_s(10.1) == 10
    assert clock.confirmed(4).silence_s(10.1) == 6
    assert clock.confirmed(10.1).silence_s(10.1) == 0


@seeded
@given(st.lists(st.tuples(st.booleans(), st.floats(0, 10), st.floats(0, 3))))
def test_a_refusal_thaws_nothing_and_a_confirmation_freezes_nothing(calls):
    clock, now_s = GuardClock(), 0
    for refused, gap_s, took_s in calls:
        now_s += gap_s
        before_s = clock.silence_s(now_s)
        clock = clock.refused(now_s - took_s, now_s) if refused else clock.confirmed(now_s - took_s)
        assert clock.silence_s(now_s) >= before_s if refused else clock.silence_s(now_s) <= before_s


@pytest.mark.parametrize(
    ("silent", "hosts", "on"), [(3, 3, False), (4, 4, True), (4, 19, True), (4, 20, False), (201, 1000, True)]
)
def test_the_brake_needs_more_than_3_hosts_and_more_than_a_fifth(silent, hosts, on):
    assert brake_is_on(silent, hosts) is on


@seeded
@given(timers_s)
def test_a_hold_is_due_with_a_third_of_the_schedulers_timer_to_spare(timer_s):
    assert 0 <= hold_after_s(timer_s) <= timer_s / 3


def test_a_wait_fraction_of_0_gives_every_job_the_minimum():
    assert job_wait_s(86400, 2400, replace(LIMITS, wait_fraction=0)) == 3


def test_a_lapse_that_ended_in_a_refusal_does_not_freeze_a_later_job():
    clock = GuardClock().confirmed(100).refused(130, 130)
    for second in range(131, 200):
        clock = clock.refused(second, second)
    assert clock.silence_s(200, began_s=129) == 30
    assert clock.silence_s(200, began_s=190) == 1


@pytest.mark.parametrize(
    ("workers", "renew_s", "lease_s"),
    [(1, 0.4, 2), (400, 0.4, 2), (500, 0.5, 2), (1000, 1, 3), (2000, 2, 5), (5000, 5, 11), (50_000, 8, 17)],
)
def test_the_pace_follows_the_size_of_the_cluster(workers, renew_s, lease_s):
    pace = pace_for(workers, 1000)
    assert (pace.renew_s, pace.lease_s) == (renew_s, lease_s)


@seeded
@given(st.integers(1, 100_000), st.integers(1, 10_000), paces)
def test_a_pace_keeps_to_the_budget_and_then_stays(workers, budget, current):
    pace = pace_for(workers, budget, current)
    assert workers / pace.renew_s <= budget * 1.000001 or pace == SLOWEST
    assert pace_for(workers, budget, pace) == pace


def test_a_cluster_must_shrink_by_a_fifth_to_get_a_quicker_pace():
    assert [pace_for(workers, 1000, Pace(2)).renew_s for workers in (1000, 801, 800)] == [2, 2, 1]


@seeded
@given(paces, ages_s, timers_s, any_limits)
def test_at_any_pace_a_call_to_the_watcher_fits_before_a_freeze_and_that_before_the_timer(pace, age_s, timer_s, limits):
    wait_s = job_wait_s(age_s, timer_s, limits.at(pace))
    assert pace.overdue_s + pace.timeout_s() < freeze_after_s(None, [Waits(wait_s)])
    assert pace.lease_s <= min(wait_s, BLIND_WAIT_S)
    assert wait_s <= timer_s * 2 / 3
