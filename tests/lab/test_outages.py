"""When a part of mulligan or the controller is down, one at a time, jobs go on. Afterwards failover still works."""

import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import assert_unharmed, block, kinds_of_events, service, start, stop_serving

ETCD = "/usr/bin/etcd"


def assert_failover_still_works(cluster, job, worker):
    cluster.wait_until_armed()
    assert_unharmed(cluster, job)
    assert "verdict" not in kinds_of_events(cluster)
    worker.power_off()
    job.wait_for_run(2, timeout_s=40)


def keep_killing(hosts, word, seconds):
    """`serve` would start it again at once."""
    supervisors = [service(host, "serve") for host in hosts]
    for host, supervisor in zip(hosts, supervisors, strict=True):
        supervisor.suspend()
        service(host, word).kill()
    time.sleep(seconds)
    for supervisor in supervisors:
        supervisor.resume()


@pytest.mark.thorough_for("slurm")
def test_the_controller_is_off_for_30_s(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster)
    time.sleep(6)  # Slurm saves its state every 5 s
    cluster.head.power_off()
    time.sleep(30)
    cluster.power_on(cluster.head)
    time.sleep(5)
    if scheduler == "condor":
        # A new collector would hear from a startd only at its next update, five minutes on.
        def all_known():
            cluster.each(cluster.workers, lambda host: host.run("condor_reconfig"))
            return len(cluster.workers_in_service()) == 3

        wait_for(all_known, "the collector to know the workers", every_s=3)
    assert_failover_still_works(cluster, job, worker)


@pytest.mark.thorough_for("condor")
def test_one_and_then_all_etcd_members_stop(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster)
    members = [cluster.hosts[name] for name in cluster.lease_hosts]
    for member in members:  # one of them is the leader
        keep_killing([member], ETCD, 4)
        cluster.wait_until_armed()
    keep_killing(members, ETCD, 12)
    assert_failover_still_works(cluster, job, worker)


@pytest.mark.thorough_for("condor")
def test_the_watcher_stops(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster)
    keep_killing([cluster.head], "watcher", 8)
    assert_failover_still_works(cluster, job, worker)


@pytest.mark.thorough_for("condor")
def test_a_guard_is_killed_restarted_or_stopped(boot, scheduler):
    cluster = boot(scheduler)
    job, worker = start(cluster)
    service(worker, "guard").kill()
    time.sleep(4)
    keep_killing([worker], "guard", 8)
    cluster.wait_until_armed()
    stop_serving(worker)
    time.sleep(6)
    doctor = cluster.head.attempt("mulligan", "doctor")
    assert (doctor.returncode, "no guard runs there" in doctor.stdout) == (1, True)
    cluster.serve(worker)
    cluster.wait_until_armed()
    service(worker, "serve").kill()
    wait_for(lambda: not worker.processes("mulligan"), "the guard to end with its supervisor")
    cluster.serve(worker)
    assert_failover_still_works(cluster, job, worker)


def test_a_worker_is_cut_from_etcd_alone(boot):
    cluster = boot("slurm")
    job, worker = start(cluster)
    block(worker, "tcp dport 7379", "tcp sport 7379")
    time.sleep(10)
    block(worker)
    assert_failover_still_works(cluster, job, worker)


def test_a_cut_after_its_guard_died_is_left_to_the_scheduler(boot):
    cluster = boot("slurm")
    job, worker = start(cluster)
    service(worker, "serve").suspend()
    service(worker, "guard").kill()
    time.sleep(4)
    service(cluster.head, "watcher").kill()  # it must remember
    worker.cut_cable()
    time.sleep(8)
    assert_unharmed(cluster, job)


def test_losing_etcd_and_the_controller_together_pauses_a_job_until_the_controller_returns(boot):
    cluster = boot("slurm")
    job, _ = start(cluster)
    time.sleep(6)
    for name in cluster.lease_hosts:
        cluster.hosts[name].power_off()
    time.sleep(7)
    assert time.time() - job.runs()[0][-1].time > 2
    cluster.power_on(cluster.head)
    time.sleep(3)
    assert_unharmed(cluster, job, longest_pause_s=30)


def test_jobs_run_and_start_while_mulligan_is_stopped_on_every_lease_host(boot):
    cluster = boot("slurm", workers=1)
    old, _ = start(cluster)
    for name in reversed(cluster.lease_hosts):
        stop_serving(cluster.hosts[name])
        time.sleep(4)
    new, _ = start(cluster)
    time.sleep(5)
    for job in (old, new):
        assert_unharmed(cluster, job)
