"""A thousand hosts that fall silent, or come back, together."""

import heapq
from collections import Counter

import pytest
from msgspec.structs import replace

from mulligan.common.calls.switch import Switchboard, SwitchNotes
from mulligan.common.failover.probe import Answer
from mulligan.common.failover.roster import NEVER, Roster, WatcherNotes
from mulligan.common.failover.watcher import Watcher
from mulligan.common.notebook import Notebook
from mulligan.common.policy.records import HostRecord, Scene, Terms, Waits
from mulligan.common.policy.timing import Limits

LEASED = HostRecord(Terms("boot", "192.0.2.1", 6818, Waits(2)), revision=1, lease=7)
NAMES = [f"n{number}" for number in range(1000)]


class Site(Notebook):
    """The watcher's scheduler, prober and notebook, which count its calls."""

    whole_host = True

    def __init__(self, folder):
        super().__init__(folder / "notes", WatcherNotes)
        self.now_s, self.answer, self.calls, self.looked_at = 100, Answer.NONE, Counter(), set()
        roster = Roster(self, lambda: self.now_s)
        board = Switchboard(Notebook(folder / "switch", SwitchNotes))
        parts = {"roster": roster, "queue": self, "store": None, "prober": self, "board": board}
        self.watcher = Watcher(limits=Limits(2, 180, 0.1), observe=False, now=lambda: self.now_s, **parts)
        roster.see(dict.fromkeys(NAMES, LEASED), complete=True)
        self.now_s += 10
        self.agenda = [(self.now_s, name) for name in roster.see(dict.fromkeys(NAMES, replace(LEASED, lease=0)), False)]
        heapq.heapify(self.agenda)

    def run(self, seconds):
        end_s = self.now_s + seconds
        while self.agenda[0][0] < end_s:
            self.now_s, name = heapq.heappop(self.agenda)
            heapq.heappush(self.agenda, (self.now_s + max(self.watcher.attend(name), 1e-6), name))

    def look(self, name):
        self.calls["look"] += 1
        self.looked_at.add(name)
        return Scene(())

    def probe(self, *_):
        self.calls["probe"] += 1
        return self.answer

    def forget(self, name):
        pass

    def save(self, notes):
        self.calls["save"] += 1
        super().save(notes)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_scheduler_is_asked_about_them_in_turn(site):
    site.run(30)
    assert site.calls["look"] <= 10 * 30 + 1
    site.run(75)
    assert len(site.looked_at) == len(NAMES)
    assert site.calls["probe"] <= 150 * 105


def test_their_answers_are_saved_together_and_none_is_left_out(site):
    site.answer = Answer.RESET
    site.run(5)
    assert site.calls["save"] == 2
    assert {name for name, notes in site.load().hosts.items() if notes.answered_revision} == set(NAMES)
    assert site.agenda[0][0] == NEVER
