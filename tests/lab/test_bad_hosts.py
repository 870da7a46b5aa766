"""Hosts that fail again and again, together, or on purpose, and jobs that take their hosts down."""

import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import (
    assert_unharmed,
    finish,
    kinds_of_events,
    service,
    start,
    wait_for_event,
    wait_until_in_service,
)

LONG_WAIT = "failover:\n  min_wait: 2m"


@pytest.mark.thorough_for("condor")
def test_a_flapping_host_stays_out_for_a_growing_time(boot, scheduler):
    cluster = boot(scheduler, workers=1, settings="failover:\n  flap_wait: 5s")
    job, worker = start(cluster)
    for count, out_s in enumerate((0, 5, 10), 1):
        worker.cut_cable()
        wait_for_event(cluster, "requeued", count=count)
        healed = time.time()
        worker.heal_cable()
        assert wait_for_event(cluster, "returned", count=count).time - healed >= out_s
        assert job.wait_for_run(count + 1).time - healed >= out_s
        time.sleep(1.5)
    assert [event.text[-4:] for event in cluster.events() if event.kind == "flapping"] == [" 5 s", "10 s"]
    finish(cluster, job)


@pytest.mark.thorough_for("condor")
def test_a_job_that_takes_down_its_hosts_is_held(boot, scheduler):
    cluster = boot(scheduler, settings="failover:\n  max_lost_hosts: 2")
    job, _ = start(cluster)
    for number in (1, 2):
        host = job.wait_for_run(number).host
        time.sleep(1.5)
        cluster.hosts[host].power_off()
    assert "2 hosts were lost while it ran" in wait_for_event(cluster, "job-held").text
    time.sleep(6)
    assert len(job.runs()) == 2
    cluster.head.run(*(["scontrol", "release"] if scheduler == "slurm" else ["condor_release"]), job.id, user="user1")
    job.wait_for_run(3)
    finish(cluster, job)


@pytest.mark.thorough
def test_a_wide_job_that_loses_several_nodes_at_once_has_lost_one_run(boot):
    cluster = boot("slurm", workers=2, settings="failover:\n  max_lost_hosts: 2")
    job, _ = start(cluster, "--nodes=2")
    cluster.each(cluster.workers, lambda host: host.cut_cable())
    wait_for_event(cluster, "requeued", count=2)
    cluster.each(cluster.workers, lambda host: host.heal_cable())
    job.wait_for_run(2)
    finish(cluster, job)
    assert "job-held" not in kinds_of_events(cluster)


@pytest.mark.thorough_for("condor")
def test_proof_of_death_skips_the_wait(boot, scheduler):
    command = "power_command: sh -c 'cat /shared/power-$0 || echo Chassis Power is on' {host}"
    cluster = boot(scheduler, settings=f"{LONG_WAIT}\n  {command}")
    job, worker = start(cluster)
    assert "still answers" in cluster.head.attempt("mulligan", "host", "lost", worker.name).stderr
    worker.power_off()
    time.sleep(6)
    assert len(job.runs()) == 1
    assert f"moving job {job.id}" in cluster.hosts["login1"].run("mulligan", "host", "lost", worker.name.upper())
    second = cluster.hosts[job.wait_for_run(2, timeout_s=30).host]
    time.sleep(1.5)
    second.power_off()
    (cluster.lab.shared / f"power-{second.name}").write_text("Chassis Power is off\n")
    job.wait_for_run(3, timeout_s=30)
    assert "its power is off" in wait_for_event(cluster, "verdict", count=2).text
    cluster.power_on(worker)
    wait_until_in_service(cluster, worker)


def test_the_brake_lets_jobs_outlast_a_switch_reboot(boot):
    cluster = boot("slurm", workers=5, cpus=1)
    jobs = [cluster.submit() for _ in range(4)]
    hosts = [cluster.hosts[job.wait_for_run(1).host] for job in jobs]
    time.sleep(1.5)
    cluster.each(hosts, lambda host: host.cut_cable())
    time.sleep(10)
    cluster.each(hosts, lambda host: host.heal_cable())
    assert "many hosts" in wait_for_event(cluster, "brake").text
    for job in jobs:
        assert_unharmed(cluster, job, longest_pause_s=15)
    assert "verdict" not in kinds_of_events(cluster)


@pytest.mark.thorough
def test_power_saving_and_planned_reboots_are_no_failures(boot):
    """Field cases 17 and 18: a cloud node's name comes back with no strike against it."""
    saving = (
        "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=9999\nSuspendTimeout=3\nRebootProgram=/bin/true"
    )
    saving += "\nResumeTimeout=600\nSchedulerParameters=sched_interval=2\nSlurmctldParameters=power_save_interval=2"
    cluster = boot("slurm", workers=2, extra=saving, settings="failover:\n  flap_wait: 1h")
    job, worker = start(cluster, "--nodelist=n1")
    worker.cut_cable()
    wait_for_event(cluster, "requeued")
    cluster.head.run("scancel", job.id)
    worker.heal_cable()
    wait_for_event(cluster, "returned")

    cluster.head.run("scontrol", "update", "nodename=n1", "state=power_down_force")
    cluster.head.run("scontrol", "reboot", "nextstate=resume", "n2")
    wait_for(lambda: "POWER" in cluster.head.run("scontrol", "show", "node", "n1"), "Slurm to power it down")
    wait_for(lambda: "REBOOT_ISSUED" in cluster.head.run("scontrol", "show", "node", "n2"), "the reboot", every_s=0.5)
    cluster.each(cluster.workers, lambda host: host.power_off())
    wait_for(lambda: "POWERED_DOWN" in cluster.head.run("scontrol", "show", "node", "n1"), "it to be off", every_s=0.5)
    job = cluster.submit("--nodelist=n1")
    wait_for(lambda: "POWERING_UP" in cluster.head.run("scontrol", "show", "node", "n1"), "its boot", every_s=0.5)
    time.sleep(13)  # a host of the lab boots with 10 s of uptime
    assert [event.kind for event in cluster.events()].count("verdict") == 1
    assert "mulligan" not in cluster.head.run("sinfo", "--list-reasons")
    cluster.each(cluster.workers, cluster.power_on)
    job.wait_for_run(1)
    cluster.wait_until_armed()
    time.sleep(1.5)
    returns = [event.kind for event in cluster.events()].count("returned")
    worker.cut_cable()
    wait_for_event(cluster, "verdict", count=2)
    worker.heal_cable()
    wait_for_event(cluster, "returned", count=returns + 1)
    assert "flapping" not in kinds_of_events(cluster)


@pytest.mark.thorough
def test_a_hung_guard_is_started_again_and_feeds_the_watchdog(boot):
    cluster = boot("slurm", install=False, workers=1)
    (worker,) = cluster.workers
    worker.write("/var/watchdog", "")
    cluster.install("failover:\n  watchdog: /var/watchdog")
    job, _ = start(cluster)
    fed = worker.disk / "var/watchdog"
    hung = service(worker, "guard")
    hung.suspend()
    time.sleep(1)
    starved = fed.stat().st_mtime
    assert "guard has hung" in wait_for_event(cluster, "restart", worker.name).text
    assert time.time() - starved > 10
    wait_for(lambda: fed.stat().st_mtime > starved, "the new guard to feed it")
    assert "V" not in fed.read_text()
    assert_unharmed(cluster, job)
    service(worker, "serve").terminate()
    wait_for(lambda: "V" in fed.read_text(), "a clean stop to disarm it")


@pytest.mark.parametrize("fault", ["expired keys", "a hung watcher", "a full etcd"])
def test_no_fault_of_mulligans_leaves_a_job_frozen(boot, fault):
    cluster = boot("slurm", workers=1)
    job, worker = start(cluster)
    if fault == "expired keys":
        expire = """
import datetime, pathlib
from mulligan.common import authority, config_file
authority._LIFETIME = datetime.timedelta(hours=-1)
for file in pathlib.Path("/etc/mulligan/keys").glob("*.pem"):
    file.unlink()
authority.issue_missing_keys(config_file.load_setup(pathlib.Path("/etc/mulligan")))
"""
        cluster.head.run("/opt/mulligan/bin/python", "-c", expire)
        for name in cluster.lease_hosts:
            key = f"/etc/mulligan/keys/host-{name}.pem"
            cluster.hosts[name].write(key, cluster.head.run("cat", key), mode="600")
            service(cluster.hosts[name], "--name=" + name).kill()
        service(cluster.head, "watcher").kill()
        time.sleep(15)
    elif fault == "a hung watcher":
        service(cluster.head, "watcher").suspend()
        for name in cluster.lease_hosts:
            service(cluster.hosts[name], "--name=" + name).suspend()
        wait_for_event(cluster, "frozen", worker.name)
    else:
        alarm = """
import pathlib
from mulligan.common import config_file, keys
from mulligan.common.https import Server
etcd = Server("https://head:7379", keys.etcd_context(config_file.load_setup(pathlib.Path("/etc/mulligan"))), 5)
etcd.post("/v3/maintenance/alarm", {"action": "ACTIVATE", "memberID": "1", "alarm": "NOSPACE"})
"""
        cluster.head.run("/opt/mulligan/bin/python", "-c", alarm)
    if fault != "a hung watcher":
        worker.cut_cable()
        time.sleep(7)
        worker.heal_cable()
    healed = time.time()
    wait_for(lambda: job.runs()[-1][-1].time > healed + 3, "the job to run on")
    assert len(job.runs()) == 1
    finish(cluster, job)
