"""A guard in a large cluster renews less often, and keeps the same promises."""

import pytest

from mulligan.common.policy.records import Pace
from mulligan.common.policy.timing import QUICKEST, SLOWEST

from .scheduler import ELSEWHERE
from .world import World

PACES = [QUICKEST, Pace(1), Pace(5), SLOWEST]


def start_at(world, pace):
    world.set_pace(pace.renew_s)
    job = world.start_job()
    world.run(world.rng.uniform(0, 1))
    assert world.referee.record().terms.pace == pace
    return job


@pytest.mark.parametrize("pace", PACES, ids=str)
def test_a_job_moves_within_the_lease_and_one_renewal(whole_host, pace):
    for seed in range(6):
        with World(whole_host, seed, min_wait_s=2) as world:
            job, lost_s = start_at(world, pace), world.clock.now_s
            world.cut("total", 30)
            world.settle()
            assert job.host == ELSEWHERE
            assert pace.lease_s <= world.scheduler.dropped_s[job.id] - lost_s < pace.lease_s + pace.renew_s + 0.7


@pytest.mark.parametrize("pace", PACES, ids=str)
@pytest.mark.parametrize("outage", [World.stop_etcd, World.kill_watcher], ids=lambda outage: outage.__name__)
def test_an_outage_freezes_nothing(whole_host, pace, outage):
    with World(whole_host, min_wait_s=2) as world:
        job = start_at(world, pace)
        outage(world, 60)
        world.settle()
        assert (job.number, world.referee.pauses_s) == (0, [])


def test_no_change_of_pace_freezes_a_job_or_lets_the_lease_lapse(whole_host):
    with World(whole_host, min_wait_s=2) as world:
        world.start_job()
        for pace in (SLOWEST, QUICKEST, Pace(5), Pace(1)):
            world.set_pace(pace.renew_s)
            world.run(9)
            assert world.referee.record().terms.pace == pace
    assert not [line for line in world.referee.story if "froze" in line or "no lease" in line]


def test_a_job_that_cannot_be_requeued_is_published_without_waiting_for_the_next_renewal(whole_host):
    for seed in range(6):
        with World(whole_host, seed) as world:
            start_at(world, SLOWEST)
            job = world.start_job(pinned=True)
            assert world.referee.record().terms.waits.of(job.id) is None


def test_a_guard_at_rest_makes_two_calls_for_each_renewal_and_writes_nothing(whole_host):
    with World(whole_host) as world:
        world.start_job(age_s=3600)
        calls, call = [], world.network.call
        world.network.call = lambda sender, *rest: calls.append(sender) or call(sender, *rest)
        revision = world.referee.record().revision
        world.run(20)
        assert calls.count("worker") == pytest.approx(2 * 20 / QUICKEST.renew_s, abs=3)
        assert world.referee.record().revision == revision
