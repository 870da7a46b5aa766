import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import finish, start, wait_for_event, wait_until_in_service, worker_status


def test_a_job_outlives_two_power_losses_in_a_row_and_both_workers_return(boot, scheduler):
    cluster = boot(scheduler)
    job, first = start(cluster)
    first.power_off()
    second = cluster.hosts[job.wait_for_run(2, timeout_s=30).host]
    second.power_off()
    assert job.wait_for_run(3, timeout_s=30).host not in (first.name, second.name)

    assert worker_status(cluster, first)["state"] == "lost"
    doctor = cluster.head.attempt("mulligan", "doctor")
    assert doctor.returncode == 1
    assert f"moved job {job.id}" in doctor.stdout

    for worker in (first, second):
        cluster.power_on(worker)
    for worker in (first, second):
        wait_until_in_service(cluster, worker)
    cluster.wait_until_armed()
    cluster.hosts[job.runs()[2][0].host].power_off()
    assert job.wait_for_run(4, timeout_s=30).host in (first.name, second.name)
    finish(cluster, job)
    assert len(job.runs()) == 4


@pytest.mark.thorough_for("condor")
def test_on_a_full_cluster_the_moved_job_gets_the_next_free_slot(boot, scheduler):
    cluster = boot(scheduler, workers=2, cpus=1)
    moved, worker = start(cluster)
    other, _ = start(cluster)
    behind = [cluster.submit() for _ in range(3)]
    worker.power_off()
    wait_for(lambda: cluster.job_state(moved) == "queued", "the requeue")
    time.sleep(2)
    other.finish()
    moved.wait_for_run(2, timeout_s=70)
    assert not any(job.runs() for job in behind)


@pytest.mark.thorough_for("condor")
def test_a_worker_that_is_also_a_lease_host_can_be_lost(boot, scheduler):
    cluster = boot(scheduler, lease_hosts=("n1", "n2", "n3"))
    job, worker = start(cluster)
    worker.power_off()
    assert job.wait_for_run(2, timeout_s=30).host != worker.name
    cluster.power_on(worker)
    cluster.wait_until_armed()


def test_slurm_leaves_a_worker_out_that_an_admin_took_out(boot):
    cluster = boot("slurm", cpus=1)
    (_, drained), (_, downed) = start(cluster), start(cluster)
    reason = "fan 2 | see ticket=7"
    cluster.head.run("scontrol", "update", f"nodename={drained.name}", "state=drain", f"reason={reason}")
    for worker in (drained, downed):
        worker.power_off()
    wait_for_event(cluster, "requeued", count=2)
    cluster.head.run("scontrol", "update", f"nodename={downed.name}", "state=down", "reason=new disk")
    for worker in (drained, downed):
        cluster.power_on(worker)
    wait_for_event(cluster, "returned", count=2)

    def state(worker):
        return cluster.head.run("sinfo", "--noheader", f"--nodes={worker.name}", "--format=%T %E").strip()

    wait_for(lambda: state(drained) == f"drained {reason}", "the admin's drain")
    assert state(downed).replace("*", "") == "drained new disk"
    assert "State=DOWN" in cluster.head.run("scontrol", "show", "node", downed.name)


def test_slurm_moves_only_the_array_task_that_was_there(boot):
    cluster = boot("slurm", cpus=1)
    job = cluster.submit("--array=1-2")
    job.wait_for_run(2)
    # The last task has the array's own id.
    node = cluster.head.run("squeue", "--noheader", f"--jobs={job.id}_2", "--format=%N").strip()
    time.sleep(1.5)
    cluster.hosts[node].power_off()
    job.wait_for_run(3, timeout_s=30)
    restarts = cluster.head.run("squeue", "--noheader", "--Format=JobArrayID:|,RestartCnt:|").split()
    assert sorted(restarts) == [f"{job.id}_1|0|", f"{job.id}_2|1|"]


@pytest.mark.thorough
def test_slurm_starts_a_two_node_job_again_when_its_second_node_is_lost(boot):
    cluster = boot("slurm")
    job, first = start(cluster, "--nodes=2", prelude="srun sleep 600 &")
    nodes = cluster.head.run("sh", "-c", f"scontrol show hostnames $(squeue -h -j {job.id} -o %N)").split()
    cluster.hosts[next(node for node in nodes if node != first.name)].power_off()
    again = job.wait_for_run(2, timeout_s=90)
    assert job.runs()[0][-1].time < again.time
    finish(cluster, job)


def test_a_worker_that_reboots_within_the_wait_gives_up_its_job_at_once_and_returns(boot, scheduler):
    cluster = boot(scheduler, workers=1, settings="failover:\n  min_wait: 2m")
    job, worker = start(cluster)
    worker.power_off()
    wait_for_event(cluster, "waiting")
    time.sleep(12)  # a lab host boots with 10 s of uptime, and Slurm must see a boot after its last contact
    cluster.power_on(worker)
    job.wait_for_run(2, timeout_s=80)
    wait_for_event(cluster, "returned")
    finish(cluster, job)
    assert len(job.runs()) == 2
