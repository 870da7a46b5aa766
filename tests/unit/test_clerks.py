"""When clerks call the watcher, and what they delete."""

import heapq
import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from mulligan.common.calls.reports import Receipt, Report
from mulligan.common.errors import NoAnswer
from mulligan.common.history.chores import do_as
from mulligan.common.history.outbox import Outbox, Unsent
from mulligan.common.history.pace import Census, routine_wait_s
from mulligan.common.history.sweeper import Sweeper
from mulligan.common.notebook import Notebook

START = Report("7", "n1", "ann", "ann", attempt=1, began=10)
SUCCESS = replace(START, ended=11, code=0, next="end")
FAILURE = replace(SUCCESS, code=1)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="chores change their user")


class Watcher:
    """Also all the watchers."""

    def __init__(self, clerks):
        self.receipt = Receipt([], clerks, clerks)

    def ask(self, schedd, question):
        return question(self)

    def report(self, host, reports, results):
        if not self.receipt:
            raise NoAnswer("it is down")
        return self.receipt


def outbox_of(watcher, folder):
    outbox = Outbox(watcher, "head", Notebook(folder / "unsent.json", Unsent), now=lambda: 0)
    outbox.send()
    return outbox


@pytest.mark.parametrize(
    ("reports", "among_3_s", "among_5000_s"),
    [
        ([], 60, 250),
        ([START, SUCCESS], 0.5, 50),
        ([START] * 10_000, 0.5, 0.5),
        ([START, FAILURE], 0.5, 0.5),
        ([replace(SUCCESS, cleared=True)], 0.5, 0.5),
        ([replace(START, root="/w/m")], 0.5, 0.5),
        ([replace(FAILURE, next="requeue"), START], 0, 0),
        ([replace(SUCCESS, overtaken=True)], 0, 0),
    ],
)
def test_only_routine_reports_wait_longer_in_a_large_cluster(tmp_path, reports, among_3_s, among_5000_s):
    outboxes = [outbox_of(Watcher(clerks), tmp_path) for clerks in (3, 5000)]
    for outbox in outboxes:
        for report in reports:
            outbox.add(report)
    assert [outbox.due_in_s() for outbox in outboxes] == [among_3_s, among_5000_s]


def test_after_an_outage_a_large_clusters_clerks_do_not_call_at_once(tmp_path):
    outbox, waits_s = outbox_of(watcher := Watcher(5000), tmp_path), []
    watcher.receipt = None
    outbox.add(replace(FAILURE, next="requeue"))
    for _ in range(200):
        with pytest.raises(NoAnswer):
            outbox.send()
        waits_s.append(outbox.due_in_s())
    assert 2 <= min(waits_s) < 15 < 40 < max(waits_s) <= 52


@pytest.mark.parametrize("workers", [500, 5000, 20_000])
def test_busy_clerks_settle_at_a_hundred_calls_a_second(workers):
    census, calls_s = Census(), []
    due = [(number / 500, f"n{number}") for number in range(workers)]
    while (now_s := due[0][0]) < 600:
        host = due[0][1]
        heapq.heapreplace(due, (now_s + routine_wait_s(Receipt([], *census.count(host, True, now_s))), host))
        calls_s.append(now_s)
    assert sum(time_s >= 400 for time_s in calls_s) / 200 == pytest.approx(100, rel=0.05)
    assert census.count("n1", True, 2000) == (workers, 1)


def test_a_damaged_file_of_unsent_reports_does_not_stop_the_clerk(tmp_path):
    (tmp_path / "unsent.json").write_bytes(b"\0" * 100)
    outbox = outbox_of(Watcher(3), tmp_path)
    outbox.add(FAILURE)
    outbox.save()
    assert Notebook(tmp_path / "unsent.json", Unsent).load().reports == [FAILURE]


@as_root
def test_a_chore_tells_what_is_not_there_from_what_it_could_not_do(tmp_path):
    (tmp_path / "files").mkdir()
    assert do_as(0, str(tmp_path / "files"), "a folder takes no text") == "failed"
    assert [do_as(0, str(tmp_path / "files")) for _ in range(2)] == ["done", "absent"]


@as_root
@pytest.mark.parametrize(("paused", "left"), [(False, set()), (True, {"7", "stranded"}), (None, {"7", "stranded"})])
def test_abandoned_scratch_is_deleted_only_when_mulligan_is_known_not_to_be_paused(tmp_path, paused, left):
    def is_paused():
        if paused is None:
            raise NoAnswer("the watcher is down")
        return paused

    for name in ("7", "stranded", "trash.8.1"):
        (tmp_path / name / "scratch").mkdir(parents=True)
    Sweeper(str(tmp_path), 60, SimpleNamespace(runs_here=lambda job: False), is_paused, now=lambda: 2**34).sweep()
    assert set(os.listdir(tmp_path)) == left
