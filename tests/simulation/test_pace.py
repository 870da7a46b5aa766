"""A guard in a large cluster renews less often, and keeps the same promises."""

import pytest

from mulligan.common.errors import NoAnswer
from mulligan.common.failover.pacer import Pacer
from mulligan.common.failover.roster import Roster, WatcherNotes
from mulligan.common.failover.store import Store
from mulligan.common.policy.records import Pace, Stage, Verdict
from mulligan.common.policy.timing import PATIENCE_S, QUICKEST, SLOWEST

from .network import CONTROLLER, ETCD, WORKER
from .notebook import Notebook
from .scheduler import ELSEWHERE
from .tripwire import Tripwire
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


def test_a_busy_watcher_stands_in_for_etcd_with_no_call_given_up(whole_host):
    with World(whole_host, min_wait_s=2) as world:
        start_at(world, Pace(3))
        world.stop_etcd(30)
        world.keep_servers_busy(30, delay_s=2)
        world.settle()
        assert (world.referee.pauses_s, world.network.abandoned[CONTROLLER]) == ([], 0)


def test_a_guard_gives_a_busy_etcd_more_time_and_is_quick_again_afterwards(whole_host):
    with World(whole_host, min_wait_s=20) as world:
        start_at(world, Pace(3))
        world.keep_servers_busy(120, delay_s=2)
        world.run(120)
        assert world.network.abandoned[ETCD] == 2
        assert world.referee.record().lease
        world.run(10)
        assert world.worker.store._etcd.patience_s == Pace(3).timeout_s()


def test_a_guard_takes_a_slower_pace_from_an_etcd_that_is_too_busy_for_the_lease(whole_host):
    with World(whole_host, min_wait_s=2) as world:
        world.keep_servers_busy(90, delay_s=3)
        world.run(10)
        world.set_pace(1)
        world.run(50)
        revision = world.referee.record().revision
        world.run(25)
        record = world.referee.record()
        assert (bool(record.lease), record.revision, record.terms.pace) == (True, revision, Pace(1))
        world.settle()
        world.run(5)
        job, lost_s = world.start_job(), world.clock.now_s
        world.cut("total", 10)
        world.settle()
        assert world.scheduler.dropped_s[job.id] - lost_s < 4.7


@pytest.mark.parametrize("pace", [Pace(5), SLOWEST], ids=str)
def test_a_guard_that_joins_a_large_and_busy_cluster_freezes_nothing(whole_host, pace):
    for seed in range(4):
        with World(whole_host, seed, min_wait_s=2) as world:
            start_at(world, pace)
            world.power_off(0.1)
            world.keep_servers_busy(20, delay_s=1)
            world.run(0.7)
            job = world.start_job()
            world.settle()
            assert job.host == WORKER
        assert not [line for line in world.referee.story if "froze" in line and "no renewal" in line]
        assert not world.network.abandoned.total()


@pytest.mark.parametrize(("last_boots", "ordered"), [(QUICKEST, SLOWEST), (Pace(3), SLOWEST), (Pace(3), Pace(3))])
def test_a_guard_that_is_cut_before_its_first_write_keeps_the_last_boots_promise(whole_host, last_boots, ordered):
    with World(whole_host, min_wait_s=2) as world:
        world.set_pace(last_boots.renew_s)
        world.run(2)
        world.power_off(0.1)
        world.set_pace(ordered.renew_s)
        world.run(0.1)
        grant = world.worker.store.grant_lease
        world.worker.store.grant_lease = lambda seconds: world.clock.sleep(30) or grant(seconds)
        world.run(0.6)
        job = world.start_job()
        assert job.host == WORKER
        world.cut("total", 25)
        world.run(25)
        assert job.host == ELSEWHERE


def test_guards_that_etcd_has_no_time_for_slow_the_pace_but_never_quicken_it():
    def pace_after(callers, roster):
        for number in range(callers):
            roster.acknowledge(f"new{number}")
        Pacer(roster, store, 10, world.controller.now_s).step()
        return store.read_orders().pace

    with World(whole_host=False) as world:
        store, roster = Store(world.etcd), world.controller.roster
        assert pace_after(20, roster) == Pace(3)
        restarted = Roster(Notebook(WatcherNotes, Tripwire(world.clock)), world.controller.now_s)
        assert pace_after(1, restarted) == Pace(3)
        world.run(61)
        assert pace_after(0, roster) == QUICKEST


def test_the_pace_slows_ahead_of_a_surge_and_then_fits_the_cluster_again():
    with World(whole_host=False) as world:
        store, roster, paces_s = Store(world.etcd), world.controller.roster, []
        pacer, record = Pacer(roster, store, 500, world.controller.now_s), world.referee.record()
        for second in range(40):
            roster.see({f"new{number}": record for number in range(min(50 * second, 450))}, complete=False)
            pacer.step()
            paces_s.append(store.read_orders().pace.renew_s)
            world.run(1)
    assert (paces_s[:2], max(paces_s), paces_s[-1]) == ([0.4, 2], 3, 1)


def test_a_guard_leaves_an_etcd_that_answers_too_late_more_time_than_it_takes(whole_host):
    with World(whole_host) as world:
        world.start_job()
        world.keep_servers_busy(300, delay_s=15)
        world.run(300)
        assert 5 < world.network.abandoned[ETCD] < 5 + 300 / PATIENCE_S / 2
        world.settle()


def run_until(world, condition):
    while not condition():
        assert world.clock.now_s < 100
        world.run(0.01)


def test_an_outage_just_after_the_pace_has_quickened_freezes_nothing_on_a_guard_that_is_not_at_rest(whole_host):
    for seed in range(4):
        with World(whole_host, seed, min_wait_s=2) as world:
            start_at(world, SLOWEST)
            world.kill_watcher(100)
            Store(world.etcd).create(Verdict("old", WORKER, world.worker.boot_id, (), Stage.CLEARED, "it was cut"))
            world.run(SLOWEST.renew_s + 1)
            world.set_pace(QUICKEST.renew_s)
            run_until(world, lambda: world.referee.record().terms.pace == QUICKEST)
            world.stop_etcd(10)
            world.run(10)
        assert not [line for line in world.referee.story if "froze" in line]


def start_unarmed_at(world, pace):
    world.set_pace(pace.renew_s)
    world.kill_watcher(100)
    world.power_off(0.1)
    run_until(world, lambda: (terms := world.referee.record().terms) and terms.unarmed and terms.pace == pace)


def test_a_guard_that_first_reaches_the_watcher_after_a_restart_without_etcd_freezes_nothing(whole_host):
    with World(whole_host, min_wait_s=2) as world:
        start_unarmed_at(world, SLOWEST)
        world.start_job()
        world.stop_etcd(30)
        world.kill_guard(1)
        world.controller.start_watcher()
        world.run(30)
    assert not [line for line in world.referee.story if "froze" in line]


def test_a_guard_is_armed_as_soon_as_the_watcher_has_reached_it(whole_host):
    with World(whole_host) as world:
        start_unarmed_at(world, SLOWEST)
        world.controller.start_watcher()
        run_until(world, lambda: world.worker.introduced)
        world.run(0.1)
        assert not world.referee.record().terms.unarmed


def test_what_is_learnt_during_a_write_is_published_without_waiting_for_the_next_renewal(whole_host):
    with World(whole_host) as world:
        start_at(world, SLOWEST)
        publish = world.worker.store.publish
        world.worker.store.publish = lambda *terms: world.clock.sleep(1) or publish(*terms)
        jobs = []
        for _ in range(2):
            jobs.append(world.scheduler.submit(pinned=True))
            world.run(0.7)
        world.run(2)
        assert [world.referee.record().terms.waits.of(job.id) for job in jobs] == [None, None]


def test_a_guard_whose_look_keeps_failing_still_beats_and_calls_the_watcher(whole_host):
    def fail():
        raise NoAnswer("the scheduler's folder cannot be read")

    with World(whole_host) as world:
        world.start_job()
        world.worker.glance, looks = fail, world.worker.looks
        world.stop_etcd(5)
        calls, acknowledge = [], world.controller.roster.acknowledge
        world.controller.roster.acknowledge = lambda host: calls.append(host) or acknowledge(host)
        world.run(5)
        assert calls
        assert world.worker.looks > looks


def test_a_verdict_that_the_guard_has_cleared_does_not_freeze_new_jobs_until_the_next_renewal(whole_host):
    for seed in range(4):
        with World(whole_host, seed, min_wait_s=2) as world:
            start_at(world, SLOWEST)
            world.cut("total", 45)
            run_until(world, lambda: any("copies are gone" in line for line in world.referee.story))
            world.run(0.5)
            assert not world.worker._guard.is_in_doubt()
            world.start_job()
            assert not world.referee.pauses_s
