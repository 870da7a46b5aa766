"""The calls that docs/deadline.md lists, and no others. As in Deadline, an object is a copy until it is saved."""

import copy

world = {}
"""The repository's data. It comes with each request, and goes back with the answer."""


class _Record:
    readable, writable = (), ()

    def __init__(self, values):
        vars(self)["_values"] = copy.deepcopy(values)

    def __getattr__(self, name):
        if name not in (*self.readable, *self.writable):
            raise AttributeError(name)
        return self._values[name]

    def __setattr__(self, name, value):
        if name not in self.writable or type(value) is not type(self._values[name]):
            raise TypeError(f"cannot set {name} to {value!r}")
        self._values[name] = value


class Task(_Record):
    readable = ("TaskId", "TaskStatus")


class Report(_Record):
    readable = ("ReportTaskID", "ReportSlaveName", "ReportMessage", "ReportJobUserName")


class Job(_Record):
    readable = ("JobId",)
    writable = ("JobPostTaskScript", "JobOverrideTaskFailureDetection", "JobFailureDetectionTaskErrors")

    def GetJobExtraInfoKeys(self):
        return iter(self._values["extra"])

    def GetJobExtraInfoKeyValueWithDefault(self, key, default):
        return self._values["extra"].get(key, default)

    def SetJobExtraInfoKeyValue(self, key, value):
        assert isinstance(value, str)
        self._values["extra"][key] = value

    def DeleteJobExtraInfoKey(self, key):
        del self._values["extra"][key]


class SlaveSettings(_Record):
    writable = ("SlaveEnabled", "SlaveComment")


def _call(function):
    """One that reaches the database."""

    def recorded(*arguments):
        world["calls"].append(function.__name__)
        if function.__name__ in world["failing"]:
            raise RuntimeError("the database does not answer")
        return function(*arguments)

    return staticmethod(recorded)


def _move(job, tasks, status, only=""):
    assert isinstance(job, Job) and all(isinstance(task, Task) for task in tasks)
    for task in (task for task in tasks if only in ("", task.TaskStatus)):
        world["tasks"][job.JobId][int(task.TaskId)]["TaskStatus"] = status


class RepositoryUtils:
    @staticmethod
    def CheckPathMapping(path):
        for old, new in world["mappings"].items():
            path = path.replace(old, new)
        return path

    @_call
    def SaveJob(job):
        world["jobs"][job.JobId] = job._values

    @_call
    def GetJobTasks(job, fresh):
        return map(Task, world["tasks"][job.JobId])

    @_call
    def SuspendTasks(job, tasks):
        _move(job, tasks, "Suspended")

    @_call
    def RequeueTasks(job, tasks):
        _move(job, tasks, "Queued")

    @_call
    def ResumeTasks(job, tasks):
        _move(job, tasks, "Queued", only="Suspended")

    @_call
    def AddBadSlaveForJob(job, name):
        assert isinstance(job, Job) and name.lower() in world["workers"]
        world["bad_lists"].setdefault(job.JobId, []).append(name)

    @_call
    def GetSlaveSettings(name, fresh):
        return SlaveSettings(world["workers"][name.lower()])

    @_call
    def SaveSlaveSettings(settings):
        world["workers"][settings._values["name"]] = settings._values

    @_call
    def AddSlaveHistoryEntry(name, text):
        world["history"].append([name, text])
