import json
from concurrent.futures import ThreadPoolExecutor

from mulligan.common.alerts import spool
from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.intake import read_spool, remove_read

from .samples import disabled, spent, spool_alert


def test_many_writers_keep_the_bound_and_the_count(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_OF_A_KIND", 50)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: spool_alert(tmp_path, spent(number)), range(800)))
    haul = read_spool(tmp_path, ())
    assert 50 <= len(haul.entries) < 54
    assert len(haul.entries) + haul.dropped["out-of-attempts"] == 800


def test_the_largest_alert_that_a_writer_makes_is_read(tmp_path):
    text = "\U0001f600" * 5000
    spool_alert(tmp_path, Alert("brake", text, text, (text,) * 100, text, text))
    (entry,) = read_spool(tmp_path, ()).entries
    assert entry.alert.evidence[-1] == "and 89 more"


def test_a_file_that_a_crash_damaged_or_a_later_version_wrote_is_skipped(tmp_path):
    spool_alert(tmp_path, disabled())
    good = next(tmp_path.iterdir()).read_bytes()
    for number, content in enumerate(
        (b"", b"\0" * 99, good[:50], json.dumps(json.loads(good) | {"format": 2}).encode())
    ):
        (tmp_path / f"brake.{number}-{'0' * 32}.json").write_bytes(content)
    (tmp_path / "README").touch()
    haul = read_spool(tmp_path, ())
    assert [entry.alert for entry in haul.entries] == [disabled()]
    remove_read(tmp_path, haul.names)
    assert [path.name for path in tmp_path.iterdir()] == ["README"]
