"""The drill's clusters with this machine as one host, on which systemd runs Debian's own units."""

from pathlib import Path

from mulligan.drill.image import HOME
from mulligan.drill.schedulers import CondorCluster, SlurmCluster

from .worker import SystemdHost


class WithSystemdHost:
    def __init__(self, machine="n1", workers=1, **options):
        HOME.mkdir(exist_ok=True)
        super().__init__(Path("/image"), workers=workers, **options)
        self.machine = self.hosts[machine] = SystemdHost(self.lab, machine)
        self.head, self.worker = self.hosts["head"], self.hosts["n1"]
        self.workers = [self.hosts[worker.name] for worker in self.workers]

    def start_scheduler(self, host):
        if host is self.machine:
            host.run("systemctl", "enable", "--now", *self.units)
        else:
            super().start_scheduler(host)

    def serve(self, host):
        """Under systemd, that is for `mulligan install` to do."""
        if host is not self.machine:
            super().serve(host)


class SlurmController(WithSystemdHost, SlurmCluster):
    units = ("munge", "slurmctld")


class Slurm(WithSystemdHost, SlurmCluster):
    cgroups = True
    units = ("munge", "slurmd")
    job_cgroups = "system.slice/*slurmstepd.scope/job_*"

    def configure(self, host):
        super().configure(host)
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\n")

    def hold(self, job):
        self.head.run("scontrol", "hold", job.id)

    def release(self, job):
        self.head.run("scontrol", "release", job.id)

    def leftovers(self):
        """What the worker's daemon still holds for any job."""
        stepds = self.worker.attempt("pgrep", "--list-full", "--full", r"^slurmstepd: \[").stdout.splitlines()
        # A dead slurmstepd's socket does not count: Slurm itself keeps it for 10 minutes.
        return [*stepds, *Path("/var/lib/slurm/slurmd").glob("job*")]


class Condor(WithSystemdHost, CondorCluster):
    units = ("condor",)
    job_cgroups = "system.slice/condor.service/htcondor/*_slot*"

    def configure(self, host):
        super().configure(host)
        if host is self.worker:
            host.write("/etc/condor/config.d/60-cgroups.conf", "BASE_CGROUP = htcondor\n")

    def hold(self, job):
        self.head.run("condor_hold", job.id)

    def release(self, job):
        self.head.run("condor_release", job.id)

    def leftovers(self):
        """What the worker's daemon still holds for any job."""
        address = Path(self.worker.run("condor_config_val", "STARTD_ADDRESS_FILE").strip()).read_text().split()[0]
        claims = self.worker.run("condor_status", "-direct", address, "-claimed", "-af", "Name", "Activity")
        starters = self.worker.attempt("pgrep", "--list-full", "condor_starter").stdout
        return [*claims.splitlines(), *starters.splitlines()]
