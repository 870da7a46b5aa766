"""Real out-of-memory kills. These run inside the machine, on one cluster whose site default is `restart`."""

import json
import os
import time

import pytest

from mulligan.drill.lab import wait_for

from .limits import LimitedCondor, LimitedSlurm

CLUSTERS = {"slurm": LimitedSlurm, "condor": LimitedCondor}
SETTINGS = "jobs: {error_policy: restart}\nfailover:"
SLURM = os.environ["SCHEDULER"] == "slurm"
# HTCondor looks at its release rules once a minute.
QUIET_S = 10 if SLURM else 70

HOG = "exec tail /dev/zero"
CHILD_HOG = "tail /dev/zero; exit 0"
STEP_HOG = "srun tail /dev/zero; exit"
_NOTE = """note "$MULLIGAN_ATTEMPT:$(cat "$MULLIGAN_SCRATCH/file" 2>/dev/null)"; echo kept >"$MULLIGAN_SCRATCH/file" """


def by_attempt(*commands):
    """The last command is for all later attempts too."""
    cases = [f"{number}) {command};;" for number, command in enumerate(commands[:-1], 1)]
    return f"{_NOTE}\ncase $MULLIGAN_ATTEMPT in {' '.join(cases)} *) {commands[-1]};; esac"


def starts(job):
    """`ATTEMPT:kept` for each start that found an earlier one's scratch, and `ATTEMPT:` for the others."""
    return [run[0].what for run in job.runs()]


def expected_starts(count, keeps_files):
    """HTCondor's kill takes the runner too, so nothing is saved there."""
    return [f"{n}:{'kept' if n > 1 and keeps_files and SLURM else ''}" for n in range(1, count + 1)]


def explain(cluster, job):
    answer = json.loads(cluster.head.run("mulligan", "explain", job.id, "--json", user="user1"))
    print(json.dumps(answer))
    assert not answer["unknown"]
    (story,) = answer["jobs"]
    return story


def assert_explained(cluster, job, *outcomes):
    attempts = explain(cluster, job)["attempts"]
    assert [attempt["attempt"] for attempt in attempts] == list(range(1, len(outcomes) + 1))
    for attempt, outcome in zip(attempts, outcomes, strict=True):
        assert attempt["began"] <= attempt["ended"]
        if outcome == "memory":
            assert (attempt["blame"], "memory" in attempt["why"]) == ("job", True)
        else:
            assert (attempt["blame"], attempt["exit_code"]) == ("job" if outcome else None, outcome)


def wait_for_state(cluster, job, state, started):
    def reached():
        return len(job.runs()) >= started and cluster.job_state(job) == state

    try:
        wait_for(reached, f"job {job.id} to be {state} after {started} starts", 150, every_s=2)
    finally:
        print(cluster.job_state(job), [(beat.what, round(beat.time)) for beat, *_ in job.runs()])


def assert_stays(cluster, job, state, started):
    wait_for_state(cluster, job, state, started)
    time.sleep(QUIET_S)
    assert (cluster.job_state(job), len(job.runs())) == (state, started)


@pytest.mark.parametrize("hog", [HOG, CHILD_HOG], ids=["script", "child"])
@pytest.mark.parametrize("policy", ["restart", "requeue"])
def test_an_owners_policy_runs_it_again_and_it_ends_well(cluster, policy, hog):
    job = cluster.submit_limited(by_attempt(hog, "exit 0"), error_policy=policy)
    wait_for_state(cluster, job, "completed", started=2)
    assert starts(job) == expected_starts(2, keeps_files=policy == "restart")
    assert_explained(cluster, job, "memory", 0)


@pytest.mark.skipif(not SLURM, reason="only Slurm has steps")
def test_a_step_that_is_killed_counts_too(cluster):
    job = cluster.submit_limited(by_attempt(STEP_HOG, "exit 0"), error_policy="restart")
    wait_for_state(cluster, job, "completed", started=2)
    assert starts(job) == expected_starts(2, keeps_files=True)
    assert_explained(cluster, job, "memory", 0)


def test_it_runs_max_attempts_times(cluster):
    job = cluster.submit_limited(by_attempt(HOG), error_policy="restart", max_attempts=3)
    assert_stays(cluster, job, cluster.out_of_memory, started=3)
    assert starts(job) == expected_starts(3, keeps_files=True)
    assert_explained(cluster, job, "memory", "memory", "memory")


@pytest.mark.parametrize("policy", ["restart", "requeue"])
def test_kills_and_other_failures_spend_the_same_attempts(cluster, policy):
    job = cluster.submit_limited(by_attempt("exit 7", HOG), error_policy=policy, max_attempts=3)
    assert_stays(cluster, job, cluster.out_of_memory, started=3)
    assert [start.partition(":")[0] for start in starts(job)] == ["1", "2", "3"]
    assert_explained(cluster, job, 7, "memory", "memory")


def test_the_sites_default_reruns_other_failures(cluster):
    job = cluster.submit_limited(by_attempt("exit 7", "exit 0"))
    wait_for_state(cluster, job, "completed", started=2)
    assert_explained(cluster, job, 7, 0)


@pytest.mark.parametrize("hog", [HOG, CHILD_HOG, *[STEP_HOG] * SLURM], ids=["script", "child", *["step"] * SLURM])
def test_field_case_3_the_sites_default_does_not_rerun_it(cluster, hog):
    job = cluster.submit_limited(by_attempt(hog))
    # Slurm marks only the step that was killed.
    assert_stays(cluster, job, "failed" if hog == STEP_HOG else cluster.out_of_memory, started=1)
    assert_explained(cluster, job, "memory")


def test_retain_holds_it_until_its_owner_resumes_it(cluster):
    job = cluster.submit_limited(by_attempt(HOG, "exit 0"), error_policy="retain")
    assert_stays(cluster, job, "held" if SLURM else cluster.out_of_memory, started=1)
    assert explain(cluster, job)["state"] == "retained"
    cluster.head.run("mulligan", "resume", job.id, user="user1")
    wait_for_state(cluster, job, "completed", started=2)
    assert starts(job) == expected_starts(2, keeps_files=True)
    assert_explained(cluster, job, "memory", 0)


def test_field_case_19_a_job_that_its_owner_held_stays_held(cluster):
    job = cluster.submit_limited(by_attempt(HOG, "sleep 1000"), error_policy="restart")
    wait_for_state(cluster, job, "running", started=2)
    cluster.hold_as_owner(job)
    assert_stays(cluster, job, "held" if SLURM else "held with code 1", started=2)


@pytest.mark.skipif(SLURM, reason="only HTCondor has a schedd")
def test_field_case_19_the_cap_outlasts_a_restart_of_the_schedd(cluster):
    job = cluster.submit_limited(by_attempt(HOG), error_policy="requeue", max_attempts=3)
    wait_for_state(cluster, job, cluster.out_of_memory, started=1)
    cluster.restart_schedd()
    assert len(job.runs()) < 3
    wait_for_state(cluster, job, cluster.out_of_memory, started=3)
    cluster.restart_schedd()
    assert_stays(cluster, job, cluster.out_of_memory, started=3)
    assert starts(job) == expected_starts(3, keeps_files=False)


def test_no_kill_is_held_against_the_host(cluster):
    assert cluster.workers_in_service() == {"n1"}
