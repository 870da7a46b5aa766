import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

PATIENCE_S = 120


def wait_for(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.02)
    return found


def default_signals():
    """Whatever started the tests may ignore some."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


class User:
    """Someone with a home, and `mulligan` on their PATH."""

    def __init__(self, home):
        self.home, self.runs, self.sessions = home, home / ".local/state/mulligan/runs", []
        self.environment = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
        self.script("bin/mulligan", f"#!{sys.executable}\nfrom mulligan.cli.entry import main\nmain()\n")

    def script(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def start(self, line):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        place = {"cwd": self.home, "env": self.environment, "start_new_session": True, "preexec_fn": default_signals}
        process = subprocess.Popen(["bash", "-c", line], **streams, **place)
        self.sessions.append(process)
        return process

    def finish(self, process):
        output, errors = process.communicate(timeout=PATIENCE_S)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def sh(self, line):
        return self.finish(self.start(line))

    def jobs(self, words):
        done = self.sh(f"mulligan {words} --json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["jobs"]

    def read(self, name):
        with suppress(FileNotFoundError):
            return (self.home / name).read_text()
        return ""

    def edit_record(self, **fields):
        (file,) = self.runs.glob("run-*.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | fields))
        return file


@pytest.fixture
def user(tmp_path):
    yield (user := User(tmp_path))
    for process in user.sessions:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
