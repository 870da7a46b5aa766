"""The history's store, and the watcher's decisions about retained files."""

import sqlite3

import pytest

from mulligan.common.errors import NoAnswer
from mulligan.common.history.keeper import Keeper
from mulligan.common.history.records import JobView, Report
from mulligan.common.history.store import History
from mulligan.common.policy.attempts import Standing

SAVED = Report(
    "7_1", "n1", "ann", "ann", 0, 1, 10, 11, 1, "job", next="retain", files="/w/m/1", root="/w/m", log="/w/log"
)


class Scheduler:
    state, now_s = "retained", 0

    def states(self, jobs):
        if self.state == "down":
            raise NoAnswer("no answer")
        return {job: JobView(job, "ann", self.state, "", Standing({}), 2, True) for job in jobs if self.state}

    def annotate(self, job, text):
        self.note = text


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.db")


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def chores_at(history, scheduler):
    keeper = Keeper(history, scheduler, retain_for_s=100, is_paused=lambda: False, now=lambda: scheduler.now_s + 10_000)
    keeper.note(SAVED, "n1")

    def chores_at(now_s, host="n1", done=True):
        scheduler.now_s = now_s
        keeper.sweep()
        chores = keeper.chores_for(host, {})
        keeper.chores_for(host, {chore.key: done for chore in chores})
        return [(chore.user, chore.path, bool(chore.text)) for chore in chores]

    return chores_at


def test_the_owner_is_warned_once_and_then_the_files_go(chores_at, scheduler):
    assert [chores_at(now_s) for now_s in (79, 81, 82)] == [[], [("ann", "/w/log", True)], []]
    assert "will be deleted" in scheduler.note
    assert [chores_at(now_s) for now_s in (101, 102)] == [[("ann", "/w/m", False)], []]


@pytest.mark.parametrize("state", ["queued", "running", "ending"])
def test_files_that_a_job_needs_do_not_age_out(chores_at, scheduler, state):
    scheduler.state = state
    assert chores_at(500) == chores_at(501) == []


@pytest.mark.parametrize("state", ["finished", ""])
def test_the_files_of_a_cancelled_job_go_from_a_host_that_reaches_them(chores_at, scheduler, state):
    scheduler.state = state
    assert chores_at(1, "login", done=False) == [("ann", "/w/m", False)]
    assert chores_at(2, "login") == []
    assert chores_at(3, "n2") == [("ann", "/w/m", False)]
    assert chores_at(4) == []


def test_a_failed_query_deletes_nothing(chores_at, scheduler):
    scheduler.state = "down"
    with pytest.raises(NoAnswer):
        chores_at(500)
    scheduler.state = "queued"
    assert chores_at(501) == []


def test_a_start_that_comes_late_or_twice_leaves_the_end(history):
    start = Report("7_1", "n1", "ann", "ann", attempt=1, began=10)
    history.add([start, SAVED, start], 0)
    history.blame_host("7_1", range(1), "lost", 5)
    assert history.story("7_1", "ann").attempts == history.story("7", None).attempts == [SAVED]
    assert history.story("7_2", "ann").attempts == history.story("7", "bob").attempts == []


def test_pruning_keeps_what_is_recent(history):
    history.add([Report(str(job), "n1", "ann", attempt=1) for job in range(6000)], now_s=100)
    history.add([SAVED], now_s=200)
    history.prune(before_s=150)
    assert [history.story(job, None).attempts for job in ("0", "5999", "7")] == [[], [], [SAVED]]


def test_a_history_from_a_later_release_is_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(NoAnswer, match="newer mulligan"):
        History(tmp_path / "db").story("1", None)
