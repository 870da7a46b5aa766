"""Batch scripts with the habits of real users, run to their end on a site that has hooks of its own."""

import json
import re

import pytest

from mulligan.drill.lab import LabError, wait_for
from mulligan.slurm.squeue import FINISHED
from tests.lab.sites import HEADERS, hooks_run, make_a_slurm_site, slurm_job, submit
from tests.lab.users import FAIL_ONCE, boot_for_policies, leftover_scratch, wait_for_clerks

pytestmark = pytest.mark.thorough
SAY = """sh -c 'touch "$MULLIGAN_SCRATCH/x" && echo "ran $MULLIGAN_ATTEMPT $SLURMD_NODENAME"'"""


@pytest.fixture
def cluster(boot):
    """Under a site's Prolog, a wide job's rerun waits out cred_expire."""
    cluster = boot_for_policies(boot, "slurm", install=False, extra="AuthInfo=cred_expire=15")
    make_a_slurm_site(cluster)
    cluster.install("jobs: {error_policy: requeue}\nfailover:")
    wait_for_clerks(cluster)
    return cluster


def ends(cluster, job):
    """Of each component."""

    def states():
        found = cluster.head.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T").split()
        return FINISHED.issuperset(found) and found

    return wait_for(states, f"job {job} to end", 180, 0.5)


def said(cluster, file):
    return re.findall(r"^(?:ran|saved) .*", (cluster.lab.shared / file).read_text(), re.MULTILINE)


def attempts(cluster, job):
    (story,) = json.loads(cluster.head.run("mulligan", "explain", job, "--json", user="user1"))["jobs"]
    return story["attempts"]


def test_a_wide_jobs_failure_is_handled_once_and_blames_no_host(cluster):
    header = f"{HEADERS['wide']}\n#MULLIGAN error_policy=requeue max_attempts=4"
    job = submit(cluster, header, "--job-name=wide", body=f'srun {SAY} && [ "$MULLIGAN_ATTEMPT" = 4 ]')
    assert ends(cluster, job) == ["COMPLETED"]
    assert sorted(said(cluster, f"wide-{job}.out")) == [f"ran {n} {node}" for n in "1234" for node in ("n1", "n2")]
    wait_for(lambda: len(attempts(cluster, job)) == 4, "its history", every_s=0.5)
    assert (cluster.lab.shared / "hooks").read_text().count(f"vendor prolog_slurmd {job}\n") == 8
    assert not [event for event in cluster.events() if "state=drain" in event.text]


def test_a_job_that_requeues_itself_on_its_own_signal_keeps_its_choices(cluster):
    body = """
    trap 'echo "saved $MULLIGAN_ATTEMPT"; scontrol requeue "$SLURM_JOB_ID"; sleep 60' USR1
    echo "ran $MULLIGAN_ATTEMPT ${SLURM_RESTART_COUNT:-0}"
    [ "${SLURM_RESTART_COUNT:-0}" = 1 ] || { sleep 100 & wait; }"""
    cluster.head.run("sh", "-c", "echo 'ran before' >/shared/two.out", user="user1")
    job = submit(cluster, f"{HEADERS['signal']}\n#MULLIGAN max_attempts=1", "--time=2", "--output=two.out", body=body)
    assert ends(cluster, job) == ["COMPLETED"]
    assert said(cluster, "two.out") == ["ran before", "ran 1 0", "saved 1", "ran 1 1"]


@pytest.mark.parametrize(("policy", "restarts"), [("restart", "0"), ("requeue", "1")])
def test_a_heterogeneous_job_runs_again_as_a_whole(cluster, policy, restarts):
    body = f"srun --het-group=0,1 {SAY} && {FAIL_ONCE}"
    job = submit(cluster, f"{HEADERS['het']}\n#MULLIGAN error_policy={policy}", "--output=het.out", body=body)
    assert ends(cluster, job) == ["COMPLETED", "COMPLETED"]
    assert [line.split()[1] for line in said(cluster, "het.out")] == list("1122")
    assert slurm_job(cluster, job, "RestartCnt").split() == [restarts] * 2
    assert {"vendor prolog_slurmd", "vendor epilog_slurmd"} <= hooks_run(cluster, job)
    wait_for(lambda: not leftover_scratch(cluster), "the scratch to go", 120, 0.5)


def test_a_heterogeneous_job_is_never_requeued_in_part(cluster):
    header = f"{HEADERS['het']}\n#SBATCH --no-requeue"
    with pytest.raises(LabError, match="part 1 rules it out"):
        submit(cluster, f"{header}\n#MULLIGAN error_policy=requeue")
    job = submit(cluster, f"#SBATCH --requeue\n{header}", body="exit 3")
    assert ends(cluster, job) == ["FAILED", "FAILED"]
