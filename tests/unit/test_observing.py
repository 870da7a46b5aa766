"""What observe mode records, and what a pause holds back at the desk."""

from types import SimpleNamespace

import pytest

from mulligan.cli.report import describe, gather, summarize
from mulligan.common.blame.onlooker import Finished, Onlooker
from mulligan.common.calls.reports import Kept
from mulligan.common.config import Hosts
from mulligan.common.errors import NoAnswer
from mulligan.common.failover.observer import Observer
from mulligan.common.failover.sightings import Sightings
from mulligan.common.history.keeper import Keeper
from mulligan.common.history.store import History
from mulligan.common.notebook import Notebook
from mulligan.common.policy.blame import Strike
from mulligan.common.policy.records import HostRecord, Run, Terms, Waits
from mulligan.common.policy.verdicts import Move

TERMS = Terms("boot-1", "192.0.2.1", 6818, Waits(3))
MOVE = Move((Run("7", 0, "7", age_s=7200, timer_s=300),), "it is silent")


class Site:
    """Also the scheduler."""

    def __init__(self, folder):
        self.now_s, self.ends, self.record = 1000.0, [], HostRecord(TERMS)
        self.view = SimpleNamespace(state="running", run=0)
        self._notebook = Notebook(folder / "observed.json", Sightings)
        self.restart()

    def restart(self):
        self.observer = Observer(self._notebook, self, self, lambda: self.now_s)

    def states(self, jobs):
        if self.view == "silent":
            raise NoAnswer("no answer")
        return {"7": self.view} if self.view else {}

    def out_of_touch(self):
        return {}

    def after(self, seconds):
        self.now_s += seconds
        self.observer.follow(lambda host: self.record)

    def judge(self, ends, **settings):
        """Each is a host, a job, an owner and an exit code, a second apart."""
        onlooker = Onlooker(Hosts(**settings), lambda since_s: self.ends, lambda: 5, self.observer, lambda: self.now_s)
        for host, job, owner, code in ends:
            self.now_s += 1
            self.ends.append(Finished(host, Strike(job, owner, self.now_s, code, "_" in job)))
            onlooker.read()
        return [(bad["host"], bad["step"], bad["jobs_eaten"]) for bad in self.report["bad_hosts"]]

    @property
    def report(self):
        return summarize(gather([self.observer.sightings()] * 2 if not self.ends else [self.observer.sightings()]))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_hours_saved_end_when_the_scheduler_last_had_the_job_there(site):
    site.observer.would_move("n1", TERMS, MOVE)
    site.after(1800)
    site.observer.would_move("n1", TERMS, MOVE)
    assert (site.report["hours_saved"], len(site.report["lost_jobs"])) == (0, 1)
    site.restart()
    site.view = "silent"
    with pytest.raises(NoAnswer):
        site.after(600)
    site.view = SimpleNamespace(state="running", run=1)
    site.after(9000)
    assert (site.report["hours_saved"], site.report["hours_lost"]) == (0.5, 0)
    assert describe(site.observer.sightings())[-1].endswith("would move job 7; the scheduler requeued it 30 min later")


@pytest.mark.parametrize(("boot_id", "outcome", "hours_lost"), [("boot-1", "survived", 2), ("boot-2", "open", 0)])
def test_a_job_that_outlives_the_silence_counts_against_mulligan(site, boot_id, outcome, hours_lost):
    site.observer.would_move("n1", TERMS, MOVE)
    site.record = HostRecord(Terms(boot_id, "192.0.2.1", 6818, Waits(3)), lease=1)
    site.after(5)
    site.after(40)
    assert (site.report["lost_jobs"][0]["outcome"], site.report["hours_lost"]) == (outcome, hours_lost)
    assert site.report["hours_saved"] == 0


def test_a_job_that_is_cancelled_on_a_lost_host_saves_nothing(site):
    site.observer.would_move("n1", TERMS, MOVE)
    site.after(100)
    site.view = None
    site.after(5)
    assert (site.report["lost_jobs"][0]["outcome"], site.report["hours_saved"]) == ("ended", 0)


def test_a_host_that_eats_an_array_is_suspected_and_its_later_failures_counted(site):
    ends = [("n2", "1_0", "user1", 0), *(("n1", f"1_{task}", "user1", 1) for task in range(1, 11))]
    assert site.judge([*ends, ("n1", "2", "user1", 0), ("n1", "3", "user1", 1)]) == [("n1", "suspect", 7)]


def test_a_host_that_fails_two_users_healthy_jobs_would_be_disabled(site):
    ends = [(host, f"{n}{host}", f"user{n % 2}", int(host == "n1")) for n in range(8) for host in ("n2", "n1")]
    assert site.judge(ends, second_opinions=False) == [("n1", "disable", 2)]


def test_a_broken_array_blames_no_host_but_under_the_plain_rule_and_its_cap(site, tmp_path):
    ends = [(f"n{task % 3}", f"1_{task}", "user1", 1) for task in range(30)]
    assert site.judge(ends) == []
    assert Site(tmp_path / "other").judge(ends, rule="plain") == [("n0", "disable", 7)]


def test_no_retained_file_is_deleted_in_a_pause(tmp_path):
    history, paused = History(tmp_path / "history.db"), [True]
    keeper = Keeper(history, SimpleNamespace(), 60, lambda: paused[0])
    history.keep(Kept("7", "user1", "user1", "/files", "/files", "n1", False, "/log", 1, True, stage="warned"))
    keeper.sweep()
    assert [kept.stage for kept in history.unsettled_files()] == ["warned"]
    paused[0] = False
    keeper.sweep()
    paused[0] = True
    assert keeper.chores_for("n1", {}) == []
    paused[0] = False
    assert [chore.path for chore in keeper.chores_for("n1", {})] == ["/files"]
