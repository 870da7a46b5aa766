"""A Deadline farm that the test moves a step at a time. Each Worker has an event process and a render process."""

import json
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import yaml
from click.testing import CliRunner

from mulligan.cli.main import main
from mulligan.common.config_file import load_setup
from mulligan.deadline.relay import Relay

_PYTHONS = [*Path.home().glob(".pyenv/versions/3.10*/bin/python"), *Path("/usr/bin").glob("python3.10"), sys.executable]
SANDBOX = [str(_PYTHONS[0]), "-ISB", str(Path(__file__).with_name("fake") / "sandbox.py")]
JOB_ERROR_LIMIT = 100


class Farm:
    def __init__(self, folder):
        self.folder, self.etc, self.repository = folder, folder / "etc", folder / "Deadline Repository"
        self.shared = self.repository / "custom/mulligan"
        (self.repository / "custom").mkdir(parents=True)
        self.world = {name: {} for name in ("workers", "jobs", "tasks", "mappings", "bad_lists")}
        self.world |= {"calls": [], "failing": [], "history": [], "now_s": time.time(), "sets_file": False}
        self.world["plugin"] = str(self.repository / "custom/events/Mulligan")
        self.hosts, self.running, self.bad_frames, self.reports, self._processes = {}, {}, {}, {}, {}
        self.bad, self.windows, self.log, self.may_skip = set(), False, [], False
        self.relay, self._alerts, self.cpu_s = Relay(str(self.shared)), [], 0

    def mulligan(self, *words):
        self.wait(1)
        began_s = time.process_time()
        with patch("time.time", lambda: self.world["now_s"]):
            result = CliRunner().invoke(main, ["--config-dir", str(self.etc), *map(str, words)])
        self.cpu_s = time.process_time() - began_s
        return result

    @property
    def setup(self):
        return load_setup(self.etc)

    def configure(self, deadline=(), **sections):
        self.etc.mkdir(exist_ok=True)
        deadline = {"state_dirs": {"linux": "$DISK", "windows": "$PROGRAMDATA"}} | dict(deadline)
        config = {"scheduler": "deadline", "controller": "localhost", "deadline": deadline}
        config |= {"alerts": {"email": {"to": "ops@example.org"}}} | sections
        (self.etc / "mulligan.yaml").write_text(yaml.safe_dump(config))

    def install(self, *workers, **sections):
        """A Worker is `NAME`, or `NAME@HOST`."""
        self.configure(**sections)
        result = self.mulligan("install", "--repository", self.repository)
        assert result.exit_code == 0, result.output
        for name, _, host in (worker.partition("@") for worker in workers):
            self.hosts[name] = host or name
            self.world["workers"][name.lower()] = {"name": name.lower(), "SlaveEnabled": True, "SlaveComment": ""}
            self.event(name, "OnSlaveStarted", name)
        return self

    def submit(self, frames, bad_frames=(), owner="ann", extra=(), **properties):
        id = f"job{len(self.bad_frames) + 1}"
        self.bad_frames[id] = set(bad_frames)
        job = {"JobId": id, "JobPostTaskScript": "", "owner": owner}
        job |= {"JobOverrideTaskFailureDetection": False, "JobFailureDetectionTaskErrors": 0, "extra": dict(extra)}
        self.world["jobs"][id], self.reports[id] = job | properties, []
        self.world["tasks"][id] = [{"TaskId": str(n), "TaskStatus": "Queued"} for n in range(frames)]
        self.event("monitor", "OnJobSubmitted", self.job(id))
        return id

    def start(self, worker, job=None, frame=None):
        """Unless one is named, the first queued task of the oldest job that it may take. False if there is none."""
        ids = (id for id, reports in self.reports.items() if len(reports) < JOB_ERROR_LIMIT)
        ids = [job] if job else [id for id in ids if worker not in self.world["bad_lists"].get(id, ())]
        queued = [(id, n) for id in ids for n, status in enumerate(self.statuses(id)) if status == "Queued"]
        if not (queued and self.settings(worker)["SlaveEnabled"]):
            return False
        job, frame = self.running[worker] = queued[0] if frame is None else (job, frame)
        self.world["tasks"][job][frame]["TaskStatus"] = "Rendering"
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
            message = self._ask(worker, "render", worker, self.job(id), frame)
        job, task, reports = self.job(id), self.world["tasks"][id][frame], self.reports[id]
        if not message:
            task["TaskStatus"] = "Completed"
            return True
        report = {"ReportTaskID": frame, "ReportSlaveName": worker}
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
        """Until nothing is left to do. An error takes seconds and a frame minutes. House cleaning never runs."""
        due_s = {worker: self.world["now_s"] + random.uniform(0, 5) for worker in self.hosts}
        idle = set()
        while len(idle) < len(due_s):
            worker = min(due_s, key=due_s.get)
            self.world["now_s"] = now_s = max(self.world["now_s"], due_s[worker])
            if worker in self.running:
                self.finish(worker)
                idle = set()
            if self.start(worker):
                due_s[worker] = now_s + (random.uniform(2, 6) if self.will_fail(worker) else random.uniform(60, 180))
            else:
                if self.settings(worker)["SlaveEnabled"] and worker in self.suspects():
                    self.event(worker, "OnSlaveIdle", worker)
                idle, due_s[worker] = idle | {worker}, now_s + 30

    def clean_house(self, after_s=60):
        self.wait(after_s)
        self.event("pulse", "OnHouseCleaning")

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
        return sum(report["ReportSlaveName"] == worker for job in self.reports.values() for report in job)

    def suspects(self):
        return sorted({worker for workers in self.world["bad_lists"].values() for worker in workers})

    def disabled(self):
        return [worker for worker in self.hosts if not self.settings(worker)["SlaveEnabled"]]

    def alerts(self):
        self._alerts += self.relay.take()
        return self._alerts

    def disk(self, worker):
        return self.folder / "disks" / self.hosts.get(worker, worker)

    def close(self):
        for process in self._processes.values():
            process.communicate(timeout=60)
        self._processes.clear()

    def _ask(self, worker, kind, *arguments):
        if (worker, kind) not in self._processes:
            variables = {"HOST": self.disk(worker).name, "PROGRAMDATA" if self.windows else "DISK": self.disk(worker)}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._processes[worker, kind] = subprocess.Popen([*SANDBOX, kind], env=variables, **pipes)
        process = self._processes[worker, kind]
        self.wait(0.01)
        print(json.dumps({"world": self.world, "arguments": arguments}), file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        self.world, self.cpu_s = answer["world"], answer["cpu_s"]
        self.log += answer["log"]
        return answer["escaped"]
