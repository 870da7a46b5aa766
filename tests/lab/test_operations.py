"""What an admin does to a cluster while its jobs run: each follows docs/operations.md."""

import json
import time

import pytest

from mulligan.drill.image import SITE_PACKAGES
from mulligan.drill.lab import wait_for

from .steps import assert_unharmed, finish, kinds_of_events, start, stop_serving, wait_for_event

HARM = {"frozen", "verdict", "killed", "held"}
CONFIG = "/etc/mulligan/mulligan.yaml"


def reinstall(cluster, host):
    """`install` restarts the service by itself only where systemd runs."""
    host.run("mulligan", "install")
    if host.processes("mulligan"):
        stop_serving(host)
    cluster.serve(host)


def copy_files(cluster, host):
    if host is not cluster.head:
        folder, own = f"/shared/export-{host.name}", ["--host", host.name] * (host.name in cluster.lease_hosts)
        cluster.head.run("mulligan", "export", folder, *own)
        host.run("sh", "-c", f"cp -aT {folder} /etc/mulligan && rm -r {folder}")


def assert_no_harm(cluster, job):
    assert_unharmed(cluster, job, longest_pause_s=10)
    assert not HARM & kinds_of_events(cluster)


def status_of(cluster):
    return cluster.head.attempt("mulligan", "status", "--json").stdout


def report(host):
    return json.loads(host.run("mulligan", "report", "--json"))


@pytest.mark.thorough
def test_a_pause_outlasts_a_reboot_and_a_cut_in_it_harms_nothing(boot, scheduler):
    cluster = boot(scheduler, workers=2)
    job, worker = start(cluster)
    assert "is paused by root@login1" in cluster.hosts["login1"].run("mulligan", "pause", "--reason", "new switch")
    wait_for_event(cluster, "paused", worker.name)
    time.sleep(6)  # slurmctld saves a job's start some seconds late
    cluster.head.power_off()
    cluster.power_on(cluster.head)
    wait_for(lambda: "is paused by" in cluster.head.attempt("mulligan", "host", "lost", "n1").stderr, "the watcher")
    assert "new switch" in worker.run("mulligan", "pause")
    worker.cut_cable()
    time.sleep(10)
    worker.heal_cable()
    assert_no_harm(cluster, job)

    worker.run("mulligan", "unpause")
    cluster.wait_until_armed()
    worker.power_off()
    wait_for_event(cluster, "requeued")  # HTCondor's rebooted collector may know no free slot for minutes


def test_a_pause_needs_no_etcd_and_holds_back_blame_but_not_an_owners_policy(boot):
    cluster = boot("slurm", workers=2, lease_hosts=(), settings="hosts: {rule: plain}\nfailover:")
    wait_for(lambda: sum((event.role, event.kind) == ("clerk", "started") for event in cluster.events()) == 3, "clerks")
    stop_serving(cluster.head)
    cluster.head.run("mulligan", "pause")
    cluster.serve(cluster.head)
    wait_for(lambda: "already" in cluster.workers[0].attempt("mulligan", "pause").stdout, "the watcher")
    cluster.head.write("/shared/fail.sh", "#!/bin/sh\necho >>/shared/$1.runs\nexit 1\n", mode="755")
    cluster.submit_tasks("/shared/fail.sh", "bad", 10, "user1")
    own = "--comment=mulligan: error_policy=restart max_attempts=2"
    cluster.head.run("sbatch", "--chdir=/shared", own, "/shared/fail.sh", "own", user="user1")
    wait_for(cluster.queue_is_empty, "the jobs to end", every_s=0.5)
    assert [len((cluster.lab.shared / f"{name}.runs").read_text()) for name in ("bad", "own")] == [10, 2]
    assert not cluster.workers_out()
    cluster.workers[0].run("mulligan", "unpause")
    wait_for(cluster.workers_out, "a host to be disabled", every_s=0.5)


@pytest.mark.thorough
def test_new_keys_and_a_new_config_reach_each_host_in_turn_and_harm_no_job(boot):
    cluster = boot("slurm", workers=2)
    job, worker = start(cluster)
    old = worker.run("cat", "/etc/mulligan/keys/ca.crt")
    cluster.head.run("mulligan", "keys", "renew")
    cluster.head.run("sed", "-i", "s/^failover:$/failover:\\n  max_wait: 2m/", CONFIG)
    spare = next(host for host in cluster.workers if host is not worker)
    for host in (cluster.hosts["login1"], worker, cluster.head, cluster.hosts["login2"], spare):
        copy_files(cluster, host)
        reinstall(cluster, host)
        cluster.wait_until_armed()
    assert worker.run("cat", "/etc/mulligan/keys/ca.crt") != old
    assert "2 min for an old one" in worker.run("mulligan", "doctor")
    assert not [event for event in cluster.events() if "a key has expired" in event.text]
    assert_no_harm(cluster, job)
    worker.power_off()
    job.wait_for_run(2)


@pytest.mark.thorough
def test_a_worker_is_added_and_a_dead_lease_host_replaced_under_a_running_job(boot):
    cluster = boot("slurm", install=False, workers=2)
    head, (first, added) = cluster.head, cluster.workers
    cluster.distribute()
    cluster.each([host for host in cluster.hosts.values() if host is not added], cluster.install_on)
    wait_for(lambda: "n1: armed" in head.attempt("mulligan", "doctor").stdout, "the first worker", every_s=1)
    job, _ = start(cluster, "--exclude=n2")
    cluster.install_on(added)
    cluster.wait_until_armed()

    cluster.hosts["login2"].power_off()
    assert "must all work" in head.attempt("mulligan", "lease-host", "replace", "login1", "n2").stderr
    head.run("mulligan", "lease-host", "replace", "login2", "n2")
    cluster.lease_hosts = ("head", "login1", "n2")
    for host in (added, first, cluster.hosts["login1"], head):
        copy_files(cluster, host)
        reinstall(cluster, host)
        wait_for(lambda: "all 3 members answer" in added.attempt("mulligan", "doctor").stdout, "etcd", every_s=1)

    # Its disk is lost, and it comes back under the same name.
    stop_serving(login := cluster.hosts["login1"])
    head.run("mulligan", "lease-host", "replace", "login1", "login1")
    copy_files(cluster, login)
    reinstall(cluster, login)
    cluster.wait_until_armed()
    assert_no_harm(cluster, job)
    first.power_off()
    wait_for_event(cluster, "requeued")


def put_code(host, folder):
    place = f"/{SITE_PACKAGES}/mulligan"
    host.run("sh", "-c", f"rm -r {place} && cp -r /shared/{folder} {place}")


@pytest.mark.thorough
def test_an_upgrade_of_one_host_at_a_time_harms_no_job(boot, scheduler):
    """The old release differs in its hooks, its launcher and its settings, so that install has those to replace."""
    cluster = boot(scheduler, install=False, workers=2)
    for release in ("old", "new"):
        cluster.head.run("cp", "-r", f"/{SITE_PACKAGES}/mulligan", f"/shared/{release}")
    for template in ("slurm/hook.sh.j2", "runner/launch.sh.j2", "condor.conf.j2"):
        cluster.head.run("sed", "-i", "1a # of an earlier release", f"/shared/old/templates/{template}")
    cluster.each(cluster.hosts.values(), lambda host: put_code(host, "old"))
    cluster.install()
    jobs = [start(cluster, *([f"--nodelist={host.name}"] * (scheduler == "slurm")))[0] for host in cluster.workers]

    for name in ("n1", "login1", "head", "n2", "login2"):
        put_code(cluster.hosts[name], "new")
        reinstall(cluster, cluster.hosts[name])
        wait_for(lambda: status_of(cluster).count('"state": "armed"') == 2, "the guards", 60, 1)
    cluster.wait_until_armed()
    for job in jobs:
        assert_no_harm(cluster, job)
    finish(cluster, jobs[1])
    cluster.hosts[jobs[0].runs()[0][0].host].power_off()
    wait_for_event(cluster, "requeued")


SHORT_TIMER = {
    "slurm": "SlurmdTimeout=30",
    "condor": "JOB_DEFAULT_LEASE_DURATION = 40\nSTARTER_INITIAL_UPDATE_INTERVAL = 1\n"
    "STARTER_UPDATE_INTERVAL = 5\nSTARTER_UPDATE_INTERVAL_MAX = 5",
}
FAILS_ON_N1 = '#!/bin/sh\n[ "$(hostname -s)" != n1 ] && sleep 1\n'


@pytest.mark.thorough
def test_observe_mode_reports_what_the_scheduler_then_did(boot, scheduler):
    cluster = boot(scheduler, install=False, workers=2, extra=SHORT_TIMER[scheduler])
    cluster.head.run("mulligan", "init", scheduler, "--observe", "--lease-hosts", "head,login1,login2")
    cluster.distribute()
    cluster.each(cluster.hosts.values(), cluster.install_on)
    wait_for(lambda: status_of(cluster).count("in observe mode") >= 2, "guards", 60, 1)
    cluster.head.write("/shared/task.sh", FAILS_ON_N1, mode="755")
    cluster.submit_tasks("/shared/task.sh", "task", 30, "user1")
    wait_for(cluster.queue_is_empty, "the tasks to end", 120, 1)

    job, worker = start(cluster)
    spare = next(host for host in cluster.workers if host is not worker)
    time.sleep(6)  # HTCondor's shadow counts from the starter's first update
    lost_s = worker.power_off()
    seen = wait_for(lambda: (seen := report(spare))["hours_saved"] and seen, "the requeue", 180, 2)
    (lost,), (bad,) = seen["lost_jobs"], seen["bad_hosts"]
    assert (lost["job"], lost["outcome"]) == (job.id, "requeued")
    assert 5 < lost["saved_s"] == pytest.approx(seen["hours_saved"] * 3600)
    assert lost["saved_s"] < time.time() - lost_s
    assert (bad["host"].partition(".")[0], bad["step"]) == ("n1", "suspect")
    assert not HARM & kinds_of_events(cluster)
    assert f"would move job {job.id}; the scheduler requeued it" in spare.run("mulligan", "report")
