"""A Deadline farm that the test moves a step at a time. Each Worker has an event process and a render process."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from click.testing import CliRunner

from mulligan.cli.main import main
from mulligan.common.alerts.intake import read_spool
from mulligan.common.config_file import load_setup

_PYTHONS = [*Path.home().glob(".pyenv/versions/3.10*/bin/python"), *Path("/usr/bin").glob("python3.10"), sys.executable]
SANDBOX = [str(_PYTHONS[0]), "-ISB", str(Path(__file__).with_name("fake") / "sandbox.py")]
JOB_ERROR_LIMIT = 100


class Farm:
    def __init__(self, folder):
        self.folder, self.etc, self.repository = folder, folder / "etc", folder / "Deadline Repository"
        self.shared = self.repository / "custom/mulligan"
        (self.repository / "custom").mkdir(parents=True)
        self.world = {name: {} for name in ("workers", "jobs", "tasks", "reports", "bad_lists", "mappings")}
        self.world |= {"calls": [], "failing": [], "history": [], "now_s": 1.8e9}
        self.hosts, self.running, self.bad_frames, self._processes = {}, {}, {}, {}
        self.bad, self.windows, self.log, self.may_skip = set(), False, [], False
        self.command = folder / "deadlinecommand"
        self.command.write_text(f'#!/bin/sh\nWORLD={folder}/world exec {shlex.join(SANDBOX)} "$@"\n')
        self.command.chmod(0o755)

    def mulligan(self, *words):
        return self.as_admin(lambda: CliRunner().invoke(main, ["--config-dir", str(self.etc), *map(str, words)]))

    def as_admin(self, action):
        self.wait(1)
        (self.folder / "world").write_text(json.dumps(self.world))
        try:
            return action()
        finally:
            self.world = json.loads((self.folder / "world").read_text())

    @property
    def setup(self):
        return load_setup(self.etc)

    def configure(self, **sections):
        self.etc.mkdir(exist_ok=True)
        deadline = {"command": str(self.command), "state_dirs": {"linux": "$DISK", "windows": "$PROGRAMDATA"}}
        config = {"scheduler": "deadline", "controller": "localhost", "deadline": deadline} | sections
        (self.etc / "mulligan.yaml").write_text(yaml.safe_dump(config))

    def install(self, *workers, **sections):
        """A Worker is `NAME`, or `NAME@HOST`."""
        self.configure(**sections)
        result = self.mulligan("install", "--repository", self.repository)
        assert result.exit_code == 0, result.output
        for name, _, host in (worker.partition("@") for worker in workers):
            self.hosts[name] = host or name
            settings = {"SlaveName": name, "SlaveEnabled": True, "SlaveComment": "", "SlaveExtraInfoDictionary": {}}
            self.world["workers"][name.lower()] = settings
        return self

    def submit(self, frames, bad_frames=(), owner="ann", extra=(), **properties):
        id = f"job{len(self.bad_frames) + 1}"
        self.bad_frames[id] = set(bad_frames)
        job = {"JobId": id, "JobPool": "none", "JobGroup": "none", "JobPostTaskScript": "", "owner": owner}
        job |= {"JobOverrideTaskFailureDetection": False, "JobFailureDetectionTaskErrors": 0, "extra": dict(extra)}
        self.world["jobs"][id] = job | {"JobIgnoreBadSlaveDetection": False} | properties
        self.world["tasks"][id] = [
            {"TaskId": str(n), "TaskStatus": "Queued", "TaskSlaveName": ""} for n in range(frames)
        ]
        self.world["reports"][id], self.world["bad_lists"][id] = [], []
        self.event("monitor", "OnJobSubmitted", self.job(id))
        return id

    def start(self, worker, job=None, frame=None):
        """Unless one is named, the first queued task of the oldest job that it may take. False if there is none."""
        open_jobs = (id for id in self.world["jobs"] if len(self.world["reports"][id]) < JOB_ERROR_LIMIT)
        ids = [job] if job else [id for id in open_jobs if worker not in self.world["bad_lists"][id]]
        queued = [(id, n) for id in ids for n, status in enumerate(self.statuses(id)) if status == "Queued"]
        if not (queued and self.settings(worker)["SlaveEnabled"]):
            return False
        job, frame = self.running[worker] = queued[0] if frame is None else (job, frame)
        self.world["tasks"][job][frame] |= {"TaskStatus": "Rendering", "TaskSlaveName": worker}
        self.event(worker, "OnSlaveRendering", worker, self.job(job))
        return True

    def will_fail(self, worker):
        job, frame = self.running[worker]
        return worker in self.bad or frame in self.bad_frames[job]

    def finish(self, worker, reported_by=None):
        """Whether the task succeeded."""
        message = "the renderer exited with code 1" if self.will_fail(worker) else ""
        id, frame = self.running.pop(worker)
        if not message and self.job(id)["JobPostTaskScript"]:
            message = self._ask(worker, "render", worker, self.job(id))
        job, task, reports = self.job(id), self.world["tasks"][id][frame], self.world["reports"][id]
        if not message:
            task["TaskStatus"] = "Completed"
            return True
        report = {"ReportID": f"r{len(reports)}", "ReportTaskID": frame, "ReportSlaveName": worker}
        reports.append(report | {"ReportMessage": message, "ReportJobUserName": job["owner"]})
        limit = job["JobOverrideTaskFailureDetection"] and job["JobFailureDetectionTaskErrors"]
        spent = limit and sum(other["ReportTaskID"] == frame for other in reports) >= limit
        task["TaskStatus"] = "Failed" if spent else "Queued"
        self.event(reported_by or worker, "OnJobError", job, task, reports[-1])
        return False

    def render(self, worker, job=None, frame=None):
        assert self.start(worker, job, frame)
        return self.finish(worker)

    def run(self, random):
        """Until nothing is left to do. An error takes seconds, and a frame minutes."""
        due_s = {worker: self.world["now_s"] + random.uniform(0, 5) for worker in self.hosts}
        while self.running or any(at_s > 0 for at_s in due_s.values()):
            worker = min(due_s, key=lambda name: abs(due_s[name]))
            self.world["now_s"] = now_s = max(self.world["now_s"], abs(due_s[worker]))
            if worker in self.running:
                self.finish(worker)
                due_s = {name: abs(at_s) for name, at_s in due_s.items()}
            if self.start(worker):
                due_s[worker] = now_s + (random.uniform(2, 6) if self.will_fail(worker) else random.uniform(60, 180))
            else:
                self.event(worker, "OnSlaveIdle", worker)
                due_s[worker] = -(now_s + 30)  # a negative time: it found nothing

    def event(self, worker, name, *arguments):
        assert self._ask(worker, "events", name, arguments) == ""
        assert self.may_skip or not [line for line in self.log if line.startswith("mulligan: skipped")]

    def wait(self, seconds):
        self.world["now_s"] += seconds

    def job(self, id):
        return self.world["jobs"][id]

    def settings(self, worker):
        return self.world["workers"][worker.lower()]

    def statuses(self, job):
        return [task["TaskStatus"] for task in self.world["tasks"][job]]

    def errors(self, worker):
        return sum(report["ReportSlaveName"] == worker for job in self.world["reports"].values() for report in job)

    def disabled(self):
        return [worker for worker in self.hosts if not self.settings(worker)["SlaveEnabled"]]

    def alerts(self):
        return [entry.alert for entry in read_spool(self.shared / "alerts", ()).entries]

    def disk(self, worker):
        return self.folder / "disks" / self.hosts.get(worker, worker)

    def close(self):
        for process in self._processes.values():
            process.communicate(timeout=60)
        self._processes.clear()

    def _ask(self, worker, kind, *arguments):
        if (worker, kind) not in self._processes:
            variables = {
                "REPOSITORY": str(self.repository),
                "PROGRAMDATA" if self.windows else "DISK": self.disk(worker),
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._processes[worker, kind] = subprocess.Popen([*SANDBOX, kind], env=variables, **pipes)
        process = self._processes[worker, kind]
        self.wait(0.01)
        print(json.dumps({"world": self.world, "arguments": arguments}), file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        self.world = answer["world"]
        self.log += answer["log"]
        return answer["escaped"]
