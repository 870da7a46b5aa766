"""What the unit's limits must leave possible on a Slurm controller that is a lease host too."""

import json
import time
from functools import partial
from pathlib import Path

import pytest

from .checks import events, eventually
from .clusters import SlurmController
from .leaving import UNITS, assert_uninstall_leaves_no_unit_and_harms_no_job, deb_steps, rpm_steps, states
from .reboot import assert_stopped_cleanly_before, rebooting

CLUSTERS = {
    "slurm": partial(
        SlurmController, machine="head", workers=2, lease_hosts=("head", "n1", "n2"), extra="ReturnToService=2"
    )
}
SETTINGS = """
failover:
  min_wait: 3m
  power_command: cat /shared/power-{host}"""
FIRST_JOB = "1"
METRICS = Path("/var/lib/prometheus/node-exporter/mulligan.prom")


def explain(cluster, id):
    (story,) = json.loads(cluster.head.run("mulligan", "explain", id, "--json", user="user1"))["jobs"]
    return story


def test_the_power_command_proves_a_worker_dead_and_its_job_moves(cluster):
    job = cluster.submit()
    worker = cluster.hosts[job.wait_for_run(1).host]
    time.sleep(5)
    fault = worker.power_off()
    (cluster.lab.shared / f"power-{worker.name}").write_text("Chassis Power is off\n")
    assert job.wait_for_run(2, timeout_s=120).host != worker.name
    assert "its power is off" in events(cluster, "verdict", fault)[0].text
    job.finish()
    (cluster.lab.shared / f"power-{worker.name}").unlink()
    cluster.power_on(worker)
    eventually(lambda: cluster.job_state(job) == "completed", "the job to end with exit code 0")
    cluster.wait_until_armed()


def test_retained_files_are_deleted_as_their_owner(cluster):
    """In a group's folder, where every new folder has the set-group-id bit."""
    cluster.head.run("install", "--directory", "--owner=user1", "--group=user1", "--mode=2770", "/shared/group")
    prelude = 'cd "$MULLIGAN_SCRATCH"; mkdir locked; touch locked/file; chmod 2500 locked; exit 1'
    job = cluster.submit("--chdir=/shared/group", "--comment=mulligan: error_policy=retain", prelude=prelude)
    job_folder = Path("/shared/group")
    eventually(lambda: list(job_folder.rglob("file")) and explain(cluster, job.id)["state"] == "retained", "the hold")
    cluster.head.run("scancel", job.id, user="user1")
    eventually(lambda: not list(job_folder.iterdir()), "the files to go")


def test_the_timer_writes_metrics_that_the_node_exporter_can_read(cluster):
    METRICS.parent.mkdir(parents=True)
    cluster.head.run("systemctl", "enable", "--now", "mulligan-metrics.timer")
    eventually(METRICS.exists, "the metrics")
    lines = cluster.head.run("cat", str(METRICS), user="user1").splitlines()
    assert {"mulligan_scheduler_up 1", "mulligan_watchers_up 1", "mulligan_etcd_members_up 3"} <= set(lines)


def test_a_reboot_stops_the_service_in_order_and_harms_no_job(cluster):
    job = cluster.submit()
    began = job.wait_for_run(1).time
    with rebooting(cluster):
        assert_stopped_cleanly_before(cluster.machine, "slurmctld", "munge")
        later = time.time() + 10
        eventually(lambda: job.runs()[0][-1].time > later, "the job to go on")
        assert not events(cluster, "frozen", began)


def test_after_the_reboot_it_is_armed_and_has_its_history(cluster):
    cluster.wait_until_armed()
    assert [run["blame"] for run in explain(cluster, FIRST_JOB)["attempts"]] == ["host", None]


@pytest.mark.parametrize("steps", [deb_steps, rpm_steps])
def test_after_the_reboot_a_package_stops_the_service_when_removed_and_not_when_upgraded(cluster, steps, tmp_path):
    machine, (upgrade, remove) = cluster.machine, steps(tmp_path)
    machine.run("systemctl", "enable", "--now", "mulligan-metrics.timer")
    pid = machine.unit("mulligan", "MainPID")
    assert "mulligan install" in machine.run("sh", "-ec", upgrade)
    assert [states(machine, unit) for unit in UNITS] == [("active", "enabled")] * 2
    assert machine.unit("mulligan", "MainPID") == pid
    machine.run("sh", "-ec", remove)
    assert [states(machine, unit) for unit in UNITS] == [("inactive", "disabled")] * 2
    machine.run("mulligan", "install")
    assert states(machine, "mulligan") == ("active", "enabled")
    cluster.wait_until_armed()


def test_after_the_reboot_uninstall_takes_the_unit_away(cluster):
    assert_uninstall_leaves_no_unit_and_harms_no_job(cluster)
