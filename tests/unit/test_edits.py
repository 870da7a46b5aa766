import os
import signal
import subprocess
import sys

import pytest

from mulligan.cli.edits import Editor
from mulligan.common.door import Door
from mulligan.common.errors import MulliganError

STOPPED_RUN = """
import os, signal, sys
from pathlib import Path
from mulligan.cli.edits import Editor
from mulligan.common.door import Door

class Stopping(Door):
    left = int(sys.argv[2])
    def act(self, *step):
        super().act(*step)
        self.left -= 1
        if not self.left:
            os.kill(os.getpid(), int(sys.argv[1]))

for number in (signal.SIGINT, signal.SIGHUP):  # the test's own parent may ignore them
    signal.signal(number, signal.SIG_DFL)
changes = {Path("etc/added"): b"new", Path("etc/site"): b"edited", Path("etc/old"): None}
with Editor(Stopping(), Path("state/journal")) as editor, editor.applying(changes, Path("reloaded").touch):
    pass
"""
BEFORE = {"site": b"theirs\xff", "old": b"old"}


@pytest.fixture
def etc(tmp_path):
    (tmp_path / "etc").mkdir()
    for name, content in BEFORE.items():
        (tmp_path / "etc" / name).write_bytes(content)
    return tmp_path / "etc"


def editor(etc, dry_run=False):
    return Editor(Door(dry_run), etc.parent / "state/journal")


def contents(etc):
    return {file.name: file.read_bytes() for file in etc.iterdir()}


def stop_run(etc, number, after_writes):
    argv = [sys.executable, "-c", STOPPED_RUN, str(int(number)), str(after_writes)]
    assert subprocess.run(argv, cwd=etc.parent, capture_output=True, timeout=120).returncode


@pytest.mark.parametrize(("number", "after_writes"), [(signal.SIGINT, 1), (signal.SIGTERM, 2), (signal.SIGHUP, 3)])
def test_an_interrupted_run_puts_the_files_back_and_troubles_no_daemon(etc, number, after_writes):
    stop_run(etc, number, after_writes)
    assert contents(etc) == BEFORE
    assert not (etc.parent / "reloaded").exists()
    with editor(etc) as next_run:
        assert not next_run.interrupted


@pytest.mark.parametrize("after_writes", [1, 2, 3])
def test_the_next_run_undoes_a_killed_one(etc, after_writes, monkeypatch):
    monkeypatch.chdir(etc.parent)
    stop_run(etc, signal.SIGKILL, after_writes)
    half_done = contents(etc)
    with editor(etc, dry_run=True):
        assert contents(etc) == half_done != BEFORE
    with editor(etc) as next_run:
        assert next_run.interrupted
        assert contents(etc) == BEFORE


def test_a_failure_keeps_a_later_edit_and_a_new_hook(etc):
    changes = {etc / "hook": b"#!/bin/sh\n", etc / "site": b"ours", etc / "old": b"ours"}
    failure = pytest.raises(MulliganError, match=r"refused\. The scheduler's files are as they were")
    with failure, editor(etc) as run, run.applying(changes, lambda: None):
        (etc / "site").write_bytes(b"edited meanwhile")
        raise MulliganError("refused")
    assert contents(etc) == {"hook": b"#!/bin/sh\n", "site": b"edited meanwhile", "old": b"old"}
    assert os.access(etc / "hook", os.X_OK)


def test_a_rollback_that_the_daemon_misses_is_left_for_the_next_run(etc):
    def refuse():
        raise MulliganError("no answer")

    failure = pytest.raises(MulliganError, match="did not finish")
    with failure, editor(etc) as run, run.applying({etc / "site": b"ours"}, refuse):
        refuse()
    with editor(etc) as next_run:
        assert (next_run.interrupted, contents(etc)) == (True, BEFORE)


def test_two_runs_do_not_overlap(etc):
    with editor(etc), pytest.raises(MulliganError, match="Another"), editor(etc):
        pass
