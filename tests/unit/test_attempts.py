import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.common.config_file import parse_config
from mulligan.common.errors import MulliganError
from mulligan.common.job_rules import snapshot_of
from mulligan.common.policy.attempts import MEMORY_LIMIT, TIME_LIMIT, Failure, Standing, decide, refusal
from mulligan.common.policy.attributes import POLICIES, read_settings
from mulligan.common.policy.rules import rules_for
from mulligan.common.policy.timing import Limits, job_wait_s
from mulligan.condor.standing import attempt_of, standing_of

seeded = settings(derandomize=True, database=None, deadline=None)


def site(jobs, scheduler="slurm"):
    return snapshot_of(parse_config(f"scheduler: {scheduler}\ncontroller: head\njobs: {{{jobs}}}".encode(), "file"))


def step(own, jobs="", attempt=1, code=1, limit="", **standing):
    decision = decide(Failure(attempt, code, limit), Standing(read_settings(own), **standing), site(jobs)["rules"])
    return decision.step + "+files" * decision.keep_files


@pytest.mark.parametrize(
    ("own", "facts", "expected"),
    [
        ("", {}, "end"),
        ("error_policy=restart", {"attempt": 2}, "restart+files"),
        ("error_policy=restart", {"attempt": 3}, "end"),
        ("error_policy=requeue", {}, "requeue"),
        ("error_policy=retain", {"attempt": 50}, "retain+files"),
        ("error_policy=requeue no_retry_on=9-3", {"code": 3}, "end"),
        ("error_policy=retain no_retry_on=139", {"code": 139}, "end"),
        ("error_policy=requeue no_retry_on=3 after_last_attempt=retain", {"code": 3}, "retain+files"),
        ("error_policy=restart", {"limit": TIME_LIMIT}, "requeue+files"),
        ("error_policy=requeue no_retry_on=137", {"limit": MEMORY_LIMIT, "code": 137}, "requeue"),
        ("error_policy=restart", {"limit": TIME_LIMIT, "can_requeue": False}, "end"),
        ("", {"jobs": "error_policy: restart"}, "restart+files"),
        ("", {"jobs": "error_policy: restart", "limit": MEMORY_LIMIT}, "end"),
        ("max_attempts=5", {"jobs": "error_policy: restart", "limit": TIME_LIMIT}, "end"),
        ("", {"jobs": "error_policy: restart", "retry_owner": "DAGMan"}, "end"),
        ("error_policy=restart", {"retry_owner": "DAGMan"}, "restart+files"),
        ("", {"jobs": "after_last_attempt: retain"}, "retain+files"),
        ("error_policy=reclaim", {"jobs": "after_last_attempt: retain"}, "end"),
        ("error_policy=retain", {"jobs": "allowed_policies: [restart]"}, "end"),
        ("error_policy=restart max_attempts=9", {"jobs": "attempts_cap: 4", "attempt": 4}, "end"),
    ],
)
def test_what_a_failure_leads_to(own, facts, expected):
    assert step(own, **facts) == expected


def test_the_back_off_doubles_up_to_a_minute():
    standing = Standing(read_settings("error_policy=restart max_attempts=99"))
    delays = [decide(Failure(attempt, 1), standing, site("")["rules"]).delay_s for attempt in (1, 2, 3, 7, 98)]
    assert delays == [1, 2, 4, 60, 60]


policies = st.sampled_from(list(POLICIES))
failures = st.builds(Failure, st.integers(1, 12), st.integers(1, 255), st.sampled_from(["", TIME_LIMIT, MEMORY_LIMIT]))


@seeded
@given(failures, policies, policies, st.integers(1, 10))
def test_no_policy_runs_a_job_more_often_than_its_attempts(failure, own, by_default, most):
    taken = step(f"error_policy={own} max_attempts={most}", f"error_policy: {by_default}", *failure)
    assert failure.attempt < most or taken in ("end", "retain+files")


@seeded
@given(failures, policies, policies)
def test_with_retain_after_the_last_attempt_no_failure_ends_a_job(failure, own, by_default):
    own = f"error_policy={own} no_retry_on=1-100 after_last_attempt=retain"
    assert step(own, f"error_policy: {by_default}", *failure) != "end"


@seeded
@given(failures, policies, st.sampled_from(["--no-requeue", "max_retries", "Snakemake"]))
def test_a_default_never_acts_on_a_job_whose_retries_have_an_owner(failure, by_default, owner):
    assert step("", f"error_policy: {by_default}, after_last_attempt: retain", *failure, retry_owner=owner) == "end"


def test_a_partition_beats_a_group_and_both_inherit():
    groups, partitions = "{Lab: {max_attempts: 5, error_policy: requeue}}", "{GPU: {max_attempts: '2'}, idle: }"
    rules = rules_for(site(f"no_retry_on: [2, 7-9], groups: {groups}, partitions: {partitions}"), "gpu", "LAB")
    assert (rules["max_attempts"], rules["error_policy"], rules["no_retry_on"]) == ("2", "requeue", "2,7-9")
    assert refusal(Standing({"max_attempts": "101"}), rules) == "max_attempts can be 100 at most here"


@pytest.mark.parametrize(
    ("jobs", "problem"),
    [
        ("error_policy: retry", "jobs.error_policy: must be reclaim, retain, restart or requeue"),
        ("partitions: {a: {max_attempts: 0}}", "jobs.partitions.a.max_attempts: must be a whole number"),
        ("partitions: {a: {runer: no}}", "Change it to runner"),
        ("partitions: {a: {}, A: {}}", "set again"),
        ("partitions: [a]", "NAME: {key: value}"),
        ("groups: {'a\"b': {}}", "is not a name"),
        ("runner: maybe", "true or false"),
        ("error_policy: retain, allowed_policies: restart", "breaks its own cap"),
        ("retain_dir: shared/x", "full path"),
        ("scratch_dir: /a$(b)", "full path"),
        ("retain_size: 100", "such as 500M"),
        ("retain_for: 7", "a number and a unit"),
    ],
)
def test_a_wrong_jobs_section_gets_one_message(jobs, problem):
    with pytest.raises(MulliganError) as error:
        site(jobs)
    assert problem in str(error.value)


def test_sizes_and_days():
    snapshot = site("retain_size: 1.5 GiB, retain_for: 2 Days")
    assert (snapshot["retain_size"], snapshot["retain_for_s"]) == (3 * 2**29, 172800)


@pytest.mark.parametrize(("lost_after_s", "wait_s"), [(None, 100), (10, 10), (0, 3), (9999, 180)])
def test_lost_after_replaces_the_share_of_the_run_time_within_the_sites_bounds(lost_after_s, wait_s):
    assert job_wait_s(1000, 2400, Limits(3, 180, 0.1), lost_after_s) == wait_s


def test_htcondor_counts_limit_holds_as_attempts_but_no_other_hold():
    holds = "[ UserRequest = 4; JobOutOfResources = 2; JobDurationExceeded = 1 ]"
    assert attempt_of({"numholdsbyreason": holds, "chirpmulliganfailures": "1"}) == 5
    assert standing_of({"onexitremove": "ExitCode == 0"}) == Standing({}, "on_exit_remove or on_exit_hold", False)
