"""These run inside the machine, on one cluster. They change its network and services, so no other pytest finds them."""

import time
from pathlib import Path

import psutil
import pytest

from mulligan.common.config import Ports
from mulligan.drill.lab import wait_for

from .clusters import Condor, Slurm
from .copies import CGROUPS, Copy, owners_pids, submit

CLUSTERS = {"slurm": Slurm, "condor": Condor}
# Long enough to see a lease lapse, and then heal the cut within the wait.
SETTINGS = "failover:\n  min_wait: 8s"
PATIENCE_S = 120


def eventually(find, what):
    return wait_for(find, what, PATIENCE_S, every_s=0.5)


def events(cluster, kind, since):
    return [event for event in cluster.events() if event.kind == kind and event.time > since]


def finish(cluster, job, starts):
    assert [run[0].host for run in job.runs()] == ["n1"] * starts
    assert not [beat for run in job.runs() for beat in run if beat.what == "handler"]
    job.finish()
    eventually(lambda: cluster.job_state(job) == "completed", "the job to end with exit code 0")
    eventually(lambda: not list(CGROUPS.glob(cluster.job_cgroups)), "its cgroup to go")
    assert len(job.runs()) == starts


@pytest.fixture
def job(cluster):
    return submit(cluster)


def test_the_worker_has_systemd_and_only_cgroup_v2():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    assert [(place, kind) for _, place, kind, *_ in mounts if "cgroup" in kind] == [(str(CGROUPS), "cgroup2")]
    assert Path("/proc/1/comm").read_text() == "systemd\n"


def test_install_writes_enables_and_starts_the_unit(cluster):
    unit = cluster.worker.unit
    assert unit("mulligan", "FragmentPath") == "/etc/systemd/system/mulligan.service"
    assert unit("mulligan", "UnitFileState") == "enabled"
    assert unit("mulligan", "SubState") == "running"
    assert unit("mulligan", "NRestarts") == "0"


def test_installing_again_restarts_nothing(cluster):
    before = cluster.worker.unit("mulligan", "InvocationID")
    assert "up to date" in cluster.worker.run("mulligan", "install")
    assert cluster.worker.unit("mulligan", "InvocationID") == before


def test_doctor_passes_on_the_controller_and_the_worker(cluster):
    for host in (cluster.head, cluster.worker):
        assert "Failover is armed on every worker" in host.run("mulligan", "doctor")


def test_restarting_the_unit_harms_no_job(cluster, job):
    copy, began = Copy(cluster, job), time.time()
    cluster.worker.run("systemctl", "restart", "mulligan")
    eventually(lambda: events(cluster, "leased", began), "the new guard's lease")
    cluster.wait_until_armed()
    copy.wait_until_writing()
    assert not events(cluster, "frozen", began)
    finish(cluster, job, starts=1)


def test_a_cut_shorter_than_the_wait_costs_nothing(cluster, job):
    copy = Copy(cluster, job)
    cut = cluster.worker.cut_cable()
    eventually(lambda: events(cluster, "lease-lost", cut), "the lease to lapse")
    cluster.worker.heal_cable()
    eventually(lambda: events(cluster, "leased", cut), "a new lease")
    copy.wait_until_writing()
    assert not events(cluster, "frozen", cut) + events(cluster, "verdict", cut)
    finish(cluster, job, starts=1)


def test_a_freeze_with_no_verdict_is_undone(cluster, job):
    """The worker reaches neither etcd nor the watcher, but it answers probes, so no verdict can race with the heal."""
    copy, began, ports = Copy(cluster, job), time.time(), Ports()
    rule = f"type filter hook output priority 0; tcp dport {{ {ports.etcd_client}, {ports.watcher} }} drop;"
    cluster.worker.run("nft", f"table inet cut {{ chain out {{ {rule} }}; }}")
    eventually(lambda: copy.frozen, "the freeze")
    cluster.worker.run("nft", "delete table inet cut")
    copy.wait_until_writing()
    assert copy.find_places() == copy.places
    assert not events(cluster, "verdict", began)
    finish(cluster, job, starts=1)


@pytest.mark.parametrize("linger_s", [0, 50], ids=["healed-at-once", "healed-late"])
def test_a_cut_cable_moves_the_job_and_never_runs_it_twice(cluster, job, linger_s):
    """A scheduler's own kill can still reach the old copy after an early heal. By a late one, it has given up."""
    old = Copy(cluster, job)
    # Besides the script and its daemon, there are the runner and its witnesses.
    assert sum(psutil.Process(pid).name() not in ("mulligan", "cat") for pid in old.places) == 2
    assert all(place.is_relative_to(old.cgroup) for place in old.places.values())

    cut = cluster.worker.cut_cable()
    eventually(lambda: old.frozen, "the freeze")
    written = old.beats
    eventually(lambda: cluster.job_state(job) == "queued", "the requeue")
    assert written[-1].time < events(cluster, "verdict", cut)[0].time
    assert old.find_places() == old.places
    assert "n1" not in cluster.workers_in_service()

    # With one worker, the job's next start would hide what the old one left.
    cluster.hold(job)
    time.sleep(linger_s)
    assert old.frozen
    cluster.worker.heal_cable()
    eventually(lambda: events(cluster, "returned", cut), "the old copy to be cleared")
    assert not owners_pids()
    eventually(lambda: not cluster.leftovers(), "the worker's daemon to forget the job")
    assert not [*CGROUPS.glob(cluster.job_cgroups), *CGROUPS.rglob("mulligan-job-*")]
    eventually(lambda: "n1" in cluster.workers_in_service(), "the worker to return to service")

    cluster.release(job)
    Copy(cluster, job, number=2)
    finish(cluster, job, starts=2)
    assert old.beats == written
