"""Old copies, proof of death and flapping."""

import pytest
from msgspec.structs import replace

from mulligan.common.config_file import parse_config
from mulligan.common.errors import MulliganError
from mulligan.common.failover.power import says_off
from mulligan.common.policy.records import Run, Scene, Stage, Verdict
from mulligan.common.policy.timing import Limits, stay_out_s
from mulligan.common.policy.verdicts import Fate, Leave, Move, fate_of_start, is_superseded, judge_death

OURS = Run("7", number=1, label="7", age_s=60, timer_s=300)


@pytest.mark.parametrize(
    ("known", "now", "twin", "expected"),
    [
        (OURS, {}, False, False),
        (OURS, {"number": 2, "age_s": 5, "elsewhere": "n2"}, False, True),
        (OURS, {"age_s": 5, "elsewhere": "n2"}, False, False),
        (None, {"age_s": 5, "elsewhere": "n2"}, False, True),
        (None, {"age_s": 59, "elsewhere": "n2"}, False, False),
        (OURS, {"number": 2, "age_s": 5}, False, False),
        (OURS, {"number": 2, "age_s": 5}, True, True),
    ],
    ids=["here", "moved", "it lost this node", "unknown, later", "unknown, as old", "only renumbered", "a twin here"],
)
def test_only_a_later_start_makes_a_copy_old(known, now, twin, expected):
    assert is_superseded(known, 60, replace(OURS, **now), twin) is expected


def test_a_verdict_on_a_job_that_was_being_requeued_spares_its_next_run():
    verdict = Verdict("id", "n1", "boot", (replace(OURS, number=2, ending=True),), Stage.DROPPED, "lost")
    assert [fate_of_start("7", number, [verdict]) for number in (1, 2)] == [Fate.KILL, Fate.RUN]


def test_a_parallel_jobs_other_ranks_are_no_old_copies():
    assert not is_superseded(None, 60, replace(OURS, age_s=5, elsewhere="n2", pinned="it is not a vanilla job"), False)


def test_a_dead_hosts_jobs_move_at_once_unless_it_is_meant_to_be_off():
    runs = (OURS, replace(OURS, job="8", pinned="it is interactive"))
    assert judge_death(Scene(runs), "its power is off") == Move((OURS,), "its power is off")
    assert judge_death(Scene(runs, excuse="it is rebooting"), "its power is off") == Leave("it is rebooting")


@pytest.mark.parametrize("output", ["Chassis Power is off\n", "Off", '"Off"\r\n', "n1: off", "PowerState=Off"])
def test_what_proves_that_the_power_is_off(output):
    assert says_off(output)


@pytest.mark.parametrize("output", ["", "Chassis Power is on", "PoweringOff", "failed to power off", "off\nerror"])
def test_what_proves_nothing(output):
    assert not says_off(output)


def test_each_further_loss_doubles_the_time_out_of_service():
    assert [stay_out_s(losses, Limits(3, 180, 0.1)) for losses in (0, 1, 2, 3, 7, 5000)] == [
        0,
        60,
        120,
        240,
        3600,
        3600,
    ]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("power_command: ipmitool chassis power status", "put {host}"),
        ("power_command: sh -c 'x {host}", "close its quotes"),
        ("watchdog: yes", "/dev/watchdog"),
        ("max_lost_hosts: 0", "1 or more"),
        ("stuck_after: 1s", "healthy Epilogs"),
    ],
)
def test_a_wrong_remedy_is_refused(line, problem):
    with pytest.raises(MulliganError) as error:
        parse_config(f"scheduler: slurm\ncontroller: head\nfailover:\n  {line}".encode(), "file")
    assert problem in str(error.value)
