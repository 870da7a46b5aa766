"""The brake is for hosts that fall silent together, not for all that are silent."""

from msgspec.structs import replace

from mulligan.common.failover.notebook import Notebook
from mulligan.common.failover.roster import Roster, WatcherNotes
from mulligan.common.policy.records import HostRecord, Terms, Waits

LEASED = HostRecord(Terms("boot", "192.0.2.1", 6818, Waits(3)), revision=1, lease=7)
SILENT = replace(LEASED, lease=0)


def brake_is_on_for_the_last(tmp_path, times_s, off_before_the_start=0):
    now_s = 0
    roster = Roster(Notebook(tmp_path / "notes", WatcherNotes), lambda: now_s)
    old = {f"old{number}": SILENT for number in range(off_before_the_start)}
    roster.see({f"n{number}": LEASED for number in range(10)} | old, complete=True)
    for name in old:
        roster.silence(name).probing_since_s = 0
    for number, now_s in enumerate(times_s):
        roster.see({f"n{number}": SILENT}, complete=False)
        silence = roster.silence(f"n{number}")
        silence.probing_since_s = now_s
    return roster.brake_is_on(silence)


def test_four_of_ten_at_once_put_it_on(tmp_path):
    assert brake_is_on_for_the_last(tmp_path, [100, 100, 100, 101])


def test_hosts_that_went_earlier_do_not(tmp_path):
    assert not brake_is_on_for_the_last(tmp_path, [100, 100, 100, 100, 130])


def test_hosts_that_were_off_before_the_watcher_started_do_not(tmp_path):
    assert not brake_is_on_for_the_last(tmp_path, [3], off_before_the_start=8)
