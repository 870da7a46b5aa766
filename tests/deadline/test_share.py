"""The shared folder: its load, its permissions, and what a user's files in it can do."""

import grp
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mulligan.deadline import folder
from mulligan.deadline.relay import MOST_ALERTS_AN_HOUR
from mulligan.deadline.share import WEEK_S, Mark, Share, claim_slot

from .test_blame import fail


def mode(path):
    return path.stat().st_mode & 0o7777


def test_at_rest_nothing_is_written_and_the_database_is_not_asked(farm):
    farm.install("r1").submit(3)
    farm.clean_house(0)
    farm.world["calls"].clear()
    before = set(farm.folder.rglob("*"))
    for _ in range(3):
        assert farm.render("r1")
        farm.event("r1", "OnSlaveIdle", "r1")
        farm.clean_house(0)
    assert (set(farm.folder.rglob("*")), farm.world["calls"], farm.log) == (before, [], [])


def test_other_accounts_can_write_on_a_worker_only_during_a_streak_and_never_its_count(farm):
    farm.install("r1").submit(2)
    home = farm.disk("r1") / "mulligan-r1"
    fail(farm, "r1", 1)
    assert [mode(path) for path in (home, home / "count.json", home / "successes-1")] == [0o755, 0o600, 0o1777]
    farm.bad.clear()
    assert farm.render("r1") and farm.render("r1")
    assert list(home.iterdir()) == []


def test_no_account_can_remove_anothers_marks_and_a_group_shuts_users_out(farm):
    farm.install()
    folders = [path for path in farm.shared.iterdir() if path.is_dir() and path.name != "orders-1"]
    assert {mode(path) for path in folders} == {0o1777}
    farm.install(deadline={"worker_group": grp.getgrgid(os.getegid()).gr_name})
    assert ({mode(path) for path in folders}, mode(farm.shared / "orders-1")) == ({0o2775}, 0o755)
    farm.configure(deadline={"worker_group": "no such group"})
    assert "no group named" in farm.mulligan("install", "--repository", farm.repository).output


def test_workers_that_ask_in_the_same_instant_get_no_more_slots_than_the_cap(farm):
    share, together = Share(str(farm.install().shared)), threading.Barrier(20)
    names = share.out.names
    share.out.names = lambda: (names(), together.wait(60))[0]  # each finds every slot free
    with ThreadPoolExecutor(20) as pool:
        slots = list(pool.map(lambda number: claim_slot(share.out, [Mark(1, f"r{number}")], 3), range(20)))
    assert sorted(filter(None, slots)) == ["slot-0", "slot-1", "slot-2"]


def test_false_cases_and_evidence_disable_nobody(farm):
    job = farm.install("r1", "r2", hosts={"max_disabled": 2}).submit(1)
    errors = "\n".join(str(Mark(time.time() + n, "r2", "error", "0", "r2", job)) for n in range(3))
    for name, text in {"slot-1": errors, "slot-2": "[(", "slot-3": str(Mark(1, "nobody"))}.items():
        (farm.shared / "out-1" / name).write_text(text)
    os.mkfifo(farm.shared / "out-1/slot-4")
    farm.may_skip = True  # the fake raises for a Worker that it does not know
    farm.clean_house(4000)
    assert (farm.disabled(), os.listdir(farm.shared / "out-1")) == ([], ["slot-3"])


def test_a_note_dated_in_the_future_does_not_keep_a_bad_worker_in(farm):
    farm.install("r1", hosts={"rule": "plain"}).submit(1)
    (farm.shared / "notes-1" / str(Mark(time.time() + WEEK_S, "r1", "enabled"))).touch()
    fail(farm, "r1", 3)
    assert farm.disabled() == ["r1"]


def test_stray_files_among_the_alerts_are_removed_so_that_they_hide_none(farm):
    alerts = farm.install().shared / "alerts-1"
    for name in ("junk", "1.000+r1+disabled", "2.000+r1+disabled"):
        (alerts / name).touch()
    for name in ("junk", "1.000+r1+disabled"):
        os.utime(alerts / name, (0, 0))
    assert (farm.alerts(), os.listdir(alerts)) == ([], ["2.000+r1+disabled"])


def test_an_alert_carries_no_free_text_and_each_account_has_a_ration(farm, tmp_path):
    alerts = farm.install().shared / "alerts-1"
    (secret := tmp_path / "secret").write_text(line := str(Mark(1, "r1", "error", "7", "r1", "job1")))
    (alerts / "1.000+r1+disabled").symlink_to(secret)
    (alerts / "2.000+r1+disabled").write_text("Call this number")
    (alerts / "3.000+call this number+disabled").write_text(line)
    (alerts / "4.000+r1+other").write_text(line)
    assert farm.alerts() == []
    for number in range(5, 2 * MOST_ALERTS_AN_HOUR):
        (alerts / f"{number}.000+r1+disabled").write_text(f"{line}\nCall this number" * 1000)
    assert len(farm.alerts()) == MOST_ALERTS_AN_HOUR
    assert "Call" not in repr(farm.alerts()) and len(repr(farm.alerts()[0])) < 600


def test_a_link_in_place_of_a_jobs_evidence_is_followed_by_nothing(farm, tmp_path):
    job = farm.install("r1").submit(2)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "file").touch()
    (farm.shared / "evidence-1" / job).symlink_to(elsewhere)
    farm.may_skip = True
    fail(farm, "r1", 1)
    farm.bad.clear()
    assert farm.render("r1")
    farm.clean_house(WEEK_S)
    assert os.listdir(elsewhere) == ["file"]


def test_house_cleaning_sweeps_what_is_stale_but_not_a_disabled_workers_case(farm):
    farm.install("r1", "r2").submit(1)
    fail(farm, "r1", 3)
    assert farm.render("r2")
    farm.event("r1", "OnSlaveIdle", "r1")
    farm.clean_house(3 * WEEK_S)
    assert os.listdir(farm.shared / "evidence-1") == []
    assert "1 of 1 Workers out; mode: enforce\nr1  mulligan: disabled" in farm.mulligan("status").output


def test_a_file_server_that_hangs_holds_up_one_call_briefly_and_then_none(monkeypatch):
    answers, calls = threading.Event(), []
    monkeypatch.setattr(folder, "PATIENCE_S", 0.05)
    monkeypatch.setattr(folder, "_overdue", [])
    try:
        for _ in range(3):
            with pytest.raises(TimeoutError):
                folder.patiently(lambda: calls.append(1) or answers.wait())
        assert len(calls) <= 1
    finally:
        answers.set()
