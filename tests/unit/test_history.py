"""The history's store: what it keeps, what it prunes, and how its work grows."""

import sqlite3

import msgspec
import pytest
from msgspec.structs import replace

from mulligan.common.calls.reports import Errand, Kept, Report, Story
from mulligan.common.errors import NoAnswer
from mulligan.common.history.store import MAX_STORY_BYTES, History
from mulligan.common.policy.blame import Strike

START = Report("7_1", "n1", "ann", "ann", attempt=1, began=10)
END = replace(START, ended=11, code=1, blame="job", next="end")
KEPT = Kept("7_1", "ann", "ann", "/w/m/1", "/w/m", "n1", False, "/w/log", until_s=100, orphan=False)
ERRAND = Errand("7_1", "ann", 0, "n1", "requeue", 2, 0)


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.db")


def story(history, job, owner=None):
    return msgspec.json.decode(history.story(job, owner), type=Story)


def tasks(family, count, **fields):
    return [replace(END, job=f"{family}_{task}", **fields) for task in range(count)]


def prune(history, before_s=0, max_bytes=2**40):
    while history.prune(before_s, max_bytes):
        pass


def test_a_start_that_comes_late_or_twice_leaves_the_end(history):
    history.add([START, END, START], 0)
    history.blame_host("7_1", range(1), "lost", 5)
    assert story(history, "7_1", "ann").attempts == story(history, "7").attempts == [END]
    assert story(history, "7_2", "ann").attempts == story(history, "7", "bob").attempts == []


@pytest.mark.parametrize(
    ("job", "found"),
    [("7_[1-2,11]", {1, 2, 11}), ("7_[3-2,]", {2, 3}), (f"7_[11-{'9' * 40}]", {11}), ("7_[0]", {0}), ("7_[-]", set())],
)
def test_a_range_names_its_tasks_and_no_others(history, job, found):
    history.add([*tasks(7, 12), *tasks(71, 12), replace(END, job="7")], 0)
    assert {report.job for report in story(history, job).attempts} == {f"7_{task}" for task in found}


def test_a_story_past_the_limit_is_refused_and_a_part_of_it_is_told(history):
    history.add(tasks(7, MAX_STORY_BYTES // 8000, why="x" * 4000, log="x" * 4000), 0)
    with pytest.raises(NoAnswer, match="Name fewer"):
        history.story("7", None)
    assert len(story(history, "7_[1-10]").attempts) == 10


def test_pruning_keeps_what_is_recent(history):
    history.add(tasks(8, 1200), now_s=100)
    history.add([END], now_s=200)
    prune(history, before_s=150)
    assert [story(history, job).attempts for job in ("8", "7")] == [[], [END]]


def test_a_flood_stays_within_the_size_and_costs_only_its_owners_oldest(history, tmp_path):
    history.add([START, END], now_s=1)
    for day in range(100, 130):
        history.add(tasks(day, 1000, owner="bob", why="x" * 100), now_s=day)
        prune(history, max_bytes=2_000_000)
    assert [len(story(history, job).attempts) for job in ("7", "100", "129")] == [1, 0, 1000]
    assert (tmp_path / "history.db").stat().st_size < 3_000_000


@pytest.mark.parametrize("stage", ["kept", "warning", "warned", "removing", "removed"])
def test_pruning_never_drops_the_record_of_files_that_may_exist(history, stage):
    history.add([END], 0)
    history.keep(replace(KEPT, stage=stage))
    prune(history, before_s=2**34, max_bytes=0)
    assert story(history, "7") == Story([], [replace(KEPT, stage=stage)] * (stage != "removed"))


def test_no_calls_work_grows_with_the_other_tasks_of_the_same_array(tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def work(others):
        history = History(tmp_path / f"{others}.db")
        history.add(tasks(7, others), 100)
        for task in range(2, others):
            history.keep(replace(KEPT, job=f"7_{task}", stage="removed"))
            history.plan(replace(ERRAND, job=f"7_{task}"), 100)
        steps.clear()
        history.add([START, END], 100)
        history.keep(KEPT)
        history.plan(ERRAND, 1)
        history.wake_errands("7_1")
        history.blame_host("7_1", range(1), "lost", 100)
        history.blame_limit(ERRAND)
        assert history.blame_eaten(Strike("7_1", "ann", 12), "faulty")
        assert story(history, "7_1", "ann").files == history.unsettled_files() == history.files_of("7_1", "ann")
        assert (history.due_errands(50), history.next_errand_s(), history.prune(50, 2**40)) == ([ERRAND], 0, False)
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert work(others=1000) < 1.1 * work(others=10)


def test_a_history_from_a_later_release_is_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(NoAnswer, match="newer mulligan"):
        History(tmp_path / "db").story("1", None)
