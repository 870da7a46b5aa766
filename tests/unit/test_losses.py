"""The counts of losses, as the watcher stores them."""

import json

from mulligan.common.failover.roster import Roster, WatcherNotes
from mulligan.common.notebook import Notebook
from mulligan.common.policy.records import Run


def test_counts_in_the_first_format_are_read_and_written_back(tmp_path):
    notes = {"format": 1, "hosts": {}, "flaps": {"n1": [2, 90]}, "lost_hosts": {"7": {"0": ["n1", 80]}}}
    (file := tmp_path / "notes").write_text(json.dumps(notes))
    losses, run = Roster(Notebook(file, WatcherNotes), lambda: 100).losses, Run("7", 1, "7", 5, 300)
    assert (losses.earlier("n1", 100), losses.note_runs("n2", [run])) == (2, {run: ["n1", "n2"]})
    losses.note_return("n2", 1)
    losses.note_return("n1", 0)
    notes |= {"flaps": {"n2": [1, 100]}, "lost_hosts": {"7": {"0": ["n1", 80], "1": ["n2", 100]}}}
    assert json.loads(file.read_text()) == notes
