"""One of Deadline's Python processes: `events`, `render`, or deadlinecommand. It runs with -I -S: no package is there.

Each line of stdin is a request. Whatever the code under test lets escape is in the answer.
"""

import json
import os
import pathlib
import sys
import time
import traceback
import uuid

sys.path.insert(0, os.path.dirname(__file__))
from Deadline import Events
from Deadline.Scripting import Job, Report, RepositoryUtils, Task, world

del sys.path[0], pathlib, uuid  # these two have seen the real platform


class RenderPlugin:
    def __init__(self, worker, job):
        self.GetSlaveName, self.GetJob, self.LogWarning = lambda: worker, lambda: Job(job), Events.log.append


def load(path):
    names = {"__name__": "__main__"}  # and no __file__
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), names)
    return names


def become_windows():
    sys.platform = "win32"
    for name in ("fcntl", "pwd", "grp", "resource", "termios", "syslog"):
        sys.modules[name] = None
    for name in "geteuid getuid fork chown fchown fchmod killpg setsid uname O_NOFOLLOW O_DIRECTORY O_NONBLOCK".split():  # noqa: SIM905
        delattr(os, name)


class EventSandbox:
    plugin = listener = None

    def handle(self, event, arguments):
        path = os.path.join(RepositoryUtils.GetEventPluginDirectory("Mulligan"), "Mulligan.py")
        if self.plugin and (event == "reload" or not os.path.exists(path)):
            self.plugin["CleanupDeadlineEventListener"](self.listener)
            assert not any(name.endswith("Callback") and handlers for name, handlers in vars(self.listener).items())
            self.plugin = None
        if event == "reload" or not os.path.exists(path):
            return
        if not self.plugin:
            self.plugin = load(path)
            self.listener = self.plugin["GetDeadlineEventListener"]()
        kinds = {"JobId": Job, "TaskId": Task, "ReportID": Report}
        for index, value in enumerate(arguments):
            if isinstance(value, dict):
                arguments[index] = next(kind for key, kind in kinds.items() if key in value)(value)
        for handler in getattr(self.listener, f"{event}Callback"):
            handler(*arguments)


def post_task(worker, job):
    path = job["JobPostTaskScript"]
    if not os.path.isfile(path):
        raise FileNotFoundError(f"the post task script {path} does not exist")
    load(path)["__main__"](RenderPlugin(worker, job), "post task")


def serve(handle):
    tidy = (list(sys.path), dict(os.environ), sys.dont_write_bytecode)
    for line in sys.stdin:
        request, escaped = json.loads(line), ""
        world.update(request["world"])
        time.time = lambda: world["now_s"]
        try:
            handle(*request["arguments"])
        except BaseException:
            escaped = traceback.format_exc()
        assert (sys.path, dict(os.environ), sys.dont_write_bytecode) == tidy
        print(json.dumps({"world": world, "escaped": escaped, "log": Events.log}), flush=True)
        Events.log.clear()


def command(script, *arguments):
    with open(os.environ["WORLD"]) as file:
        world.update(json.load(file))
    time.time = lambda: world["now_s"]
    print("Connecting to the repository")
    load(script)["__main__"](*arguments)
    with open(os.environ["WORLD"], "w") as file:
        json.dump(world, file)


if os.environ.get("PROGRAMDATA"):
    become_windows()
if sys.argv[1] == "-ExecuteScriptNoGui":
    command(*sys.argv[2:])
else:
    serve({"events": EventSandbox().handle, "render": post_task}[sys.argv[1]])
