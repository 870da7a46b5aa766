"""How the adapters read a job's end and a node's state, against what the schedulers print."""

import re
import time

import pytest

from mulligan.common.door import Door
from mulligan.common.errors import NoAnswer
from mulligan.condor.gate import CondorGate
from mulligan.slurm import gate
from mulligan.slurm.controller import Controller
from mulligan.slurm.finished import FinishedJobs
from mulligan.slurm.gate import SlurmGate

ROW = {"JobArrayID": "7_1", "State": "FAILED", "UserName": "user1", "BatchFlag": "1", "NumNodes": "1"}
ROW |= {"NodeList": "n1", "RestartCnt": "0", "exit_code": "2:0", "StartTime": "100", "EndTime": "103"}
BY_ITSELF = 'ToE = [ Who = "itself"; How = "OF_ITS_OWN_ACCORD" ]'


class Scheduler(Door):
    def __init__(self, rows=(), **answers):
        super().__init__()
        self.rows, self.answers, self.calls = rows, answers, []

    def read(self, argv, nothing=None):
        self.calls.append(argv[0])
        if argv[0] == "squeue":
            columns = re.findall(r"(\w+):([^,]+)", next(word for word in argv if word.startswith("--Format=")))
            return "".join("".join(row[name] + mark for name, mark in columns) + "\n" for row in self.rows)
        if (answer := self.answers.get(argv[-1], self.answers.get(argv[0]))) is None:
            raise NoAnswer(f"cannot run {argv[0]}")
        return answer


def test_the_queue_is_not_listed_while_no_job_ends():
    slurm, clock = Scheduler([ROW], sdiag="Jobs completed: 4\nJobs failed:    0\n"), [0]
    finished = FinishedJobs(slurm, lambda: clock[0])

    def listings_in_ten_minutes():
        slurm.calls.clear()
        for _ in range(20):
            clock[0] += 30
            assert [(end.host, end.strike.code, end.strike.ran_s) for end in finished.since(0)] == [("n1", 2, 3)]
        return slurm.calls.count("squeue")

    assert [listings_in_ten_minutes(), listings_in_ten_minutes()] == [5, 0]
    slurm.answers["sdiag"] = "Jobs completed: 5\nJobs failed:    0\n"
    assert listings_in_ten_minutes() == 5
    del slurm.answers["sdiag"]
    assert listings_in_ten_minutes() == 20


@pytest.mark.parametrize("odd", [{"NodeList": ""}, {"exit_code": ""}, {"StartTime": "N/A"}, {"NumNodes": "2"}])
def test_a_job_that_says_nothing_of_one_node_hides_no_other(odd):
    assert len(FinishedJobs(Scheduler([ROW | odd, ROW])).since(0)) == 1


@pytest.mark.parametrize("flag", ["reboot_requested", "power_down"])
def test_lifting_a_suspicion_undoes_no_drain_for_a_reboot(flag):
    slurm = Scheduler(sinfo=f"n1|allocated+drain+{flag}|100|mulligan: suspect: 3 failures|\n", scontrol="")
    with pytest.raises(NoAnswer, match=flag.upper()):
        SlurmGate(slurm, "n1").open()
    assert "scontrol" not in slurm.calls


def test_a_reason_of_several_lines_hides_no_node():
    slurm = Scheduler(sinfo="n1|idle+drain|100|fan |\n\nsee | ticket\x0c7\n|\nn[2-3]|idle|Unknown|none|\n")
    assert Controller(slurm).workers()[1] == {"n1": "fan |\n\nsee | ticket\x0c7\n", "n2": "", "n3": ""}


def test_no_end_is_lost_while_slurmctld_is_away(tmp_path, monkeypatch):
    class Flaky(Scheduler):
        def read(self, argv, nothing=None):
            answer = super().read(argv)
            if len(self.calls) in (2, 3):
                raise NoAnswer("squeue failed")
            return answer

    monkeypatch.setattr(gate, "ENDS_FILE", tmp_path / "ends")
    node = SlurmGate(Flaky([ROW | {"JobID": id, "JobArrayID": id, "WorkDir": "/"} for id in "123"]), "n1")
    gate.ENDS_FILE.write_text("1 2:0\n2 2:0\n3 2:0\n")
    assert [end.strike.job for end in node.ends(successes=False)] == ["1"]
    with pytest.raises(NoAnswer):
        node.ends(successes=False)
    assert [end.strike.job for end in node.ends(successes=False)] == ["2", "3"]


class Startd:
    def __init__(self, folder, version):
        self.history = folder / "startd_history"
        self.gate = CondorGate(Scheduler(STARTD_HISTORY=str(self.history), CONDOR_VERSION=version))

    def add(self, *lines, job=7):
        ad = [f"ClusterId = {job}", "ProcId = 0", "JobUniverse = 5", 'Owner = "user1"', "JobPid = 99"]
        ad += ['JobState = "Exited"', f"CompletionDate = {int(time.time()) + 5}", *lines, "*** Offset = 0"]
        with self.history.open("a") as file:
            file.write("\n".join(ad) + "\n")

    def ends(self):
        return [(end.strike.job, end.strike.owner, end.strike.code) for end in self.gate.ends(successes=True)]


@pytest.mark.parametrize(
    ("version", "lines", "code"),
    [
        ("23.9.6", ["ExitCode = 2", BY_ITSELF], 2),
        ("23.9.6", ["ExitCode = 2"], None),
        ("24.12.4", ["ExitCode = 2"], 2),
        ("25.13.2", ["ExitCode = 0"], 0),
        ("25.13.2", ["ExitBySignal = true", "ExitSignal = 11"], 139),
        ("25.13.2", ["ExitBySignal = true", "ExitSignal = 9"], None),
        ("25.13.2", ["ExitCode = 2", "VacateReasonCode = 1008"], None),
    ],
)
def test_only_a_jobs_own_end_counts_with_and_without_a_ticket_of_execution(tmp_path, version, lines, code):
    (startd := Startd(tmp_path, version)).history.touch()
    startd.ends()
    startd.add(*lines)
    assert startd.ends() == ([] if code is None else [("7.0", "user1", code)])


def test_a_rotation_loses_no_end_and_a_string_forges_none(tmp_path):
    (startd := Startd(tmp_path, "23.9.6")).history.touch()
    startd.ends()
    startd.add("ExitCode = 2", BY_ITSELF, 'Zeta = "\x1cExitCode = 0\u2028Owner = "user2"')
    startd.history.rename(tmp_path / "old")
    startd.add("ExitCode = 3", BY_ITSELF, job=8)
    assert startd.ends() == [("7.0", "user1", 2), ("8.0", "user1", 3)]
