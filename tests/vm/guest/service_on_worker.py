"""What the unit's limits must leave possible on a Slurm worker that is a lease host too. checks.py has the freezer."""

import json
import os
import re
from pathlib import Path

import psutil

from mulligan.drill.jobs import Job

from .checks import events, eventually
from .clusters import Slurm
from .copies import Copy, submit
from .leaving import assert_uninstall_leaves_no_unit_and_harms_no_job
from .reboot import assert_stopped_cleanly_before, rebooting


class SlurmWithWatchdog(Slurm):
    def __init__(self):
        super().__init__(lease_hosts=("head", "login1", "n1"), extra="ReturnToService=2\nMinJobAge=3600")
        self.machine.write("/etc/modules-load.d/softdog.conf", "softdog\n")
        self.machine.run("modprobe", "softdog")


CLUSTERS = {"slurm": SlurmWithWatchdog}
SETTINGS = """
hosts: {health_command: sh /shared/health, probe_timeout: 5m, second_opinions: false}
failover:
  watchdog: /dev/watchdog"""
WATCHDOG = Path("/sys/class/watchdog/watchdog0/state")


def guard():
    (found,) = (process for process in psutil.process_iter(["cmdline"]) if "guard" in process.info["cmdline"])
    return found


def status(process, field):
    return re.search(rf"^{field}:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE)[1]


def worker_state(cluster):
    return json.loads(cluster.head.run("mulligan", "status", "--json"))["workers"][0]["state"]


def test_systemd_takes_every_line_of_the_unit_and_the_limits_are_in_force(cluster):
    done = cluster.machine.attempt("systemd-analyze", "verify", "mulligan.service")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert (status(guard(), "NoNewPrivs"), status(guard(), "Seccomp")) == ("1", "2")
    cap_sys_module = 16
    assert not int(status(guard(), "CapBnd"), 16) >> cap_sys_module & 1


def test_the_guard_runs_in_real_time_with_locked_memory(cluster):
    assert os.SCHED_RR | os.SCHED_RESET_ON_FORK in {os.sched_getscheduler(thread.id) for thread in guard().threads()}
    assert int(status(guard(), "VmLck")) > 0
    assert Path(f"/proc/{guard().pid}/oom_score_adj").read_text() == "-900\n"


def test_a_clean_stop_disarms_the_watchdog_and_hands_the_job_back(cluster):
    eventually(lambda: WATCHDOG.read_text() == "active\n", "the guard to open the watchdog")
    job = submit(cluster)
    copy = Copy(cluster, job)
    cluster.machine.run("systemctl", "stop", "mulligan")
    assert WATCHDOG.read_text() == "inactive\n"
    eventually(lambda: worker_state(cluster) == "unguarded", "the worker to be left to Slurm's timers")
    copy.wait_until_writing()
    cluster.machine.run("systemctl", "start", "mulligan")
    cluster.wait_until_armed()
    job.finish()
    eventually(lambda: cluster.job_state(job) == "completed", "the job to end with exit code 0")
    assert len(job.runs()) == 1


def test_the_health_command_sees_a_later_mount_and_a_clean_stop_lifts_the_suspicion(cluster):
    cluster.machine.run("mount", "--mkdir", "--types=tmpfs", "later", "/mnt/later")
    marks = [Path(folder, "probed") for folder in ("/mnt/later", "/home/user1", "/tmp", "/var/tmp")]
    cluster.machine.write("/shared/health", f"touch {' '.join(map(str, marks))}; sleep 200\n")
    for _ in range(3):
        job = cluster.submit(prelude="exit 1")
        eventually(lambda job=job: cluster.job_state(job) == "failed", "the job to fail")
    eventually(lambda: "suspect" in cluster.workers_out().get("n1", ""), "the suspicion")
    eventually(lambda: all(mark.exists() for mark in marks), "the health command to write")
    cluster.machine.run("systemctl", "stop", "mulligan")
    assert not cluster.workers_out()

    cluster.machine.write("/shared/health", "")
    cluster.machine.run("systemctl", "start", "mulligan")
    cluster.wait_until_armed()
    job = cluster.submit(prelude="exit 0")
    eventually(lambda: cluster.job_state(job) == "completed", "a success, which clears the streak")


def test_a_reboot_queues_its_jobs_again_and_stops_the_service_in_order(cluster):
    """The second job takes a while to write its checkpoint."""
    jobs = [cluster.submit(), cluster.submit(prelude="trap 'sleep 5; exit 143' TERM")]
    for job in jobs:
        job.wait_for_run(1)
    cluster.machine.write("/shared/rebooted", json.dumps([(job.id, job.name) for job in jobs]))
    with rebooting(cluster):
        print(cluster.head.run("sh", "-c", "squeue --states=all; sinfo; tail /shared/*.out"))
        for job in jobs:
            # Slurm shows a requeued job as completing until its node answers again, or is given up.
            assert cluster.job_state(job) in ("queued", "completing")
            assert "Restarts=1" in cluster.head.run("scontrol", "show", "job", job.id)
            assert len(job.runs()) == 1
        assert_stopped_cleanly_before(cluster.machine, "munge")
        assert WATCHDOG.read_text() == "inactive\n"


def test_after_the_reboot_it_is_armed_and_the_jobs_run_again(cluster):
    cluster.wait_until_armed()
    assert cluster.machine.unit("mulligan", "SubState") == "running"
    eventually(lambda: WATCHDOG.read_text() == "active\n", "the guard to open the watchdog")
    for id, name in json.loads(Path("/shared/rebooted").read_text()):
        job = Job(id, name, cluster.lab.shared)
        job.wait_for_run(2, timeout_s=300)
        job.finish()
        eventually(lambda job=job: cluster.job_state(job) == "completed", "the job to end with exit code 0")
        (story,) = json.loads(cluster.head.run("mulligan", "explain", id, "--json"))["jobs"]
        assert [(run["attempt"], run["blame"]) for run in story["attempts"]] == [(1, "host"), (1, None)]
    assert not events(cluster, "disabled", 0)


def test_after_the_reboot_uninstall_takes_the_unit_away_and_disarms_the_watchdog(cluster):
    assert_uninstall_leaves_no_unit_and_harms_no_job(cluster)
    assert WATCHDOG.read_text() == "inactive\n"
