"""The warning that a scratch is about to be too large to save."""

import os

import pytest

from mulligan.common.policy.attempts import Standing
from mulligan.common.runner.link import Look
from mulligan.common.runner.retries import Retries
from mulligan.common.runner.seat import Seat
from mulligan.common.runner.size_warning import SizeWarning

WARNING = "Past 1 MiB, it cannot be saved"


class Scheduler:
    """Of a job that was submitted with no policy."""

    def __init__(self):
        self.own, self.looks = {}, 0

    def submitted(self):
        return Standing({})

    def look(self, signalled, patient):
        self.looks += 1
        return Look(Standing(self.own))


class RunningJob:
    pid, status, signals = 1, None, frozenset()


@pytest.fixture
def seat(tmp_path):
    seat, scheduler = Seat({"retain_size": 1 << 20}, {}), Scheduler()
    seat.rules = {"attempts_cap": 9, "allowed_policies": ["reclaim", "retain"]}
    seat.holder, seat.stop_signals, seat.link = str(tmp_path), frozenset(), lambda: scheduler
    seat.make_scratch()
    return seat


def fill(seat, kib):
    with open(f"{seat.scratch}/data", "wb") as file:
        file.write(os.urandom(kib << 10))
        file.flush()
        os.fsync(file.fileno())


@pytest.mark.parametrize(("own", "warned"), [({}, False), ({"error_policy": "retain"}, True)])
def test_the_warning_goes_by_the_policy_that_set_has_given(seat, capfd, own, warned):
    retries = Retries(seat, RunningJob())
    seat.link().own = own
    fill(seat, 900)
    retries.check()
    assert (WARNING in capfd.readouterr().err) == warned


def test_a_small_scratch_costs_the_scheduler_no_call(seat, capfd):
    seat.link().own = {"error_policy": "retain"}
    fill(seat, 100)
    Retries(seat, RunningJob()).check()
    assert (seat.link().looks, capfd.readouterr().err) == (0, "")


def test_a_later_set_brings_one_warning_and_the_scheduler_is_seldom_asked(seat, capfd):
    answers = [False, True]
    warning = SizeWarning(seat, lambda: answers.pop(0))
    fill(seat, 900)
    for now_s in (0, 60, 599):
        warning.check(now_s)
    assert (answers, capfd.readouterr().err) == ([True], "")
    for now_s in (10**6, 10**7):
        warning.check(now_s)
    assert capfd.readouterr().err.count(WARNING) == 1
