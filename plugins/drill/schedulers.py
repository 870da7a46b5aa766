"""How each scheduler is set up on a lab. Its failure timers are stock."""

import secrets
from collections.abc import Sequence

from ..common.rendering import render
from .cluster import Cluster
from .image import RELEASE
from .jobs import Job
from .lab import Host, LabError, wait_for


class SlurmCluster(Cluster):
    scheduler, title = "slurm", "Slurm"
    cgroups = False

    def configure(self, host: Host) -> None:
        workers = [worker.name for worker in self.workers]
        text = render("drill/slurm.conf", workers=workers, cpus=self.cpus, cgroups=self.cgroups, extra=self.extra)
        host.write("/etc/slurm/slurm.conf", text)
        plugin = "cgroup/v1" if self.cgroups else RELEASE.idle_cgroup_plugin
        host.write("/etc/slurm/cgroup.conf", f"CgroupPlugin={plugin}\n")
        host.run("install", "-d", "-o", "slurm", "/var/lib/slurm/slurmctld", "/var/log/slurm")

    def start_scheduler(self, host: Host) -> None:
        host.run("sh", "-c", "install -d -o munge /run/munge; pgrep munged || runuser -u munge munged")
        if host is self.head:
            host.start("slurmctld", "setpriv", "--reuid=slurm", "--regid=slurm", "--clear-groups", "slurmctld", "-D")
            wait_for(lambda: "UP" in host.attempt("scontrol", "ping").stdout, "slurmctld")
        else:
            host.start("slurmd", "slurmd", "-D")

    def workers_in_service(self) -> set[str]:
        nodes = map(str.split, self.head.run("sinfo", "--noheader", "--Node", "--format=%N %t").splitlines())
        return {name for name, state in nodes if state.rstrip("-") in ("idle", "mix", "alloc")}

    def submit_script(self, stem: str, options: Sequence[str], user: str) -> str:
        argv = ["sbatch", "--parsable", "--chdir=/shared", f"--output={stem}.out", *options, f"{stem}.sh"]
        return self.head.run(*argv, user=user).strip()

    def workers_out(self) -> dict[str, str]:
        lines = self.head.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").splitlines()
        return {name: reason for name, _, reason in (line.partition(" ") for line in lines)}

    def submit_tasks(self, script: str, name: str, count: int, user: str) -> None:
        array, number = ([f"--array=0-{count - 1}"], "%a") if count > 1 else ([], "0")
        self.head.run("sbatch", "--chdir=/shared", f"--output={name}.{number}.err", *array, script, name, user=user)

    def queue_is_empty(self) -> bool:
        return not self.head.run("squeue", "--noheader")

    def job_state(self, job: Job) -> str:
        state = self.head.run("squeue", "--noheader", "--states=all", f"--jobs={job.id}", "--format=%T").strip().lower()
        return "queued" if state == "pending" else state


class SlurmClusterWithCgroups(SlurmCluster):
    """With Slurm's own process tracking. It needs a machine that mounts the v1 freezer."""

    cgroups = True


class CondorCluster(Cluster):
    scheduler, title = "condor", "HTCondor"
    _password = secrets.token_hex(16)

    def configure(self, host: Host) -> None:
        if not RELEASE.has_condor:
            raise LabError(
                "This release of Debian has no HTCondor. Use --scheduler slurm, or unset MULLIGAN_LAB_DEBIAN."
            )
        text = render("drill/condor.conf", head=host is self.head, cpus=self.cpus, extra=self.extra)
        host.write("/etc/condor/config.d/50-drill.conf", text)
        host.write("/etc/condor/passwords.d/POOL", self._password, mode="600")

    def start_scheduler(self, host: Host) -> None:
        host.run("install", "-d", "-o", "condor", "/run/condor", "/run/lock/condor")
        host.start("condor", "condor_master", "-f")
        if host is self.head:
            wait_for(lambda: host.attempt("condor_q").returncode == 0, "the schedd")

    def workers_in_service(self) -> set[str]:
        machines = self.head.attempt("condor_status", "-af", "Machine").stdout.split()
        bar = self.head.attempt("condor_config_val", "-schedd", "START_VANILLA_UNIVERSE").stdout
        return {machine.partition(".")[0] for machine in machines if machine not in bar}

    def submit_script(self, stem: str, options: Sequence[str], user: str) -> str:
        lines = [f"executable = {stem}.sh", f"log = {stem}.log", "initialdir = /shared", *options, "queue"]
        return self.head.run("condor_submit", "-terse", "-", user=user, input="\n".join(lines)).split()[0]

    def workers_out(self) -> dict[str, str]:
        closed = ["-constraint", "Start =?= false && DynamicSlot =!= true"]
        lines = self.head.run("condor_status", *closed, "-af", "Machine", "MulliganReason").splitlines()
        return {machine.partition(".")[0]: reason for machine, _, reason in (line.partition(" ") for line in lines)}

    def submit_tasks(self, script: str, name: str, count: int, user: str) -> None:
        lines = [f"executable = {script}", f"arguments = {name} $(Process)", f"error = {name}.$(Process).err"]
        self.head.run(
            "condor_submit", "-", user=user, input="\n".join([*lines, "initialdir = /shared", f"queue {count}"])
        )

    def queue_is_empty(self) -> bool:
        return not self.head.run("condor_q", "-allusers", "-limit", "1", "-af", "ProcId")

    def job_state(self, job: Job) -> str:
        status = self.head.run("condor_q", job.id, "-af", "JobStatus").strip()
        status = status or self.head.run("condor_history", job.id, "-af", "ExitCode =?= 0 ? JobStatus : -1").strip()
        return {"1": "queued", "2": "running", "3": "removed", "4": "completed", "5": "held"}.get(status, "failed")


CLUSTERS: dict[str, type[Cluster]] = {"slurm": SlurmCluster, "condor": CondorCluster}
