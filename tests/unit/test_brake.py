"""The brake is for hosts that fall silent together, not for all that are silent."""

from msgspec.structs import replace

from mulligan.common.failover.roster import Roster, WatcherNotes
from mulligan.common.notebook import Notebook
from mulligan.common.policy.records import HostRecord, Terms, Waits

LEASED = HostRecord(Terms("boot", "192.0.2.1", 6818, Waits(3)), revision=1, lease=7)
SILENT = replace(LEASED, lease=0)


def brake_is_on_for_the_last(tmp_path, times_s, off_before_the_start=0, calling=0, left=0):
    now_s = 0
    roster = Roster(Notebook(tmp_path / "notes", WatcherNotes), lambda: now_s)
    old = {f"old{number}": SILENT for number in range(off_before_the_start)}
    roster.see({f"n{number}": LEASED for number in range(10)} | old, complete=True)
    for record in (LEASED, HostRecord()):
        roster.see({f"cloud{number}": record for number in range(left)}, complete=False)
    for number, time_s in enumerate(times_s):
        now_s = time_s
        roster.see({f"n{number}": SILENT}, complete=False)
    for number in range(calling):
        roster.acknowledge(f"n{number}")
    return roster.brake_is_on(roster.silence(f"n{len(times_s) - 1}"))


def test_four_of_ten_at_once_put_it_on(tmp_path):
    assert brake_is_on_for_the_last(tmp_path, [100, 100, 100, 101])


def test_hosts_that_have_left_the_pool_do_not_weaken_it(tmp_path):
    assert brake_is_on_for_the_last(tmp_path, [100, 100, 100, 101], left=100)


def test_hosts_that_call_in_place_of_renewing_do_not(tmp_path):
    assert not brake_is_on_for_the_last(tmp_path, [100, 100, 100, 101], calling=1)


def test_hosts_that_went_earlier_do_not(tmp_path):
    assert not brake_is_on_for_the_last(tmp_path, [100, 100, 100, 100, 130])


def test_hosts_that_were_off_before_the_watcher_started_do_not(tmp_path):
    assert not brake_is_on_for_the_last(tmp_path, [3], off_before_the_start=8)
