"""What the watcher asks a scheduler that has a long queue."""

import re

import classad2
import pytest

from mulligan.common.door import Door
from mulligan.common.errors import NoAnswer
from mulligan.common.policy.records import Start
from mulligan.condor.departures import Departures
from mulligan.condor.jobs import CondorJobs
from mulligan.condor.queue_log import QueueLog, open_log
from mulligan.condor.runs import Runs
from mulligan.condor.tools import one_of
from mulligan.slurm.controller import JOB_FIELDS, Controller
from mulligan.slurm.occupants import Occupants
from mulligan.slurm.queue import priority_to_be_next


class Schedd(Door):
    """Each scan finds `rows`, which are cut or padded to the columns that it asks for."""

    def __init__(self, log):
        super().__init__()
        self.log, self.flush_delay, self.rows, self.scans = log, "0", [], 0
        self.during_scan = ""
        log.write_text("107 1 CreationTimestamp 1700000000\n")

    def write(self, text):
        with self.log.open("a") as file:
            file.write(text)

    def run(self, label, host="n1", began=100):
        self.rows.append([host, f"head#{label}#1700000000", label, began, 2400, "", "user1"])

    def read(self, argv, nothing=None):
        if argv[0] == "condor_config_val":
            return f"{self.flush_delay}\n{self.log}\n"
        self.scans += 1
        self.write(self.during_scan)
        mark, columns = argv[-1].strip('"'), argv.count(argv[-1])
        return "".join(f"{value} {mark}" for row in self.rows for value in [*row, *[""] * columns][:columns])


@pytest.fixture
def schedd(tmp_path):
    return Schedd(tmp_path / "job_queue.log")


@pytest.fixture
def runs(schedd):
    return Runs(schedd, open_log(schedd), lambda: 'WantDocker ? "NumJobStarts" : ""')


def test_running_jobs_at_rest_cost_no_scan(schedd, runs):
    schedd.run("7.0")
    schedd.run("7.1", "n2")
    assert [host for host, _ in runs.among(["7.0"])] == ["n1"]
    schedd.write("105 \n103 7.0 ImageSize 9\n103 7.0 NumJobStarts 1\n101 8.0 Job Machine\n103 8.0 JobStatus 1\n106 \n")
    assert [(host, run.number) for host, run in runs.among(["7.0", "7.1"])] == [("n1", 100), ("n2", 100)]
    assert schedd.scans == 1


@pytest.mark.parametrize(
    "entry",
    ["103 7.0 JobStatus 1", "104 7.0 RemoteHost", '103 07.-1 LOST_AFTER "5s"', "103 7.0 WantDocker true", "102 7.0"],
)
def test_a_change_that_bears_on_a_job_is_seen_at_once(schedd, runs, entry):
    schedd.run("7.0")
    runs.among(["7.0"])
    schedd.rows.clear()
    schedd.write(f"{entry}\n")
    assert runs.among(["7.0"]) == []


def test_a_job_keeps_the_id_that_older_guards_know_and_is_shown_by_its_number(schedd, runs):
    schedd.run("7.0")
    ((_, run),) = runs.among(["7.0"])
    assert (run.job, Start("slot1-9", run.job, 0, (), False, "", "", "").label) == ("head#7.0", "7.0")


def test_a_change_during_a_scan_is_not_lost(schedd, runs):
    schedd.run("7.0")
    schedd.during_scan = "103 7.0 JobStatus 1\n"
    runs.among(["7.0"])
    schedd.rows.clear()
    assert runs.among(["7.0"]) == []


def test_a_log_that_may_lag_is_not_trusted(schedd, runs):
    schedd.flush_delay = "5"
    schedd.run("7.0")
    runs.among(["7.0"])
    schedd.rows.clear()
    assert runs.among(["7.0"]) == []


def test_the_queue_is_scanned_for_lost_starters_only_while_there_may_be_one(schedd, runs):
    assert (runs.disconnected(), runs.disconnected(), schedd.scans) == ([], [], 1)
    schedd.run("7.0")
    schedd.write("103 7.0 JobDisconnectedDate 200\n")
    assert [len(runs.disconnected()) for _ in range(2)] == [1, 1]
    schedd.rows.clear()
    assert (runs.disconnected(), runs.disconnected(), schedd.scans) == ([], [], 4)


@pytest.fixture
def departures(schedd):
    return Departures(open_log(schedd))


@pytest.fixture
def count_on_n1(departures, runs):
    return lambda: len(departures.runs_on("n1", lambda: runs.on("n1")))


def test_an_empty_host_costs_no_scan_until_a_job_is_placed_on_it(schedd, count_on_n1):
    assert count_on_n1() == 0
    schedd.write('103 8.0 JobStatus 2\n103 8.0 RemoteHost "slot1@n2"\n')
    assert (count_on_n1(), schedd.scans) == (0, 1)
    schedd.run("7.0")
    schedd.write('103 7.0 RemoteHost "slot1@N1"\n')
    assert (count_on_n1(), count_on_n1(), schedd.scans) == (1, 1, 3)


def test_a_requeue_and_the_next_start_are_seen_without_a_scan(schedd, departures, count_on_n1):
    schedd.run("7.0")
    schedd.run("7.1")
    assert count_on_n1() == 2
    schedd.write('104 7.0 RemoteHost\n104 7.1 RemoteHost\n103 7.0 RemoteHost "slot1@n2"\n')
    assert (count_on_n1(), departures.are_placed_again(["7.0", "7.1"])) == (0, False)
    schedd.write('103 7.1 RemoteHost "slot2@n2"\n')
    assert (departures.are_placed_again(["7.0", "7.1"]), schedd.scans) == (True, 1)
    schedd.write("104 7.1 RemoteHost\n")
    assert not departures.are_placed_again(["7.1"])


@pytest.mark.parametrize(
    "entries",
    [
        "",
        "104 7.1 RemoteHost\n",
        '104 7.0 RemoteHost\n103 7.0 RemoteHost "slot1@n1"\n',
        '103 7.0 Note "\r104 7.0 RemoteHost"\n',
    ],
)
def test_a_host_is_scanned_while_a_job_may_be_on_it(schedd, count_on_n1, entries):
    schedd.run("7.0")
    count_on_n1()
    schedd.write(entries)
    assert count_on_n1() == 1


def test_a_start_during_the_scan_of_a_host_is_not_lost(schedd, departures, count_on_n1):
    def scan_that_another_thread_overtakes():
        schedd.write('103 7.0 RemoteHost "slot1@n1"\n')
        departures.are_placed_again([])
        return []

    departures.runs_on("n1", scan_that_another_thread_overtakes)
    schedd.run("7.0")
    assert count_on_n1() == 1


def test_a_host_is_not_taken_for_empty_after_a_failed_scan_or_by_a_log_that_is_lost(schedd, departures, count_on_n1):
    with pytest.raises(NoAnswer):
        departures.runs_on("n1", lambda: Door().read(["false"]))
    assert (count_on_n1(), schedd.scans) == (0, 1)
    schedd.log.write_text("107 2 CreationTimestamp 1700000000\n")
    schedd.run("7.0")
    assert count_on_n1() == 1


def test_a_retained_job_is_read_again_only_once_it_has_changed(schedd):
    jobs, schedd.rows = CondorJobs(schedd), [["7.0", 3, "true", "user1", "", 5]]
    assert [jobs.states(["7.0"])["7.0"].state for _ in range(2)] + [schedd.scans] == ["retained", "retained", 1]
    schedd.rows.clear()
    schedd.write("102 7.0\n")
    assert jobs.states(["7.0"]) == {}


@pytest.mark.parametrize("ids", [[], ["2.1"], ["10.0", "2.3", "2.0", "9.2", "2.3", "3.1"], ["2"], ["10", "1", "3"]])
def test_a_list_of_ids_matches_exactly_those(ids):
    ads = [classad2.ClassAd({"ClusterId": cluster, "ProcId": proc}) for cluster in range(12) for proc in range(5)]
    for ad in ads:
        wanted = f"{ad['ClusterId']}.{ad['ProcId']}" in ids or str(ad["ClusterId"]) in ids
        assert classad2.ExprTree(one_of(ids)).eval(ad) is wanted


def test_half_a_line_waits_for_its_other_half(schedd):
    log = QueueLog(lambda: str(schedd.log))
    schedd.write("103 7.0 Job")
    assert (log.changes(), log.changes()) == (None, [])
    schedd.write("Status 1\n")
    assert log.changes() == [("7.0", "jobstatus", "1")]


@pytest.mark.parametrize(
    "happen",
    [
        lambda schedd: schedd.log.write_text("107 2 CreationTimestamp 1700000000\n101 0.0 Job Machine\n"),
        lambda schedd: schedd.write("103 7.0 ImageSize 9\n" * 300_000),
        lambda schedd: schedd.log.unlink(),
    ],
    ids=["compacted", "flooded", "gone"],
)
def test_a_log_that_cannot_be_followed_means_that_anything_may_have_changed(schedd, happen):
    log = QueueLog(lambda: str(schedd.log))
    log.changes()
    happen(schedd)
    assert log.changes() is None


class Slurmctld(Door):
    """Jobs 1 and 2 have a step on n1. Job 3 is there with none."""

    def __init__(self, usage, pending=100_000, nodes="n1"):
        super().__init__()
        self.usage, self.pending, self.nodes, self.steps, self.listings = usage, pending, nodes, "1\n1\n2\n", 0
        self.suspended, self.since, self.suspensions = "", "Data since      Mon (100)\n", 0

    def read(self, argv, nothing=None):
        if argv[0] == "sdiag":
            if self.pending is None:
                raise NoAnswer("sdiag failed")
            calls = f"\tREQUEST_SUSPEND      ( 5014) count:{self.suspensions}  ave_time:9\n" * bool(self.suspensions)
            return f"{self.since}Jobs failed:    0\n\nJobs pending:   {self.pending}\nJobs running:   3\n{calls}"
        if argv[0] != "squeue" or "--steps" in argv:
            return self.usage if argv[0] == "sinfo" else self.steps
        one = re.search(r"--jobs=(\d+)$", argv[-1])
        self.listings += not one
        mark = re.search(r"JobID:(\w+)", " ".join(argv))[1]
        row = dict.fromkeys(JOB_FIELDS, "1") | {"State": "RUNNING", "NodeList": self.nodes, "NumCPUs": "4"}
        ids = [one[1]] if one else self.suspended if "--states=SUSPENDED" in argv else "123"
        rows = (row | {"JobID": id} | ({"State": "SUSPENDED"} if id in self.suspended else {}) for id in ids)
        return "".join(value + mark for row in rows for value in row.values())


@pytest.fixture(autouse=True)
def _time_format(monkeypatch):
    monkeypatch.setenv("SLURM_TIME_FORMAT", "")  # the controller sets it


def at_rest(door):
    """As the watcher's poll leaves it."""
    (known := Occupants(door, Controller(door))).keep_up()
    return known


def occupants(door, known=None):
    known, door.listings = known or at_rest(door), 0
    return "".join(job.id for job in known.of("n1")), door.listings


def test_a_nodes_jobs_are_found_without_listing_a_long_queue():
    assert occupants(Slurmctld("8/8/0/16|mixed|NO|OFF\n8/8/0/16|mixed|EXCLUSIVE|REQUEUE\n")) == ("12", 0)


@pytest.mark.parametrize(
    "usage",
    [
        "12/4/0/16|mixed|NO|OFF\n",
        "8/8/0/16|mixed+completing|NO|OFF\n",
        "8/8/0/16|mixed|NO|OFF\n8/8/0/16|mixed|FORCE:4|OFF\n",
        "8/8/0/16|mixed|NO|GANG,SUSPEND\n",
        "",
    ],
)
def test_the_queue_is_listed_if_the_node_may_have_a_job_with_no_step(usage):
    assert occupants(Slurmctld(usage)) == ("123", 1)


@pytest.mark.parametrize(("usage", "found"), [("2/0/0/2|allocated|NO|OFF\n", ("1", 0)), ("4/0/0/4|", ("123", 1))])
def test_a_wide_job_accounts_for_a_node_only_if_it_has_whole_nodes(usage, found):
    door = Slurmctld(usage, nodes="n[1-2]")
    door.steps = "1\n"
    assert occupants(door) == found


@pytest.mark.parametrize(
    "sign", [{"suspensions": 1}, {"since": "Data since      Tue (200)\n"}], ids=["call", "restart"]
)
def test_a_suspended_job_with_no_step_is_found_by_one_listing(sign):
    known = at_rest(door := Slurmctld("8/8/0/16|mixed|NO|OFF\n"))
    vars(door).update(sign, suspended="3")
    assert [occupants(door, known) for _ in range(2)] == [("123", 1), ("123", 0)]


def test_a_suspended_job_does_not_account_for_the_one_that_has_its_cpus():
    door = Slurmctld("8/8/0/16|mixed|NO|OFF\n")
    door.suspended = "2"
    assert occupants(door) == ("123", 1)


def test_the_queue_is_listed_if_sdiag_says_nothing_of_suspensions():
    door = Slurmctld("8/8/0/16|mixed|NO|OFF\n")
    door.since = ""
    assert occupants(door) == ("123", 1)


def test_at_rest_the_queue_is_listed_again_only_after_a_suspension():
    door, listings = Slurmctld(""), []
    known = Occupants(door, Controller(door), lambda: 60 * len(listings))
    for door.suspensions in (0, 0, 1, 1):
        known.keep_up()
        listings.append(door.listings)
    assert listings == [1, 1, 2, 2]


@pytest.mark.parametrize("pending", [10, None])
def test_a_short_queue_or_one_of_unknown_length_is_just_listed(pending):
    assert occupants(Slurmctld("8/8/0/16|mixed|NO|OFF\n", pending)) == ("123", 1)


@pytest.mark.parametrize(("pending", "calls"), [(100_000, 64), (2_000, 1)])
def test_many_jobs_are_asked_for_in_the_cheaper_way(pending, calls):
    assert len(Controller(Slurmctld("", pending)).batches([str(id) for id in range(64)])) == calls


def test_a_job_goes_to_the_front_of_a_queue_that_is_not_listed_unless_it_is_held():
    assert [priority_to_be_next(priority, ["main"], None) for priority in (1, 0)] == [0xFFFFFFFD, None]
