import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest

from mulligan.cli import log
from mulligan.common.audit_trail import Sieve, Trail
from mulligan.common.errors import MulliganError

FORGERY = "job\n<0>watcher: n1 is lost\r\x1b[2J\u202e\udc80"


def add(file, *entries):
    with file.open("a") as stream:
        stream.writelines(json.dumps({"time": at, "event": "change", "text": text}) + "\n" for at, text in entries)


def texts(folder, last=None, **sieve):
    with closing(Trail(folder, Sieve(**sieve))) as trail:
        return [entry.text for entry in trail.read(last)]


def python(code, folder, **options):
    prelude = "import pathlib, sys\nfrom mulligan.common import paths\npaths.LOG_DIR = pathlib.Path(sys.argv[1])\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, folder], **options)


def test_roles_and_rotated_files_of_many_blocks_merge_in_time_order(tmp_path):
    for offset, role in enumerate(("watcher", "clerk")):
        for part, suffix in enumerate((".2", ".1", "")):
            times = range(10_000 * part + offset, 10_000 * (part + 1), 2)
            add(tmp_path / f"{role}.jsonl{suffix}", *((at, f"job {at}.") for at in times))
    everything = [f"job {at}." for at in range(30_000)]
    assert texts(tmp_path) == everything
    assert texts(tmp_path, last=12_345) == everything[-12_345:]
    assert texts(tmp_path, since_s=17_777) == everything[17_777:]
    assert texts(tmp_path, last=50, words=["JOB 1234.", "watcher"]) == ["job 1234."]


def test_a_host_is_matched_as_a_whole_name_and_text_as_it_reads(tmp_path):
    lines = ["n1 is lost", "n10 is lost", "gn1 is lost", "off N1.lab.", "nodename=n1", 'say "Été"']
    add(tmp_path / "watcher.jsonl", *enumerate(lines))
    for name in ("n1", " N1.lab"):
        assert texts(tmp_path, host=name) == [lines[0], lines[3], lines[4]]
    assert texts(tmp_path, words=['say "', "été"]) == [lines[5]]


def test_a_line_torn_by_a_power_loss_costs_no_other_entry(tmp_path):
    (file := tmp_path / "guard.jsonl").write_bytes(b'\xff\n[]\n{"time": 1, "eve\0\0')
    add(file, (2, "after"))
    with closing(Trail(tmp_path, Sieve())) as trail:
        assert ([entry.text for entry in trail.read()], trail.damaged) == (["after"], 2)


def test_following_gives_each_entry_once_through_half_written_lines_and_rotations(tmp_path):
    file, seen = tmp_path / "guard.jsonl", []
    with closing(Trail(tmp_path, Sieve())) as trail:
        for number in range(6):
            file.write_text(f'{{"time": {number}, "event": "a", ')
            seen += trail.read()
            with file.open("a") as stream:
                stream.write(f'"text": "{number}"}}\n')
            file.replace(tmp_path / "guard.jsonl.1")
        seen += trail.read()
    assert [entry.text for entry in seen] == list("012345")


def test_the_command_follows_a_role_that_starts_later(tmp_path):
    add(tmp_path / "serve.jsonl", (1, "old"), (2, "first"))
    code = "from mulligan.cli.log import show_log\nshow_log((), '', '', 1, True, True)"
    with python(f"import signal; signal.alarm(120)\n{code}", tmp_path, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["text"] == "first"
            add(tmp_path / "guard.jsonl", (3, "second"))
            assert json.loads(follower.stdout.readline())["role"] == "guard"
        finally:
            follower.kill()


@pytest.mark.parametrize("as_json", [False, True])
def test_a_users_text_cannot_forge_a_line_or_move_the_terminal(tmp_path, monkeypatch, capsys, as_json):
    add(tmp_path / "clerk.jsonl", (time.time(), FORGERY))
    monkeypatch.setattr(log, "LOG_DIR", tmp_path)
    log.show_log((), "1h", "", None, False, as_json)
    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line)["text"] == FORGERY if as_json else r"job\n<0>watcher" in line


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2h", "2026-03-02 10:00"),
        (" 90 Min ago", "2026-03-02 10:30"),
        ("Today", "2026-03-02"),
        ("yesterday", "2026-03-01"),
        ("09:30", "2026-03-02 09:30"),
        ("9:30", "2026-03-02 09:30"),
        ("2026-02-01 14:30", "2026-02-01 14:30"),
        ("2026-02-01t14:30:00z", "2026-02-01 14:30+00:00"),
    ],
)
def test_since_takes_times_as_people_type_them(text, meant):
    assert log.parse_since(text, datetime(2026, 3, 2, 12).timestamp()) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("text", ["soon", "5", "2026-13-01"])
def test_since_refuses_what_is_no_time(text):
    with pytest.raises(MulliganError, match="Write one such as 2h"):
        log.parse_since(text, 0)


SERVICE = f"""
import logging, threading
from mulligan.common import audit
def crash():
    raise ValueError({FORGERY!a})
audit.start_recording("clerk", background=sys.argv[1].endswith("background"))
audit.record("started", "ready")
audit.record("trouble", {FORGERY!a}, logging.WARNING)
audit.record("trouble", "\\U0001f600" * 30_000, logging.WARNING)
(thread := threading.Thread(target=crash)).start()
thread.join()
print("stray\\n<0>watcher: n1 is lost", file=sys.stderr)
crash()
"""


def stderr_of_service(folder, journal):
    folder.mkdir()
    with (file := folder / "stderr").open("wb") as stream:
        status = os.fstat(stream.fileno())
        variable = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + (not journal)}", "PYTHONUTF8": "1"}
        assert python(SERVICE, folder, stderr=stream, env=os.environ | variable).wait(120) == 1
    return file.read_bytes().splitlines()


@pytest.mark.parametrize("kind", ["foreground", "background"])
def test_under_journald_each_entry_is_one_line_with_its_own_priority(tmp_path, kind):
    lines = stderr_of_service(tmp_path / kind, journal=True)
    assert sorted(line[:10] for line in lines) == [b"<3>clerk: "] * 4 + [b"<4>clerk: "] * 2 + [b"<6>clerk: "]
    assert b"<6>clerk: ready" in lines
    assert all(len(line) < 48 * 1024 and line.decode().isprintable() for line in lines)
    assert len(texts(tmp_path / kind, words=["traceback", "valueerror"])) == 2


def test_a_stderr_that_is_not_the_journal_gets_no_priority(tmp_path):
    assert stderr_of_service(tmp_path / "foreground", journal=False)[0] == b"clerk: ready"
