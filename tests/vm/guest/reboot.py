"""A real `systemctl reboot` of this machine, which the checks watch from inside.

The lab's other hosts live in the machine. They outlast its shutdown, lose power, and boot from the same disks later.
"""

import json
from contextlib import closing, contextmanager
from pathlib import Path

from mulligan.drill.lab import wait_for

SAVED = Path("/var/lib/saved-lab")
_UNITS = {
    # In place of the unit that runs the checks, until the reboot: this one is not stopped.
    "payload.service": "DefaultDependencies=no\n[Service]\nExecStart=sh /payload/run.sh\nDelegate=yes",
    "last.service": "Before=munge.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\nTimeoutStopSec=10min\n"
    "ExecStop=sh -c 'touch /run/services-ended; until [ -e /run/checks-ended ]; do sleep 1; done'",
}


@contextmanager
def rebooting(cluster):
    """Its body runs once the machine has stopped its services and left the network."""
    machine = cluster.machine
    for name, text in _UNITS.items():
        machine.write(f"/run/systemd/system.control/{name}", f"[Unit]\n{text}\n")
    machine.run("systemctl", "daemon-reload")
    machine.run("systemctl", "start", "last.service")
    machine.run("systemctl", "reboot")
    wait_for(Path("/run/services-ended").exists, "the services to stop", 300)
    machine.cut_cable()
    try:
        yield
    finally:
        SAVED.mkdir()
        for host in _others(cluster):
            host.power_off()
            machine.run("cp", "--archive", str(host.disk), str(SAVED / host.name))
        machine.run("cp", "--archive", str(cluster.lab.shared), str(SAVED / "shared"))


@contextmanager
def revived(cluster):
    """mulligan starts by itself on the machine. Its network comes late, which Slurm's daemons do not outlast."""
    for host in _others(cluster):
        host.disk.parent.mkdir()
        (SAVED / host.name).rename(host.disk)
    with closing(cluster.lab):
        cluster.lab.boot()
        cluster.machine.run("cp", "--archive", "--no-target-directory", str(SAVED / "shared"), "/shared")
        for host in cluster.hosts.values():
            if host is cluster.head or host in cluster.workers:
                cluster.start_scheduler(host)
            cluster.serve(host)
        yield


def assert_stopped_cleanly_before(machine, *units):
    """By what systemd logged in this boot."""
    journal = machine.run("journalctl", "--boot", "--output=json", "_PID=1", "JOB_TYPE=stop").splitlines()
    steps = [(entry.get("UNIT"), entry.get("JOB_RESULT", "begun")) for entry in map(json.loads, journal)]
    last = {step: number for number, step in enumerate(steps)}
    assert all(last["mulligan.service", "done"] < last[f"{unit}.service", "begun"] for unit in units)
    assert machine.unit("mulligan", "Result") == "success"


def _others(cluster):
    return [host for host in cluster.hosts.values() if host is not cluster.machine]
