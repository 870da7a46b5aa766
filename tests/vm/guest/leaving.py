"""Taking mulligan off this machine, by its own command and by each package's scripts."""

import re
import shutil
import time
from pathlib import Path

from .checks import eventually

PACKAGING = Path("/opt/packaging")
UNITS = ("mulligan.service", "mulligan-metrics.timer")


def states(machine, unit):
    return machine.unit(unit, "ActiveState"), machine.unit(unit, "UnitFileState")


def assert_uninstall_leaves_no_unit_and_harms_no_job(cluster):
    machine = cluster.machine
    machine.run("sh", "-c", "rm /shared/job*")  # since the reboot, jobs get the same names again
    job = cluster.submit()
    job.wait_for_run(1, timeout_s=300)
    machine.run("mulligan", "uninstall")
    assert (machine.unit("mulligan", "LoadState"), machine.unit("mulligan", "ActiveState")) == ("not-found", "inactive")
    assert not list(Path("/etc/systemd/system").rglob("mulligan.service"))
    assert not Path("/sys/fs/cgroup/system.slice/mulligan.service").exists()
    assert "mulligan" not in Path("/etc/slurm/slurm.conf").read_text()
    later = time.time() + 10
    eventually(lambda: job.runs()[0][-1].time > later, "the job to go on")
    job.finish()
    eventually(lambda: cluster.job_state(job) == "completed", "the job to end with exit code 0")
    assert (len(job.runs()), cluster.workers_out()) == (1, {})


def deb_steps(folder):
    """The commands that upgrade and remove a .deb that has the real one's scripts, and no files."""
    shutil.copytree(PACKAGING / "debian", folder / "root/DEBIAN")
    for script in ("postinst", "prerm"):
        (folder / "root/DEBIAN" / script).chmod(0o755)
    control = "Package: mulligan\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: its scripts\n"
    (folder / "root/DEBIAN/control").write_text(control)
    upgrade = f"cd {folder}; dpkg-deb --build root one.deb; dpkg --install one.deb; dpkg --install one.deb"
    return upgrade, "dpkg --remove mulligan"


def rpm_steps(folder):
    """The spec's scripts, with the counts of installed copies that rpm passes. The machine has no rpm."""
    for name, text in re.findall(r"(?ms)^%(post|preun)\n(.*?)^(?=%)", (PACKAGING / "rpm/mulligan.spec").read_text()):
        (folder / name).write_text(text)
    return f"sh {folder}/post 2; sh {folder}/preun 1", f"sh {folder}/preun 0"
