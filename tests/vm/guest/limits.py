"""Clusters whose schedulers enforce each job's memory limit with their own cgroups."""

from mulligan.drill.lab import wait_for

from .clusters import Condor, Slurm

LIMIT_MB = 128


class LimitedSlurm(Slurm):
    out_of_memory = "out_of_memory"

    def __init__(self):
        super().__init__(lease_hosts=(), extra="TaskPlugin=task/cgroup\nMinJobAge=3600")

    def configure(self, host):
        super().configure(host)
        host.run("sed", "-i", "s/=CR_CPU$/&_Memory/; s/^NodeName=.*/& RealMemory=2048/", "/etc/slurm/slurm.conf")
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\nConstrainRAMSpace=yes\n")

    def submit_limited(self, script, **attributes):
        words = " ".join(f"{name}={value}" for name, value in attributes.items())
        return self.submit(f"--mem={LIMIT_MB}", *([f"--comment=mulligan: {words}"] if words else []), prelude=script)

    def job_state(self, job):
        state = super().job_state(job)
        held = state == "queued" and self.head.run("squeue", "--noheader", f"--jobs={job.id}", "--format=%Q") == "0\n"
        return "held" if held else state

    def hold_as_owner(self, job):
        self.head.run("scontrol", "requeuehold", job.id, user="user1")


class LimitedCondor(Condor):
    out_of_memory = "held with code 34"

    def __init__(self):
        super().__init__(lease_hosts=(), extra="CGROUP_MEMORY_LIMIT_POLICY = hard")

    def submit_limited(self, script, **attributes):
        lines = [f"{name} = {value}" for name, value in attributes.items()]
        return self.submit(f"request_memory = {LIMIT_MB}", "error = /shared/$(Cluster).err", *lines, prelude=script)

    def job_state(self, job):
        code = self.head.run("condor_q", job.id, "-af", "JobStatus == 5 ? HoldReasonCode : 0").strip()
        if code not in ("", "0"):
            return f"held with code {code}"
        state = super().job_state(job)
        return self.job_state(job) if state == "held" else state

    def hold_as_owner(self, job):
        self.head.run("condor_hold", job.id, user="user1")

    def restart_schedd(self):
        def pids():
            return set(self.head.attempt("pgrep", "--exact", "condor_schedd").stdout.split())

        old = pids()
        self.head.run("condor_restart", "-fast", "-daemon", "schedd")
        wait_for(lambda: pids() - old and self.head.attempt("condor_q").returncode == 0, "a new schedd", 120, 1)
