import json
import os
import subprocess
import sys

import pytest

from mulligan.common.alerts import spool
from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.intake import read_spool, remove_read

from .samples import disabled

WRITER = """
import pathlib, sys, types
package = sys.modules["alerts"] = types.ModuleType("alerts")
package.__path__ = [sys.argv[1]]
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "signal"]))
from alerts import alert, spool
spool.MOST_OF_A_KIND = 50
for number in range(200):
    spool.spool_alert(pathlib.Path(sys.argv[2]), alert.Alert("job-held", str(number), "Held."))
"""


def test_many_writers_with_only_the_standard_library_keep_the_bound_and_the_count(tmp_path):
    command = [sys.executable, "-ISc", WRITER, os.path.dirname(spool.__file__), tmp_path]
    writers = [subprocess.Popen(command) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    haul = read_spool(tmp_path, ())
    assert 50 <= len(haul.entries) < 54
    assert len(haul.entries) + haul.dropped["job-held"] == 800


def test_the_largest_alert_that_a_writer_makes_is_read(tmp_path):
    text = "\U0001f600" * 5000
    spool.spool_alert(tmp_path, Alert("brake", text, text, (text,) * 100, text, text))
    (entry,) = read_spool(tmp_path, ()).entries
    assert entry.alert.evidence[-1] == "and 89 more"


def test_what_is_not_an_alert_is_skipped_and_no_link_is_followed(tmp_path):
    spool.spool_alert(folder := tmp_path / "spool", disabled())
    good = json.loads(next(folder.iterdir()).read_bytes())
    (outside := tmp_path / "outside").write_text(json.dumps(good))
    paths = (folder / f"brake.{number}-{'0' * 32}.json" for number in range(99))
    next(paths).symlink_to(outside)
    next(paths).mkdir()
    os.mkfifo(next(paths))
    changes = ({"time_s": 1e300}, {"format": 2}, {"alert": {"kind": "x"}}, {"more": "x" * spool.MOST_BYTES})
    for content in (b"", b"\xff", b'{"x":' + b"[" * 99_000, *(json.dumps(good | part).encode() for part in changes)):
        next(paths).write_bytes(content)
    (folder / "README").touch()
    haul = read_spool(folder, ())
    assert [entry.alert for entry in haul.entries] == [disabled()]
    remove_read(folder, haul.names)
    assert (len(list(folder.iterdir())), outside.exists()) == (2, True)
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(OSError):
        read_spool(tmp_path / "link", ())
