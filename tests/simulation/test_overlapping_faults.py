"""Sequences that take two or three things going wrong together."""

import pytest

from mulligan.common.policy.timing import SHORTEST_TIMER_S

from .network import WORKER
from .world import World


def test_a_jobs_next_start_on_the_same_host_is_not_taken_for_the_stale_one(whole_host):
    for seed in range(4):
        with World(whole_host, seed, timer_s=60) as world:
            job = world.start_job(returns=True)
            world.cut("from the watcher", 65)
            world.cut("from etcd", 68)  # so the verdict is still open when the job comes back
            world.settle()
            assert (job.host, job.number) == (WORKER, 1)


def test_a_guard_that_returns_late_leaves_a_jobs_next_start_alone(whole_host):
    for seed in range(4):
        with World(whole_host, seed) as world:
            job = world.start_job(returns=True)
            world.cut("total", 6)
            world.run(5)
            world.kill_guard(90)
            world.run(89)
            assert job.copy.runs
            world.scheduler.delays_s["describe"] = 0.1
            world.settle()
            assert (job.host, job.number) == (WORKER, 1)


def test_the_terms_of_an_earlier_boot_move_no_job_that_still_runs(whole_host):
    with World(whole_host) as world:
        world.stop_etcd(10)
        world.power_off(2)
        world.run(4)
        world.start_job()
        world.cut("total", 15)
        world.settle()


def test_a_watcher_that_restarts_keeps_a_held_job_frozen(whole_host):
    for seed in range(6):
        with World(whole_host, seed, timer_s=60) as world:
            job = world.start_job()
            world.cut("from the watcher", 65)
            world.run(52)
            assert not job.copy.runs
            world.kill_watcher(0.5)
            world.scheduler.delays_s["out_of_touch"] = 0.2
            world.settle()


@pytest.mark.parametrize("kind", ["total", "from etcd"])
def test_a_stale_watch_moves_no_job_whose_guard_has_its_lease_again(whole_host, kind):
    for seed in range(4):
        with World(whole_host, seed) as world:
            job = world.start_job()
            world.cut(kind, 2.7)
            world.run(2.65)
            world.stall_watch(10)
            world.cut("from the watcher", 10)
            world.settle()
            assert job.number == 0


def test_failing_a_host_takes_no_job_that_came_after_the_last_look():
    with World(whole_host=True) as world:
        world.start_job()
        world.scheduler.delays_s["drop"] = 1.5
        world.power_off(10)
        world.run(4.2)
        world.scheduler.submit(pinned=True)
        world.settle()


def test_a_job_cut_from_the_scheduler_is_frozen_though_the_watcher_restarts_just_before_the_hold(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.start_job()
        world.cut("from the watcher", 65)
        world.run(40)
        world.kill_watcher(1)
        world.settle()


def test_a_copy_that_the_scheduler_gave_up_while_the_watcher_was_down_stays_frozen(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.start_job()
        world.kill_watcher(63)
        world.cut("total", 65)
        world.settle()


@pytest.mark.parametrize("timer_s", [SHORTEST_TIMER_S, 60])
def test_a_job_that_started_while_the_watcher_was_down_is_frozen_ahead_of_the_schedulers_timer(whole_host, timer_s):
    with World(whole_host, timer_s=timer_s) as world:
        world.kill_watcher(5)
        job = world.start_job()
        world.cut("total", timer_s + 5)
        world.settle()
        assert world.scheduler.timed_out == [job.id]


def test_a_job_that_the_guard_could_not_ask_about_outlives_a_cut_shorter_than_the_timer(whole_host):
    with World(whole_host) as world:
        world.kill_watcher(5)
        job = world.start_job(pinned=True)
        world.cut("total", 40)
        world.run(17)
        assert job.copy.runs
        world.run(24)
        assert (job.number, job.copy.runs) == (0, True)
        world.settle()


@pytest.mark.parametrize("etcd_too", [False, True])
def test_a_job_that_the_guard_cannot_ask_about_runs_on_while_the_watcher_is_down(whole_host, etcd_too):
    with World(whole_host, timer_s=3000, max_wait_s=600) as world:
        world.start_job(age_s=6000)  # its long wait would make the guard's calls rare
        world.kill_watcher(70)
        world.start_job()
        if etcd_too:
            world.stop_etcd(60)
        world.settle()
        assert world.referee.pauses_s == []
