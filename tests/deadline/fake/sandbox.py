"""One of Deadline's Python processes: `events` or `render`. It runs with -I -S: no package is there.

Each line of stdin is a request. Whatever the code under test lets escape is in the answer.
"""

import contextlib
import io
import json
import os
import pathlib
import shutil
import socket
import sys
import time
import traceback

sys.path.insert(0, os.path.dirname(__file__))
from Deadline import Events
from Deadline.Scripting import Job, Report, Task, world

del sys.path[0], pathlib, shutil  # these two have seen the real platform
socket.gethostname = lambda: os.environ["HOST"]


class RenderPlugin:
    def __init__(self, worker, job, frame):
        self.GetSlaveName, self.GetJob, self.GetCurrentTaskId = lambda: worker, lambda: Job(job), lambda: str(frame)


def load(path):
    names = {"__name__": "__main__"} | ({"__file__": path} if world["sets_file"] else {})
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), names)
    return names


def become_windows():
    sys.platform, os.supports_dir_fd = "win32", set()
    sys.modules["shutil"]._use_fd_functions = False
    for name in ("fcntl", "pwd", "grp", "resource", "termios", "syslog"):
        sys.modules[name] = None
    for name in "geteuid getuid fork chown fchown fchmod killpg setsid uname O_NOFOLLOW O_DIRECTORY O_NONBLOCK".split():  # noqa: SIM905
        delattr(os, name)


class EventSandbox:
    plugin = listener = None

    def handle(self, event, arguments):
        path = os.path.join(world["plugin"], "Mulligan.py")
        if self.plugin and (event == "reload" or not os.path.exists(path)):
            self.plugin["CleanupDeadlineEventListener"](self.listener)
            assert not any(name.endswith("Callback") and handlers for name, handlers in vars(self.listener).items())
            self.plugin = None
        if event == "reload" or not os.path.exists(path):
            return
        if not self.plugin:
            self.plugin = load(path)
            self.listener = self.plugin["GetDeadlineEventListener"]()
        kinds = {"JobId": Job, "TaskId": Task, "ReportTaskID": Report}
        for index, value in enumerate(arguments):
            if isinstance(value, dict):
                arguments[index] = next(kind for key, kind in kinds.items() if key in value)(value)
        for handler in getattr(self.listener, f"{event}Callback"):
            handler(*arguments)


def post_task(worker, job, frame):
    path = job["JobPostTaskScript"]
    if not os.path.isfile(path):
        raise FileNotFoundError(f"the post task script {path} does not exist")
    load(path)["__main__"](RenderPlugin(worker, job, frame), "post task")


def serve(handle):
    tidy = (list(sys.path), dict(os.environ), sys.dont_write_bytecode)
    for line in sys.stdin:
        request, escaped = json.loads(line), ""
        world.update(request["world"])
        time.time, began_s = lambda: world["now_s"], time.process_time()
        try:
            with contextlib.redirect_stdout(printed := io.StringIO()):
                handle(*request["arguments"])
        except BaseException:
            escaped = traceback.format_exc()
        assert (sys.path, dict(os.environ), sys.dont_write_bytecode) == tidy
        log, cpu_s = Events.log + printed.getvalue().splitlines(), time.process_time() - began_s
        print(json.dumps({"world": world, "escaped": escaped, "log": log, "cpu_s": cpu_s}), flush=True)
        Events.log.clear()


if os.environ.get("PROGRAMDATA"):
    become_windows()
serve({"events": EventSandbox().handle, "render": post_task}[sys.argv[1]])
