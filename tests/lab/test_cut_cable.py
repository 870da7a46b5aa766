import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import (
    NO_REQUEUE,
    assert_one_after_the_other,
    assert_unharmed,
    block,
    finish,
    hang_once,
    kinds_of_events,
    service,
    start,
    wait_for_event,
    wait_until_in_service,
    worker_status,
)

# One child leaves the process tree; the other also drops the environment that names its job.
DAEMONS = """
export -f note beat
setsid --fork bash -c 'beat daemon'
setsid --fork env -i bash -c "RUN=$RUN; $(declare -f note beat); beat bare-daemon"
"""
STEP = """srun --overlap bash -c 'trap "note handler" TERM; exec 9<> <(:); beat step' &"""


def leftovers(cluster, worker):
    processes = [p.name() for p in worker.processes() if p.uids().real or p.name() in ("slurmstepd", "condor_starter")]
    cgroups = worker.run("find", "/sys/fs/cgroup", "-name", "*job*", "-type", "d").split()
    claims = []
    if cluster.scheduler == "condor":
        query = 'condor_status -direct "$(head -1 $(condor_config_val STARTD_ADDRESS_FILE))" -af State'
        claims = [state for state in worker.run("sh", "-c", query).split() if state != "Unclaimed"]
    return [name for name in processes if name != "munged"] + cgroups + claims


# The scheduler's own kill still arrives after a short cut, and is lost in a long one.
@pytest.mark.parametrize("heal_after_s", [1, 50])
@pytest.mark.parametrize("kind", ["slurm", "slurm-cgroups", "condor"])
@pytest.mark.thorough_for("condor-50", "slurm-cgroups-50", "slurm-1")
def test_the_old_copy_stops_before_the_new_one_starts_and_leaves_nothing(boot, kind, heal_after_s):
    cluster = boot(kind, workers=2)
    job, first = start(cluster, prelude=DAEMONS + (STEP if cluster.scheduler == "slurm" else ""))
    assert {"main", "daemon", "bare-daemon"} <= {beat.what for beat in job.runs()[0]}
    first.cut_cable()
    second = cluster.hosts[job.wait_for_run(2, timeout_s=30).host]
    time.sleep(heal_after_s)
    first.heal_cable()
    wait_until_in_service(cluster, first)
    time.sleep(2)
    assert_one_after_the_other(job)
    assert leftovers(cluster, first) == []
    assert cluster.job_state(job) == "running"

    second.power_off()
    assert job.wait_for_run(3, timeout_s=40).host == first.name
    finish(cluster, job)
    assert_one_after_the_other(job)


@pytest.mark.thorough_for("condor")
def test_a_cut_shorter_than_the_wait_costs_nothing(boot, scheduler):
    cluster = boot(scheduler, settings="failover:\n  wait_fraction: 1")
    job, worker = start(cluster)
    for cut_s in (1.5, 2.4):
        worker.cut_cable()
        time.sleep(cut_s)
        worker.heal_cable()
        time.sleep(2)
    wait_for(lambda: (worker_status(cluster, worker)["wait_s"] or 0) > 14, "the wait to grow with the job's age")
    worker.cut_cable()
    time.sleep(10)
    worker.heal_cable()
    cluster.wait_until_armed()
    assert_unharmed(cluster, job, longest_pause_s=2)
    wait_until_in_service(cluster, worker)
    finish(cluster, job)


def test_a_job_that_cannot_be_requeued_runs_through_a_cut(boot, scheduler):
    cluster = boot(scheduler, workers=1)
    pinned, worker = start(cluster, NO_REQUEUE[scheduler])
    neighbour, _ = start(cluster)
    worker.cut_cable()
    time.sleep(12)
    worker.heal_cable()
    cluster.wait_until_armed()
    assert_unharmed(cluster, pinned, longest_pause_s=2)
    if scheduler == "slurm":
        assert_unharmed(cluster, neighbour, longest_pause_s=2)
    else:
        neighbour.wait_for_run(2, timeout_s=70)
        assert_one_after_the_other(neighbour)
    finish(cluster, pinned)


@pytest.mark.thorough
def test_an_interactive_slurm_job_runs_through_a_cut(boot):
    cluster = boot("slurm", workers=1)
    cluster.head.start("srun", "sh", "-c", "srun sh -c 'touch /shared/began; sleep 14' && touch /shared/ended")
    wait_for((cluster.lab.shared / "began").exists, "the job to start")
    time.sleep(1.5)
    cluster.workers[0].cut_cable()
    time.sleep(8)
    cluster.workers[0].heal_cable()
    wait_for((cluster.lab.shared / "ended").exists, "the job to succeed")
    assert not {"frozen", "verdict"} & kinds_of_events(cluster)


@pytest.mark.thorough_for("condor")
def test_a_job_frozen_with_no_verdict_goes_on_after_the_cut(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster, prelude=DAEMONS)
    watcher = service(cluster.head, "watcher")
    watcher.suspend()
    worker.cut_cable()
    wait_for_event(cluster, "frozen", worker.name)
    # The guard that thaws is not the one that froze.
    service(worker, "guard").kill()
    time.sleep(2)
    worker.heal_cable()
    thawed = wait_for_event(cluster, "thawed", worker.name)
    watcher.resume()
    time.sleep(4)
    assert_unharmed(cluster, job, longest_pause_s=30)
    assert {beat.what for beat in job.runs()[0] if beat.time > thawed.time} == {"main", "daemon", "bare-daemon"}
    assert worker.run("find", "/sys/fs/cgroup", "-name", "mulligan-job-*") == ""
    finish(cluster, job)


@pytest.mark.thorough_for("condor")
def test_a_watcher_that_crashes_after_its_verdict_finishes_the_move(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster)
    # The first command that changes the scheduler hangs, until the watcher is killed in it.
    command, word = {"slurm": ("scontrol", "state=down"), "condor": ("condor_reconfig", "schedd")}[scheduler]
    hang_once(cluster.head, command, word)
    worker.cut_cable()
    wait_for_event(cluster, "verdict")
    time.sleep(0.5)
    assert len(job.runs()) == 1
    service(cluster.head, "watcher").kill()
    worker.heal_cable()
    job.wait_for_run(2, timeout_s=40)
    wait_until_in_service(cluster, worker)
    assert_one_after_the_other(job)
    finish(cluster, job)


@pytest.mark.parametrize("kind", ["slurm", "condor"])
@pytest.mark.thorough_for("condor")
def test_a_worker_cut_from_the_scheduler_alone_is_frozen_before_its_timer_fires(boot, kind):
    options = {
        "slurm": {"extra": "SlurmdTimeout=30\nAuthInfo=cred_expire=10"},
        "condor": {"settings": "condor: {lease: 90s}\nfailover:"},
    }
    cluster = boot(kind, **options[kind])
    job, worker = start(cluster)
    time.sleep(2)  # HTCondor's timer starts with the starter's first update
    block(worker, f"ip saddr {cluster.head.address}", f"ip daddr {cluster.head.address}")
    frozen = wait_for_event(cluster, "frozen", worker.name, timeout_s=150)
    assert cluster.job_state(job) == "running"
    assert "verdict" in frozen.text
    wait_for_event(cluster, "returned", timeout_s=120)
    block(worker)
    job.wait_for_run(2, timeout_s=120)
    assert_one_after_the_other(job)


@pytest.mark.thorough
def test_an_old_slurm_job_outlasts_a_cut_of_a_node_that_runs_no_step_of_it(boot):
    cluster = boot("slurm", workers=2, settings="failover:\n  wait_fraction: 1")
    job, first = start(cluster, "--nodes=2")
    time.sleep(12)
    other = next(worker for worker in cluster.workers if worker is not first)
    other.cut_cable()
    time.sleep(7)
    other.heal_cable()
    cluster.wait_until_armed()
    assert_unharmed(cluster, job)


def test_condor_leaves_a_job_that_the_sites_policy_would_remove_and_moves_the_others(boot):
    site = """
STARTER_LOG_NAME_APPEND = JobID
SYSTEM_PERIODIC_REMOVE = JobStatus == 1 && MY.JobRunCount >= 1 && RunOnce =?= true
SYSTEM_PERIODIC_HOLD = NumJobStarts > 10
SYSTEM_PERIODIC_HOLD_Typo = NumJobStarts >
"""
    cluster = boot("condor", workers=1, extra=site)
    once, worker = start(cluster, "MY.RunOnce = true")
    other, _ = start(cluster)
    # With another identity, its old copy would escape the verdict.
    assert cluster.head.attempt("condor_qedit", other.id, "GlobalJobId", '"other#2.0#1"', user="user1").returncode
    worker.cut_cable()
    assert wait_for_event(cluster, "verdict").text.endswith(f"moving job {other.id}")
    worker.heal_cable()
    other.wait_for_run(2, timeout_s=80)
    assert_one_after_the_other(other)
    assert_unharmed(cluster, once, longest_pause_s=2)


@pytest.mark.thorough
def test_a_late_slurm_requeue_spares_a_job_that_came_after_the_verdict(boot):
    cluster = boot("slurm", workers=1)
    job, worker = start(cluster)
    hang_once(cluster.head, "scontrol", "state=drain")
    worker.cut_cable()
    wait_for_event(cluster, "verdict")
    time.sleep(0.5)
    supervisor = service(cluster.head, "serve")
    supervisor.suspend()
    service(cluster.head, "watcher").kill()
    worker.heal_cable()
    newcomer, _ = start(cluster, NO_REQUEUE["slurm"])
    supervisor.resume()
    job.wait_for_run(2, timeout_s=90)
    assert any("scontrol requeue incomplete" in event.text for event in cluster.events())
    assert_one_after_the_other(job)
    assert_unharmed(cluster, newcomer)
    finish(cluster, job)
