"""`mulligan pause` and `unpause`. The referee judges every freeze, thaw, kill and requeue here too."""

import itertools

import pytest

from mulligan.common.calls.switch import Switchboard

from . import referee
from .network import WORKER
from .scheduler import ELSEWHERE
from .world import World

TOLD = [("watcher", "etcd"), ("watcher",), ("etcd",)]


@pytest.mark.parametrize("told", TOLD, ids="+".join)
def test_in_a_pause_a_cut_freezes_and_moves_nothing_and_afterwards_it_does(whole_host, told):
    with World(whole_host) as world:
        job = world.start_job()
        world.throw_switch(True, told)
        world.run(2.5)
        world.kill_watcher(1)
        world.kill_guard(1)
        world.run(2)
        world.cut("total", 20)
        world.run(22)
        assert (job.number, job.copy.runs, world.referee.pauses_s, world.scheduler.barred) == (0, True, [], False)
        world.settle()
        world.cut("total", 8)
        world.settle()
        assert (job.host, job.number) == (ELSEWHERE, 1)


def test_a_host_that_was_cut_in_the_pause_is_left_to_the_scheduler_after_it(whole_host):
    with World(whole_host) as world:
        job = world.start_job()
        world.throw_switch(True)
        world.run(2)
        world.cut("total", 40)
        world.run(5)
        world.throw_switch(False)
        world.settle()
        assert (job.number, world.referee.pauses_s) == (0, [])


def test_a_host_that_was_lost_just_before_the_pause_gets_a_whole_wait_after_it(whole_host):
    with World(whole_host) as world:
        job = world.start_job()
        world.power_off(30)
        world.run(2.5)
        world.throw_switch(True)
        world.run(10)
        world.throw_switch(False)
        unpaused_s = world.clock.now_s
        world.settle()
        assert 3 < world.scheduler.dropped_s[job.id] - unpaused_s < 5


def test_a_copy_that_a_verdict_names_stays_frozen_until_the_pause_is_over(whole_host):
    with World(whole_host) as world:
        job = world.start_job()
        old = job.copy
        world.cut("total", 8)
        world.run(6)
        world.throw_switch(True)
        world.run(30)
        assert (job.number, old.alive, old.runs) == (1, True, False)
        world.settle()
        assert not old.alive


def test_a_copy_that_the_schedulers_timer_replaced_while_frozen_is_not_thawed_by_a_pause(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.scheduler.ends_old_copies = False
        old = world.start_job().copy
        world.cut("total", 70)
        world.run(1)
        world.throw_switch(True)
        world.run(90)
        assert (old.stale, old.runs) == (True, False)
        world.settle()


def test_an_old_copy_is_left_alone_in_a_pause_and_ended_after_it(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.scheduler.ends_old_copies = False
        old = world.start_job().copy
        world.throw_switch(True)
        world.run(2)
        world.cut("total", 70)
        world.run(200)
        assert (old.stale, old.runs) == (True, True)
        world.throw_switch(False)
        world.run(4)
        assert not old.alive


def _pause_without_etcd_then_cut(world):
    job = world.start_job()
    world.stop_etcd(10)
    world.run(1)
    world.throw_switch(True)
    world.run(4)
    world.cut("total", 40)
    world.kill_watcher(1)
    world.run(2)
    world.throw_switch(False)
    world.settle()
    return job


def test_without_etcd_a_pause_still_stops_freezes_and_the_old_terms_are_not_trusted(whole_host):
    for seed in range(4):
        with World(whole_host, seed) as world:
            job = _pause_without_etcd_then_cut(world)
            assert (job.host, job.number, world.referee.pauses_s) == (WORKER, 0, [])


def test_a_watcher_that_trusted_the_old_terms_would_run_a_job_twice(whole_host, monkeypatch):
    monkeypatch.setattr(Switchboard, "doubts", lambda board, terms: False)
    with pytest.raises(AssertionError, match=referee.REQUEUED_RUNNING), World(whole_host) as world:
        _pause_without_etcd_then_cut(world)


@pytest.mark.parametrize("etcd_down_s", [0, 5])
def test_no_timing_of_a_pause_and_an_unpause_around_a_cut_runs_a_job_twice(whole_host, etcd_down_s):
    moved = 0
    timings = itertools.product((-3, -1.2, -0.5, 0.1, 2.9, 3.5, 3.8), (0.2, 1.1, 4))
    for seed, (pause_at_s, for_s) in enumerate(timings):
        with World(whole_host, seed) as world:
            job = world.start_job()
            if etcd_down_s:
                world.stop_etcd(etcd_down_s)
            world.clock.after(4 + pause_at_s, lambda: world.throw_switch(True))
            world.clock.after(4 + pause_at_s + for_s, lambda: world.throw_switch(False))
            world.run(4)
            world.cut("total", 13)
            world.settle()
            moved += job.number
    assert 0 < moved < seed, "the timings must reach both outcomes to prove much"
