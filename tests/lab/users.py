"""Jobs with attributes, submitted and looked at as their owners would."""

import glob
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path

from mulligan.drill.lab import wait_for
from mulligan.slurm.squeue import FINISHED, parse_exit

QUICK_MATCHES = "NEGOTIATOR_CYCLE_DELAY = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nSCHEDD_MIN_INTERVAL = 0\n"
# A cycle that meets a stale ad would otherwise cost a job up to five minutes, as on stock.
QUICK_MATCHES += "NEGOTIATOR_INTERVAL = 3\nSCHEDD_INTERVAL = 5\n"
TRANSFER = "should_transfer_files = yes"
FAIL_ONCE = '[ "$MULLIGAN_ATTEMPT" -gt 1 ]'
_numbers = itertools.count(1)


def boot_for_policies(boot, kind, jobs="", extra="", install=True, **options):
    """With no etcd unless asked for: policies need none. `jobs` is that section of mulligan.yaml."""
    options = {"workers": 2, "cpus": 8, "lease_hosts": ()} | options
    cluster = boot(kind, install=False, extra=QUICK_MATCHES * (kind == "condor") + extra, **options)
    if install:
        install_policies(cluster, jobs)
    return cluster


def install_policies(cluster, jobs=""):
    """Second opinions are off, because these tests fail many jobs at once, and count their runs."""
    cluster.install(f"jobs: {{{jobs}}}\nhosts: {{second_opinions: false}}\nfailover:")
    wait_for_clerks(cluster)


def wait_for_clerks(cluster):
    for host in cluster.hosts.values():
        wait_for(
            lambda host=host: "history is unknown" not in host.attempt("mulligan", "explain", "0").stderr, "the clerk"
        )


class Task:
    """Each attempt notes its number, its host and the names in its scratch, and then runs `body`."""

    def __init__(self, cluster, body, attributes="", *options, user="user1", old_output=""):
        self.cluster, self.user, self.name = cluster, user, f"task{next(_numbers)}"
        self.slurm, stem = cluster.scheduler == "slurm", f"/shared/{self.name}"
        note = f'echo "$MULLIGAN_ATTEMPT $HOSTNAME $(echo $(ls -A "$MULLIGAN_SCRATCH"))" >>{stem}.runs'
        wait = f"pause() {{ until [ -e {stem}.go ]; do sleep 0.2; done; }}"
        header = f"#MULLIGAN {attributes}" if self.slurm else ""
        cluster.head.write(f"{stem}.sh", f"#!/bin/bash\n{header}\n{note}\n{wait}\n{body}\n", mode="755")
        if old_output:
            cluster.head.run("sh", "-c", f"echo {old_output} >{stem}.out; sleep 1", user=user)
        if not self.slurm:
            options = (f"output = {stem}.out", f"error = {stem}.err", *attributes.split(), *options)
        self.id = cluster.submit_script(stem, options, user)

    def read(self, suffix):
        file = self.cluster.lab.shared / f"{self.name}.{suffix}"
        return file.read_text() if file.exists() else ""

    @property
    def output(self):
        return self.read("out") + self.read("err")

    @property
    def runs(self):
        return [line.split() for line in self.read("runs").splitlines()]

    @property
    def attempts(self):
        return [int(run[0]) for run in self.runs]

    @property
    def hosts(self):
        return [run[1] for run in self.runs]

    def wait_for_run(self, number=1):
        return wait_for(lambda: self.runs[number - 1 :], f"run {number} of job {self.id}", 120)[0]

    def go(self):
        """Ends its `pause`."""
        (self.cluster.lab.shared / f"{self.name}.go").touch()

    def mulligan(self, command, *words, id=None):
        argv = ["mulligan", command, id or self.id, *words, "--json"]
        return json.loads(self.cluster.head.run(*argv, user=self.user))

    def explain(self):
        (job,) = self.mulligan("explain")["jobs"]
        return job

    def wait_until_retained(self, runs=1):
        self.wait_for_run(runs)
        return wait_for(lambda: (job := self.explain())["state"] == "retained" and job, f"{self.id} held", 120, 1)

    def cancel(self):
        self.cluster.head.run("scancel" if self.slurm else "condor_rm", self.id, user=self.user)

    def result(self, timeout_s=120):
        """As the scheduler has it: the exit code, minus the signal, or a word for another end."""
        return wait_for(self._result, f"job {self.id} to end:\n{self.output}", timeout_s, every_s=0.5)[0]

    def _result(self):
        head = self.cluster.head
        if not self.slurm:
            status = 'JobStatus == 3 ? "CANCELLED" : ExitBySignal ? -ExitSignal : ExitCode'
            words = head.run("condor_history", self.id, "-af", status).split()
            return [word if word.isalpha() else int(word) for word in words]
        argv = ["squeue", "--noheader", "--states=all", f"--jobs={self.id}", "--Format=State,exit_code"]
        state, status = head.run(*argv).split()[:2]
        if state in ("COMPLETED", "FAILED"):
            code, signal = map(int, parse_exit(status).split(":"))
            return [-signal or code]
        return [state] if state in FINISHED else []


def saved_files(cluster):
    """What holds retained files, in /shared and in HTCondor's spool."""
    found = glob.glob(f"{cluster.lab.shared}/**/mulligan-*", recursive=True)  # Path.glob fails if a folder goes
    for archive in glob.glob(f"{cluster.head.disk}/var/spool/condor/*/*/*/.mulligan.tar"):
        with suppress(FileNotFoundError):
            found += [archive] * bool(os.path.getsize(archive))
    return list(map(Path, found))


def leftover_scratch(cluster):
    """But for the empty ones that an Epilog has made for a job's next run."""
    places = (worker.disk / f"var/{place}/mulligan" for worker in cluster.workers for place in ("tmp", "spool"))
    return [entry for place in places for entry in place.glob("*") if not _is_made_ahead(entry.with_suffix(""))]


def _is_made_ahead(holder):
    with suppress(OSError):
        return "ahead" in holder.with_suffix(".run").read_text() and not os.listdir(holder / "scratch")
