"""The limits that docs/failover.md states. Each of these fails until its gap is closed."""

import pytest

from .world import World

pytestmark = pytest.mark.xfail(strict=True, raises=AssertionError, reason="a known gap")


def test_a_launch_that_arrives_as_the_cut_heals_is_frozen_before_it_is_requeued(whole_host):
    for seed in range(60):
        with World(whole_host, seed) as world:
            world.cut("total", 3.1 + seed / 100)
            world.scheduler.submit()
            world.scheduler.delays_s["drop"] = 0.2
            world.settle()


def test_a_job_that_started_while_the_watcher_was_down_is_frozen_on_a_cut(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.kill_watcher(5)
        world.start_job()
        world.cut("total", 65)
        world.settle()


def test_a_job_cut_from_the_scheduler_is_frozen_though_the_watcher_is_cut_from_etcd(whole_host):
    with World(whole_host, timer_s=60) as world:
        world.start_job()
        world.cut("watcher from etcd", 65)
        world.cut("from the watcher", 65)
        world.settle()


def test_a_stale_copy_stays_still_after_a_pause_that_the_workers_uptime_missed(whole_host):
    with World(whole_host) as world:
        world.start_job()
        world.pause_worker(8, uptime_stops=True)
        world.cut("total", 12)
        world.settle()
