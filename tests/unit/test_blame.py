"""The rule that blames a host, as tables."""

import os
from itertools import permutations

import pytest

from mulligan.common.blame.probes import is_roots, mount_of, probe_host
from mulligan.common.config import Hosts
from mulligan.common.policy.attempts import Standing, allows_second_opinion
from mulligan.common.policy.blame import Evidence, Streak, Strike, judge_host, most_disabled

WELL, WAITING, FAILED, UNKNOWN = Evidence("well", successes=5), Evidence("waiting"), Evidence("failed"), Evidence()
BROKEN, SIBLINGS = Evidence(broken=True), Evidence(successes=50)
FLAKY = Evidence("well", successes=200, own_failures=100)


def strikes(count, owners=1):
    return [Strike(str(number), f"user{number % owners}", number) for number in range(count)]


@pytest.mark.parametrize(
    ("evidence", "probe", "step"),
    [
        ([WELL, WELL], "the disk is full", "serve"),
        ([UNKNOWN] * 3, "", "serve"),
        ([UNKNOWN] * 3, None, "suspect"),
        ([UNKNOWN] * 3, "the disk is full", "disable"),
        ([BROKEN] * 3, "the disk is full", "disable"),
        ([UNKNOWN, WAITING, WAITING], "", "suspect"),
        ([UNKNOWN, WELL, WAITING], "", "suspect"),
        ([UNKNOWN, WELL, WELL], "", "disable"),
        ([FAILED, WELL, WELL], "", "serve"),
        ([BROKEN] * 40, None, "serve"),
        ([FLAKY] * 5, "", "serve"),
        ([FLAKY] * 10, "", "disable"),
        ([SIBLINGS] * 40, "", "serve"),
    ],
)
def test_only_evidence_convicts(evidence, probe, step):
    assert judge_host(strikes(len(evidence)), evidence, 3, probe=probe).step == step


@pytest.mark.parametrize(
    ("count", "known", "step"), [(5, SIBLINGS, "serve"), (6, SIBLINGS, "disable"), (9, UNKNOWN, "serve")]
)
def test_jobs_that_cannot_be_tried_again_convict_if_several_users_jobs_work_elsewhere(count, known, step):
    assert judge_host(strikes(count, owners=2), [known] * count, 3, probe="").step == step


def test_the_plain_rule_needs_no_evidence():
    judgement = judge_host(strikes(5), [BROKEN] * 5, 5, plain=True)
    assert (judgement.step, judgement.reason) == ("disable", "5 failures in a row (jobs ..., 1, 2, 3, 4)")
    assert judge_host(strikes(4), [WELL] * 4, 5, plain=True).step == "serve"


def test_jobs_that_end_together_give_one_count_in_any_order():
    for order in permutations([*strikes(4), 1.5]):
        streak = Streak()
        for end in order:
            streak = streak.after_success(end) if end == 1.5 else streak.after_failure(end)
        assert [strike.job for strike in streak.strikes] == ["2", "3"]


def test_a_job_that_keeps_failing_counts_once():
    assert len(Streak().after_failure(Strike("1", "a", 1)).after_failure(Strike("1", "a", 2)).strikes) == 1


@pytest.mark.parametrize(
    ("cap", "hosts", "most"), [("20%", 3, 1), ("20%", 50, 10), ("0", 9, 1), ("4", 9, 4), ("2.5 %", 200, 5)]
)
def test_the_cap_always_allows_one(cap, hosts, most):
    assert most_disabled(cap, hosts) == most


@pytest.mark.parametrize(
    ("standing", "has_progress", "allowed"),
    [
        (Standing({}), True, True),
        (Standing({"max_attempts": "1"}), False, False),
        (Standing({"no_retry_on": "1-3"}), False, False),
        (Standing({}, "Snakemake"), False, False),
        (Standing({}, can_requeue=False), False, False),
        (Standing({"error_policy": "retain"}), False, True),
        (Standing({"error_policy": "retain"}), True, False),
    ],
)
def test_who_allows_a_second_opinion(standing, has_progress, allowed):
    rules = {"attempts_cap": 100, "allowed_policies": ["reclaim", "retain"]}
    assert allows_second_opinion(2, standing, rules, has_progress) == allowed


@pytest.mark.parametrize(
    ("folder", "mount"), [("/home/a/b", "/home/a"), ("/home/ab", "/home"), ("/homes", ""), ("", "")]
)
def test_a_jobs_folder_only_picks_among_roots_mounts(folder, mount):
    assert mount_of(folder, {"/home", "/home/a"}) == mount


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("true", ""),
        ("sh -c 'printf \"ERROR \\033[2J\\nmore\"; exit 1'", "sh says: ERROR ?[2J"),
        ("false", "false says: exit code 1"),
        ("/no/such/check", ""),
        ("sh -c no-such-check", ""),
        ("sleep 99", ""),
    ],
)
def test_a_health_command_convicts_only_by_its_answer(tmp_path, command, found):
    settings = Hosts(health_command=command, probe_timeout=0.2 if "sleep" in command else 60)
    assert probe_host(settings, [], [str(tmp_path)]) == found


def test_probes_of_scratch_and_mounts(tmp_path):
    assert probe_host(Hosts(mounts=("/proc/",)), [str(tmp_path)], []) == ""
    assert not list(tmp_path.iterdir())
    assert probe_host(Hosts(), ["/proc"], []).startswith("/proc cannot be written: ")
    assert probe_host(Hosts(mounts=(str(tmp_path),)), [], []) == f"{tmp_path} is not mounted"


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a folder of root's and one of a user's")
def test_a_scratch_folder_that_a_user_has_made_or_linked_is_not_probed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "theirs").mkdir()
    os.chown(tmp_path / "theirs", 65534, 65534)
    assert [is_roots(str(tmp_path / name)) for name in ("", "link", "theirs", "missing")] == [True, False, False, False]
