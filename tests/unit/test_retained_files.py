"""The watcher's decisions about retained files."""

import socket

import pytest
from msgspec.structs import replace

from mulligan.common.calls.reports import JobView, Report
from mulligan.common.errors import NoAnswer
from mulligan.common.history.keeper import Keeper
from mulligan.common.history.store import History
from mulligan.common.policy.attempts import Standing
from mulligan.common.runner.link import SPOOL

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

    def spool_file(self, job):
        return f"/spool/{job}"


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.db")


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def keeper(history, scheduler):
    keeper = Keeper(history, scheduler, retain_for_s=100, is_paused=lambda: False, now=lambda: scheduler.now_s + 10_000)
    keeper.note(SAVED, "n1")
    return keeper


@pytest.fixture
def chores_at(keeper, scheduler):
    def chores_at(now_s, host="n1", outcome="done"):
        scheduler.now_s = now_s
        keeper.sweep()
        chores = keeper.chores_for(host, {})
        keeper.chores_for(host, {chore.key: outcome for chore in chores})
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


@pytest.mark.parametrize("resumed_s", [10, 90])
def test_a_job_that_is_held_after_a_long_run_keeps_its_files_for_a_whole_warning(chores_at, scheduler, resumed_s):
    chores_at(resumed_s)
    scheduler.state = "running"
    chores_at(resumed_s + 1)
    scheduler.state = "held"
    warning, deletion = ("ann", "/w/log", True), ("ann", "/w/m", False)
    assert [chores_at(now_s) for now_s in (500, 501, 519, 521)] == [[warning], [], [], [deletion]]


@pytest.mark.parametrize(
    ("owner", "state", "deleted"),
    [("ann", "retained", True), ("ann", "queued", False), ("root", "retained", False), ("root", "queued", False)],
)
def test_a_spooled_archive_goes_only_on_the_schedulers_word_on_its_job(
    keeper, chores_at, scheduler, owner, state, deleted
):
    keeper.note(replace(SAVED, job="8.0", owner=owner, user="nobody", root=SPOOL, next="end"), "n1")
    scheduler.state = state
    chores = [chore for now_s in (101, 122, 123) for chore in chores_at(now_s, socket.gethostname())]
    assert ((owner, "/spool/8.0", False) in chores) == deleted


@pytest.mark.parametrize("state", ["finished", ""])
def test_the_files_of_a_cancelled_job_go_from_a_host_that_reaches_them(chores_at, scheduler, state):
    scheduler.state = state
    assert chores_at(1, "login", outcome="absent") == [("ann", "/w/m", False)]
    assert chores_at(2, "login") == []
    assert chores_at(3, "n2") == [("ann", "/w/m", False)]
    assert chores_at(4) == []


def test_a_failed_query_deletes_nothing(chores_at, scheduler):
    scheduler.state = "down"
    with pytest.raises(NoAnswer):
        chores_at(500)
    scheduler.state = "queued"
    assert chores_at(501) == []


def stages(history):
    while history.prune(before_s=2**34, max_bytes=0):
        pass
    return [kept.stage for kept in history.files_of("7_1", "ann")]


def test_files_that_their_host_fails_to_delete_keep_their_record_and_are_tried_daily(chores_at, scheduler, history):
    scheduler.state = "finished"
    assert chores_at(1, outcome="failed") == [("ann", "/w/m", False)]
    assert (chores_at(3600), stages(history)) == ([], ["removing"])
    assert (chores_at(90_000), stages(history)) == ([("ann", "/w/m", False)], [])


def test_files_that_no_other_host_sees_wait_for_their_own_however_long(chores_at, scheduler, history):
    scheduler.state = "finished"
    tries = [chores_at(day * 86400, f"other{day}", "absent") for day in range(1, 60)]
    assert (sum(map(len, tries)), stages(history)) == (8, ["removing"])
    assert (chores_at(60 * 86400, outcome="absent"), stages(history)) == ([("ann", "/w/m", False)], [])


def test_a_chore_that_a_clerk_took_and_lost_goes_to_another(keeper, chores_at, scheduler):
    scheduler.state = "finished"
    keeper.sweep()
    assert keeper.chores_for("n1", {})
    assert [chores_at(now_s, "n2") for now_s in (10, 700)] == [[], [("ann", "/w/m", False)]]


def test_an_old_deletions_result_does_not_settle_files_saved_since(keeper, scheduler, history):
    scheduler.state = "finished"
    keeper.sweep()
    (chore,) = keeper.chores_for("n1", {})
    keeper.note(SAVED, "n2")
    keeper.chores_for("n1", {chore.key: "done"})
    assert stages(history) == ["kept"]


def test_a_clerk_gets_more_chores_only_as_it_finishes_some(keeper, scheduler):
    for task in range(200):
        keeper.note(replace(SAVED, job=f"8_{task}"), "n1")
    scheduler.state = "finished"
    keeper.sweep()
    first = keeper.chores_for("n1", {})
    assert (len(first), keeper.chores_for("n1", {})) == (50, [])
    assert len(keeper.chores_for("n1", {chore.key: "done" for chore in first[:3]})) == 3


def test_a_long_sweep_asks_the_scheduler_again_before_it_goes_on(keeper, scheduler, history):
    def annotate_slowly(job, text):
        scheduler.now_s += 60
        scheduler.state = "running"

    keeper.note(replace(SAVED, job="7_2"), "n1")
    scheduler.now_s, scheduler.annotate = 90, annotate_slowly
    for done, expected in ((False, ["kept", "warning"]), (True, ["kept", "kept"])):
        assert (keeper.sweep(), sorted(kept.stage for kept in history.unsettled_files())) == (done, expected)
