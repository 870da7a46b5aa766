"""Where docs/promises.md allows two copies: how long the old one runs, even if the scheduler's own kill is lost."""

import pytest

from mulligan.common.policy.timing import QUICKEST

from .referee import DROPPED_UNSEEN, REQUEUED_RUNNING, STALE_THAWED
from .scheduler import ELSEWHERE
from .world import World


def test_a_launch_that_arrives_as_the_cut_heals_is_frozen_at_the_guards_next_look(whole_host):
    """The referee calls another foul if it runs for longer."""
    unseen = 0
    for seed in range(60):
        with World(whole_host, seed) as world:
            world.scheduler.ends_old_copies = False
            world.cut("total", 3.1 + seed / 100)
            world.scheduler.submit()
            world.scheduler.delays_s["drop"] = 0.2
            world.settle()
            unseen += world.referee.excuse(DROPPED_UNSEEN)
    assert unseen


@pytest.mark.parametrize("watcher_is", ["cut from etcd", "down"])
def test_a_copy_that_no_watcher_could_hold_is_ended_and_reported_before_its_age_has_doubled(whole_host, watcher_is):
    """To the guard this is a controller that is down, which must stop no job."""
    for seed, age_s in enumerate([0, 200]):
        with World(whole_host, seed, timer_s=60) as world:
            world.scheduler.ends_old_copies = False
            job = world.start_job(age_s=age_s)
            old_copy = job.copy
            world.kill_watcher(65) if watcher_is == "down" else world.cut("watcher from etcd", 65)
            world.cut("from the watcher", 65)
            world.run(65)
            assert world.referee.excuse(REQUEUED_RUNNING)
            assert world.scheduler.dropped_s == {}
            world.run(age_s + 65)
            assert (old_copy.alive, job.host, job.number) == (False, ELSEWHERE, 1)
            assert [(found.job, found.overlap_s > 0) for found in world.controller.duplicates] == [(job.id, True)]
            world.settle()


def test_a_copy_that_thaws_because_the_watcher_is_still_down_is_ended_within_30_s_of_its_return(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.scheduler.ends_old_copies = False
        job = world.start_job()
        old_copy = job.copy
        world.kill_watcher(400)
        world.cut("total", 65)
        world.run(64)
        assert not old_copy.runs
        world.run(336)
        assert world.referee.excuse(STALE_THAWED)
        world.run(31)
        assert not old_copy.alive
        assert [found.job for found in world.controller.duplicates] == [job.id]
        world.settle()


@pytest.mark.parametrize(("cut_after_s", "runs_for_s"), [(0, 3 * QUICKEST.renew_s), (4, 3)])
def test_after_a_pause_that_uptime_missed_a_copy_runs_until_the_verdict_or_the_wait(
    whole_host, cut_after_s, runs_for_s
):
    for seed in range(4):
        with World(whole_host, seed) as world:
            world.scheduler.ends_old_copies = False
            old_copy = world.start_job().copy
            world.pause_worker(8, uptime_stops=True)
            world.cut("total", 8 + cut_after_s)
            world.run(8 + runs_for_s)
            assert world.referee.excuse(STALE_THAWED)
            assert not old_copy.runs
            world.settle()
            assert not old_copy.alive
