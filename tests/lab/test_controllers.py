"""Several access points, a backup controller, and a controller that answers badly."""

import time

import pytest

from mulligan.drill.jobs import Job
from mulligan.drill.lab import wait_for
from tests.lab.steps import (
    assert_one_after_the_other,
    assert_unharmed,
    finish,
    kinds_of_events,
    start,
    wait_for_event,
    wait_until_in_service,
)

TWO = "other_controllers: [login1]\nfailover:"


@pytest.mark.thorough
def test_each_access_point_moves_its_own_jobs(boot):
    cluster = boot("condor", install=False, workers=2)
    first, second = cluster.head, cluster.hosts["login1"]
    cluster.configure(second)
    second.write("/etc/condor/config.d/60-ap.conf", "DAEMON_LIST = MASTER SCHEDD\n")
    cluster.start_scheduler(second)
    wait_for(lambda: second.attempt("condor_q").returncode == 0, "the second schedd")
    cluster.install(TWO)
    jobs = {}
    for access_point in (first, second):
        cluster.head = access_point
        jobs[access_point] = cluster.submit('rank = Machine == "n1.drill"')
        assert jobs[access_point].wait_for_run(1).host == "n1"
    assert len({job.id for job in jobs.values()}) == 1
    time.sleep(2)
    cluster.hosts["n1"].cut_cable()
    for job in jobs.values():
        job.wait_for_run(2, timeout_s=60)
    cluster.hosts["n1"].heal_cable()
    for access_point, job in jobs.items():
        cluster.head = access_point
        wait_for_event(cluster, "returned", access_point.name)
        assert_one_after_the_other(job)
        finish(cluster, job)
        story = access_point.run("mulligan", "explain", job.id, user="user1")
        assert (story.count(" n1 "), story.count(" n2 ")) == (1, 1)
    cluster.head = first


@pytest.mark.thorough
def test_a_backup_controller_takes_over(boot):
    cluster = boot("slurm", install=False, workers=2)
    primary, backup = cluster.head, cluster.hosts["login1"]
    cluster.configure(backup)
    edit = "s|^SlurmctldHost=head|&\\nSlurmctldHost=login1\\nSlurmctldTimeout=5|"
    edit += "; s|^StateSaveLocation=.*|StateSaveLocation=/shared/state|"
    primary.run("sh", "-c", "scontrol shutdown slurmctld; sleep 2; cp -a /var/lib/slurm/slurmctld /shared/state")
    for host in (primary, backup, *cluster.workers):
        host.run("sed", "-i", edit, "/etc/slurm/slurm.conf")
    for host in (primary, backup):
        cluster.head = host
        cluster.start_scheduler(host)
    cluster.head = primary
    primary.run("scontrol", "reconfigure")
    cluster.install(TWO)
    job, worker = start(cluster)
    time.sleep(6)  # slurmctld saves its state every 5 s
    primary.power_off()
    cluster.head = backup
    wait_for_event(cluster, "leading", backup.name)
    wait_for(lambda: backup.attempt("squeue").returncode == 0, "Slurm's own takeover")
    assert_unharmed(cluster, job)
    worker.cut_cable()
    job.wait_for_run(2)
    worker.heal_cable()
    wait_until_in_service(cluster, worker)
    assert_one_after_the_other(job)
    finish(cluster, job)


def test_a_requeue_that_times_out_after_taking_effect_is_not_repeated(boot):
    """Field case 11. Its twin, the same script under another id, is left alone."""
    cluster = boot("slurm", workers=2)
    job, worker = start(cluster)
    twin = Job(cluster.submit_script("/shared/job1", [f"--exclude={worker.name}"], "user1"), "job1", cluster.lab.shared)
    twin.wait_for_run(2)
    trap = '#!/bin/sh\n/usr/bin/scontrol "$@" || exit\n'
    trap += 'case "$*" in *state=down*) echo >>/shared/downs; exec sleep 60;; esac\n'
    cluster.head.write("/usr/local/bin/scontrol", trap, mode="755")
    worker.power_off()
    job.wait_for_run(3)
    time.sleep(2)
    assert (len(job.runs()), (cluster.lab.shared / "downs").read_text()) == (3, "\n")
    assert cluster.job_state(job) == cluster.job_state(twin) == "running"


def test_a_scheduler_that_answers_badly_causes_no_action(boot):
    """Field case 12: errors, and then empty answers. Field case 15: slurmd starts while the controller is away."""
    cluster = boot("slurm", workers=2)
    jobs = [start(cluster, "--nodelist=n1")[0] for _ in range(2)]
    for answer in ("echo Socket timed out >&2; exit 1", "exit 0"):
        for command in ("squeue", "sinfo"):
            cluster.head.write(f"/usr/local/bin/{command}", f"#!/bin/sh\n{answer}\n", mode="755")
        for process in cluster.hosts["n1"].processes("mulligan"):
            if "guard" in process.cmdline():
                process.kill()
        time.sleep(15)
    cluster.head.run("rm", "/usr/local/bin/squeue", "/usr/local/bin/sinfo")
    idle = cluster.hosts["n2"]
    for process in idle.processes("slurmd"):
        process.kill()
    idle.cut_cable()
    cluster.start_scheduler(idle)
    time.sleep(5)
    idle.heal_cable()
    finish(cluster, start(cluster, "--nodelist=n2")[0])
    for job in jobs:
        assert_unharmed(cluster, job)
    assert cluster.workers_in_service() == {"n1", "n2"}
    assert not {"verdict", "frozen", "killed", "duplicate"} & kinds_of_events(cluster)
    assert sum("cannot query the scheduler" in event.text for event in cluster.events()) == 1
