"""The calls that docs/deadline.md lists, and no others. As in Deadline, an object is a copy until it is saved."""

import copy
import os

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
    readable = ("TaskId", "TaskStatus", "TaskSlaveName")


class Report(_Record):
    readable = ("ReportID", "ReportTaskID", "ReportSlaveName", "ReportMessage", "ReportJobUserName")


class Job(_Record):
    readable = ("JobId", "JobPool", "JobGroup", "JobIgnoreBadSlaveDetection")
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


class _Dictionary(dict):
    def Add(self, key, value):
        assert key not in self and isinstance(value, str)
        self[key] = value

    def Remove(self, key):
        return self.pop(key, None) is not None


class SlaveSettings(_Record):
    readable = ("SlaveName",)
    writable = ("SlaveEnabled", "SlaveComment", "SlaveExtraInfoDictionary")

    def __init__(self, values):
        super().__init__(values | {"SlaveExtraInfoDictionary": _Dictionary(values["SlaveExtraInfoDictionary"])})

    def GetSlaveExtraInfoKeyValueWithDefault(self, key, default):
        return self.SlaveExtraInfoDictionary.get(key, default)


class _Reports:
    def __init__(self, reports):
        self._reports = reports

    def GetErrorReports(self):
        return map(Report, self._reports)


def _call(function):
    """One that reaches the database."""

    def recorded(*arguments):
        world["calls"].append(function.__name__)
        if function.__name__ in world["failing"]:
            raise RuntimeError("the database does not answer")
        return function(*arguments)

    return staticmethod(recorded)


def _move(job, tasks, status):
    assert isinstance(job, Job) and all(isinstance(task, Task) for task in tasks)
    for task in tasks:
        world["tasks"][job.JobId][int(task.TaskId)]["TaskStatus"] = status


class RepositoryUtils:
    @staticmethod
    def GetEventPluginDirectory(name):
        return os.path.join(os.environ["REPOSITORY"], "custom", "events", name)

    @staticmethod
    def CheckPathMapping(path):
        for old, new in world["mappings"].items():
            path = path.replace(old, new)
        return path

    @_call
    def GetJob(id, fresh):
        return Job(world["jobs"][id]) if id in world["jobs"] else None

    @_call
    def SaveJob(job):
        world["jobs"][job.JobId] = job._values

    @_call
    def GetJobTasks(job, fresh):
        return map(Task, world["tasks"][job.JobId])

    @_call
    def GetJobReports(id):
        return _Reports(world["reports"][id])

    @_call
    def SuspendTasks(job, tasks):
        _move(job, tasks, "Suspended")

    @_call
    def RequeueTasks(job, tasks):
        _move(job, tasks, "Queued")

    @_call
    def AddBadSlaveForJob(job, name):
        world["bad_lists"][job.JobId].append(name)

    @_call
    def GetSlaveSettings(name, fresh):
        return SlaveSettings(world["workers"][name.lower()])

    @_call
    def GetSlaveSettingsList(fresh):
        return map(SlaveSettings, world["workers"].values())

    @_call
    def SaveSlaveSettings(settings):
        world["workers"][settings.SlaveName.lower()] = settings._values

    @_call
    def AddSlaveHistoryEntry(name, text):
        world["history"].append([name, text])
