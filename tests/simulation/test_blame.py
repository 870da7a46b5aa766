"""Promise 5: a bad host is out after a few jobs, and a broken job array disables no host."""

import os
import threading

import msgspec
import pytest

from mulligan.common.blame import warden_service
from mulligan.common.blame.ledger import Ledger
from mulligan.common.blame.petitions import Petitions
from mulligan.common.blame.warden import Warden
from mulligan.common.policy.blame import Strike
from mulligan.common.scheduler import End
from tests.simulation.farm import Farm

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("MULLIGAN_SIMULATION_SEEDS", 2))))


def go_bad(farm, *names, after_s=0):
    for name in names:
        farm.at(after_s, lambda name=name: setattr(farm.nodes[name], "bad", True))
        farm.nodes[name].bad = not after_s


@seeds
@pytest.mark.parametrize("seconds", [1, 8, 600])
@pytest.mark.parametrize("halfway", [False, True])
def test_a_black_hole_loses_no_task_however_long_the_tasks_are(seed, seconds, halfway):
    farm = Farm(seed)
    farm.submit(100 if seconds < 100 else 24, seconds=seconds)
    go_bad(farm, "n1", after_s=halfway * seconds * 1.5)
    farm.run()
    assert (set(farm.results), farm.disabled) == ({"done"}, ["n1"])
    assert farm.nodes["n1"].eaten <= (6 if seconds < 100 else 12)


@seeds
def test_two_wide_black_holes_lose_no_task(seed):
    farm = Farm(seed, hosts=10, slots=32)
    farm.submit(1000, seconds=20)
    go_bad(farm, "n1", "n2")
    farm.run()
    assert (set(farm.results), farm.disabled) == ({"done"}, ["n1", "n2"])


@seeds
def test_past_the_cap_a_bad_host_stays_in_but_its_jobs_run_again(seed):
    farm = Farm(seed, hosts=5)
    farm.submit(200)
    go_bad(farm, "n1")
    go_bad(farm, "n2", after_s=10)
    farm.run()
    assert (set(farm.results), farm.disabled, farm.nodes["n2"].out) == ({"done"}, ["n1"], "")


@seeds
def test_two_separate_jobs_at_most_are_lost(seed):
    farm = Farm(seed)
    for number in range(100):
        farm.submit(1, f"user{number % 3}")
    go_bad(farm, "n1")
    farm.run()
    assert (farm.results["eaten"] <= 2, farm.disabled) == (True, ["n1"])


@seeds
@pytest.mark.parametrize(("submissions", "tasks"), [(2, 100), (1, 1000), (200, 1)])
def test_broken_submissions_disable_no_host_and_cost_few_runs(seed, submissions, tasks):
    """Field case 9."""
    farm = Farm(seed)
    for number in range(submissions):
        farm.submit(tasks, f"user{number % 2}", seconds=0, fails=lambda task: 1)
    farm.run()
    assert not any(node.out for node in farm.nodes.values())
    assert farm.extra_runs <= 30


@seeds
@pytest.mark.parametrize("shape", ["a fixed third", "a third of the runs", "a block"])
@pytest.mark.parametrize("separate", [False, True])
def test_a_sweep_that_often_fails_disables_no_host(seed, shape, separate):
    times_s = []
    for second_opinions in (False, True):
        farm = Farm(seed, second_opinions=second_opinions)
        fixed = set(farm.random.sample(range(500), 167) if shape == "a fixed third" else range(200, 300))
        fails = (lambda task: 1 / 3) if shape == "a third of the runs" else fixed.__contains__
        for task in range(500) if separate else ():
            farm.submit(1, fails=lambda _, task=task, fails=fails: fails(task))
        farm.submit(0 if separate else 500, fails=fails)
        times_s.append(farm.run())
        assert not any(node.out for node in farm.nodes.values())
    assert times_s[1] < 1.2 * times_s[0]


def test_without_the_watcher_no_host_is_disabled_and_the_count_goes_on():
    farm = Farm(1, rule="plain")
    farm.watcher_up = False
    farm.submit(20)
    go_bad(farm, "n1")
    farm.run()
    assert (farm.nodes["n1"].closings, farm.extra_runs) == ([], 0)
    farm.watcher_up = True
    farm.run(then_s=10)
    assert farm.disabled == ["n1"]


def test_a_suspect_is_let_back_when_the_watcher_loses_the_evidence():
    farm = Farm(1)
    farm.submit(12, seconds=600)
    go_bad(farm, "n1")
    farm.at(5, lambda: (farm.restart_watcher(), setattr(farm.nodes["n1"], "bad", False)))
    farm.run()
    assert (farm.nodes["n1"].out, len(farm.nodes["n1"].closings), set(farm.results)) == ("", 1, {"done"})


def test_a_disabled_host_stays_out_until_it_is_released_and_that_clears_its_count():
    """Field case 10."""
    farm = Farm(1)
    farm.submit(30)
    go_bad(farm, "n1")
    farm.run()
    stored = msgspec.json.encode(farm.wardens["n1"].ledger)
    farm.wardens["n1"] = warden = farm.new_warden("n1", msgspec.json.decode(stored, type=Ledger))
    farm.restart_watcher()
    farm.run(then_s=4000)
    assert farm.disabled == ["n1"]
    farm.nodes["n1"].open()
    farm.run(then_s=65)
    assert (farm.disabled, warden.ledger.streak.strikes) == ([], ())


def test_on_probation_one_eaten_job_is_enough_and_the_next_rest_is_longer():
    farm = Farm(1, probation=100)
    farm.submit(1000)
    go_bad(farm, "n1")
    took_s = farm.run()
    assert 300 < took_s < 700
    assert sum(reason.startswith("mulligan: disabled") for reason in farm.nodes["n1"].closings) == 3
    assert (farm.nodes["n1"].eaten <= 8, set(farm.results)) == (True, {"done"})


def test_probation_waits_for_the_end_of_a_pause():
    farm = Farm(1, probation=100)
    farm.submit(30)
    go_bad(farm, "n1")
    farm.run()
    farm.paused = True
    farm.run(then_s=300)
    assert farm.disabled == ["n1"]
    farm.paused = False
    farm.run(then_s=1)
    assert farm.disabled == []


def test_a_host_that_is_resumed_after_long_is_judged_afresh_before_its_warden_looks():
    farm = Farm(1)
    farm.submit(30)
    go_bad(farm, "n1")
    farm.run(then_s=1000)
    farm.nodes["n1"].open()
    farm.submit(30)
    farm.run()
    assert (farm.disabled, set(farm.results)) == (["n1"], {"done"})


def test_a_job_gets_its_second_opinion_while_its_hosts_drain_hangs(monkeypatch):
    monkeypatch.setattr(warden_service, "TURN_S", 0.01)
    farm, draining, answered = Farm(1, max_consecutive_failures=1), threading.Event(), threading.Event()
    farm.nodes["n1"].close = lambda reason: (draining.set(), answered.wait())
    parts = (farm.nodes["n1"], Petitions(farm, "n1"), lambda _: "", Ledger(), lambda: farm.now)
    warden = Warden(farm.config.hosts, *parts, briefly=warden_service._briefly)
    assert warden.hear(End(Strike("1_0", "user1", farm.now, many=True)), may_rerun=True).why
    assert draining.wait(60)
    answered.set()


def test_an_array_that_breaks_on_many_hosts_at_once_asks_the_scheduler_a_few_times():
    farm = Farm(1, hosts=100, slots=1)
    farm.submit(200, seconds=1, fails=lambda task: task >= 100)
    farm.run()
    assert (farm.extra_runs >= 50, farm.listings <= 10) == (True, True)


@seeds
@pytest.mark.parametrize(("seconds", "chance"), [(8, 0.05), (120, 0.02), (120, 0.05)])
def test_slightly_flaky_tasks_disable_no_wide_host(seed, seconds, chance):
    farm = Farm(seed, hosts=10, slots=32)
    farm.submit(960, seconds=seconds, fails=lambda task: chance)
    farm.run()
    assert not any(node.out for node in farm.nodes.values())


@seeds
@pytest.mark.parametrize("seconds", [5, 120])
def test_a_moments_outage_of_every_host_disables_none(seed, seconds):
    farm = Farm(seed, slots=4)
    farm.submit(48, seconds=seconds)
    go_bad(farm, *farm.nodes, after_s=seconds)
    farm.at(seconds + 0.5, lambda: [setattr(node, "bad", False) for node in farm.nodes.values()])
    farm.run()
    assert not any(node.out for node in farm.nodes.values())


def test_a_host_that_an_admin_drained_and_resumed_is_not_disabled_for_its_old_failures():
    farm = Farm(1, slots=4, rule="plain")
    farm.submit(4)
    go_bad(farm, "n1")
    farm.at(0.01, lambda: farm.nodes["n1"].close("a new disk"))
    farm.run(then_s=60)
    assert farm.nodes["n1"].out == "a new disk"
    farm.nodes["n1"].open()
    farm.run(then_s=60)
    assert (farm.nodes["n1"].out, farm.wardens["n1"].ledger.streak.strikes) == ("", ())
