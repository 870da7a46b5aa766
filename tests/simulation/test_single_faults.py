"""One fault at a time. Besides what each test asserts, the referee judges every freeze, thaw, kill and requeue."""

import itertools
from functools import partial

import pytest

from .network import CONTROLLER, WORKER
from .scheduler import ELSEWHERE
from .tripwire import CALL
from .world import CUTS, World

SEEDS = range(6)
SILENCING_CUTS = ["total", "outbound"]


def test_a_young_job_is_dropped_within_4_s_of_a_power_loss(whole_host):
    for seed in range(30):
        with World(whole_host, seed) as world:
            job = world.start_job(age_s=seed * 0.8)
            lost_s = world.clock.now_s
            world.power_off(6)
            world.settle()
            assert world.scheduler.dropped_s[job.id] - lost_s < 4
            assert job.host == ELSEWHERE


@pytest.mark.parametrize("kind", SILENCING_CUTS)
def test_a_long_cut_moves_the_job_and_the_host_comes_back(whole_host, kind):
    for seed in SEEDS:
        with World(whole_host, seed) as world:
            job = world.start_job()
            old_copy = job.copy
            world.cut(kind, 8)
            world.settle()
            assert (job.host, job.number, old_copy.alive) == (ELSEWHERE, 1, False)


@pytest.mark.parametrize("kind", CUTS)
@pytest.mark.parametrize(("age_s", "cut_s"), [(0, 1), (0, 2.99), (100, 9.99)])
def test_a_cut_shorter_than_the_wait_moves_nothing(whole_host, kind, age_s, cut_s):
    for seed in SEEDS:
        with World(whole_host, seed) as world:
            job = world.start_job(age_s=age_s)
            world.cut(kind, cut_s)
            world.settle()
            assert job.number == 0
            assert job.copy.runs


def test_a_cut_that_heals_around_the_verdict_never_leaves_two_copies(whole_host):
    moved = set()
    for seed in range(40):
        with World(whole_host, seed) as world:
            job = world.start_job()
            world.cut("total", 2.9 + seed / 40)
            world.settle()
            moved.add(job.number)
    assert moved == {0, 1}


def test_a_young_job_waits_for_an_old_one_only_where_the_host_fails_as_a_whole(whole_host):
    with World(whole_host) as world:
        old, young = world.start_job(age_s=200), world.start_job()
        world.cut("total", 10)
        world.settle()
        assert (old.number, young.number) == (0, 0 if whole_host else 1)


def test_a_wait_grows_while_the_job_runs(whole_host):
    with World(whole_host) as world:
        job = world.start_job()
        world.run(70)
        world.cut("total", 6.9)
        world.settle()
        assert job.number == 0


@pytest.mark.parametrize("fault", ["total", "from the watcher", "power"])
def test_a_job_that_cannot_be_requeued_is_never_frozen_or_dropped(whole_host, fault):
    with World(whole_host) as world:
        pinned, other = world.start_job(pinned=True), world.start_job()
        assert pinned.copy.learnt
        world.power_off(20) if fault == "power" else world.cut(fault, 20)
        world.run(19.9)
        assert list(world.scheduler.dropped_s) == ([] if whole_host or fault == "from the watcher" else [other.id])
        world.settle()
        assert pinned.id not in world.scheduler.dropped_s


@pytest.mark.parametrize(
    "outage",
    [World.stop_etcd, World.kill_watcher, World.kill_guard, World.restart_guard, World.stall_watch],
    ids=lambda outage: outage.__name__,
)
def test_a_single_outage_moves_nothing_and_pauses_nothing_over_3_s(whole_host, outage):
    for seed, for_s in enumerate([0.5, 2, 2.9, 3.5, 5, 30]):
        with World(whole_host, seed) as world:
            job = world.start_job()
            outage(world, for_s)
            world.settle()
            assert job.number == 0
            assert max(world.referee.pauses_s, default=0) <= 3


def test_jobs_run_on_while_etcd_is_down_and_the_controller_refuses(whole_host):
    with World(whole_host) as world:
        job = world.start_job()
        world.stop_etcd(20)
        world.kill_watcher(15)
        world.settle()
        assert (job.number, world.referee.pauses_s) == (0, [])


@pytest.mark.parametrize("first_back", ["etcd", "controller"])
def test_losing_etcd_and_the_controller_pauses_jobs_until_either_returns(whole_host, first_back):
    with World(whole_host) as world:
        job = world.start_job()
        world.stop_etcd(10 if first_back == "etcd" else 20)
        world.cut("from the watcher", 10 if first_back == "controller" else 20)
        world.run(9)
        assert not job.copy.runs
        world.run(3)
        assert job.copy.runs
        world.settle()
        assert job.number == 0


@pytest.mark.parametrize("kind", ["from the watcher", "inbound"])
def test_a_job_is_frozen_before_the_schedulers_own_timer_requeues_it(whole_host, kind):
    for seed in range(3):
        with World(whole_host, seed, timer_s=60) as world:
            job = world.start_job()
            world.run(seed * 2)
            world.cut(kind, 65)
            world.settle()
            assert world.scheduler.timed_out == [job.id]


def test_a_held_job_is_thawed_when_the_scheduler_reaches_it_again(whole_host):
    with World(whole_host, timer_s=60) as world:
        job = world.start_job()
        world.cut("from the watcher", 55)
        world.run(54)
        assert not job.copy.runs
        world.settle()
        assert job.number == 0


def test_a_watcher_that_crashes_at_any_call_still_sees_the_verdict_through(whole_host):
    for calls in itertools.count():
        with World(whole_host, seed=calls) as world:
            job = world.start_job()
            world.controller.tripwire.arm(CALL, calls, partial(world.kill_watcher, 0.5))
            world.cut("total", 10)
            world.settle()
            assert (job.host, job.number) == (ELSEWHERE, 1)
            if world.controller.tripwire.action:
                break
    assert calls > 20


def test_an_idle_host_that_stays_off_is_forgotten_and_guarded_again_when_it_returns():
    with World(whole_host=False) as world:
        world.run(5)
        world.power_off(3800)
        world.run(3700)
        assert world.controller.roster.record("worker").terms is None
        assert not world.scheduler.barred
        world.settle()
        assert world.controller.roster.record("worker").lease


def test_an_old_job_moves_as_soon_as_its_host_has_rebooted(whole_host):
    with World(whole_host) as world:
        job = world.start_job(age_s=3600)
        world.power_off(20)
        world.run(25)
        assert job.host == ELSEWHERE
        world.settle()


def test_neither_guard_nor_watcher_goes_by_a_wall_clock(whole_host):
    def story(step_s):
        with World(whole_host) as world:
            world.start_job()
            world.cut("total", 8)
            world.run(1)
            world.step_wall_clock(WORKER, step_s)
            world.step_wall_clock(CONTROLLER, min(step_s, 0))  # forwards, the scheduler reports an older job
            world.settle()
        return [line for line in world.referee.story if "wall clock" not in line]

    assert story(-3600) == story(0) == story(3600)
