import os
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from mulligan.cli.checks import Level, check_expiry, check_files, check_services, check_state, check_workers
from mulligan.cli.doctor import nagios_verdict
from mulligan.cli.main import main
from mulligan.cli.survey import WorkerState
from mulligan.cli.upkeep import key_expiries
from mulligan.common.authority import issue_missing_keys
from mulligan.common.config import Config, Failover, Setup
from mulligan.common.errors import NoAnswer
from mulligan.common.history.store import History
from tests.monitoring.surveys import members_down, survey_of

CONFIG = Config("slurm", "head", failover=Failover(lease_hosts=("head", "login1", "login2")))
SILENT = [WorkerState(f"n{number}", "silent", "its guard holds no lease") for number in (1, 2, 3)]
DAY_S = 86400


@pytest.mark.parametrize(
    ("survey", "level", "armed"),
    [
        (survey_of(), Level.OK, True),
        (survey_of(failover=False, member_troubles={}), Level.OK, False),
        (survey_of(odd=SILENT[:1], reasons={"n1": "new fan"}), Level.OK, False),
        (survey_of(reasons={"n1": "mulligan: disabled: 3 failures"}), Level.WARNING, True),
        (survey_of(odd=SILENT[:1]), Level.WARNING, False),
        (survey_of(member_troubles=members_down(1)), Level.WARNING, False),
        (survey_of(odd=SILENT, paused="root"), Level.WARNING, False),
        (survey_of(watcher_trouble="on backup: refused", watchers=2), Level.WARNING, False),
        (survey_of(odd=SILENT), Level.CRITICAL, False),
        (survey_of(1, SILENT[:1], {"n1": "Not responding"}), Level.CRITICAL, False),
        (survey_of(member_troubles=members_down(3)), Level.CRITICAL, False),
        (survey_of(scheduler_trouble="no answer"), Level.UNKNOWN, False),
        (survey_of(scheduler_trouble="no answer", watcher_trouble="refused", watchers_well=0), Level.CRITICAL, False),
    ],
)
def test_nagios_hears_how_grave_it_is_and_doctor_whether_all_is_armed(survey, level, armed):
    checks = check_services(Setup(CONFIG), survey) + check_workers(survey)
    assert (nagios_verdict(checks, survey)[0], not any(check.fails for check in checks)) == (level, armed)


@pytest.mark.parametrize(
    ("room", "cause"),
    [({"f_bfree": 256}, "only 1 MiB free"), ({"f_ffree": 0}, "no free inode"), ({"f_flag": os.ST_RDONLY}, "read-only")],
)
def test_a_controller_that_could_not_write_a_verdict_is_not_called_armed(tmp_path, monkeypatch, room, cause):
    well = {"f_flag": 0, "f_files": 9, "f_ffree": 9, "f_blocks": 10**6, "f_bfree": 10**6, "f_frsize": 4096}
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(**well | room))
    assert [(check.fails, cause in check.text) for check in check_state(tmp_path)] == [(True, True)]


def test_a_damaged_history_is_a_warning(tmp_path):
    History(tmp_path / "history.db").next_errand_s()
    (damaged := tmp_path / "damaged").mkdir()
    (damaged / "history.db").write_bytes(b"x" * 5000)
    assert check_state(tmp_path) == []
    assert [(check.fails, "not a database" in check.text) for check in check_state(damaged)] == [(False, True)]


def test_the_nagios_line_is_one_short_line_that_ends_with_its_figures():
    survey = survey_of(900, [WorkerState(f"n{n}", "lost", f"a|b=1\nc {n}") for n in range(1, 501)])
    line = nagios_verdict(check_workers(survey), survey)[1]
    assert (line.count("|"), line.count("\n"), len(line) < 1024) == (1, 0, True)
    assert line.endswith("armed=400;;;0 lost=500;;;0 etcd_members=3;;;0;3")


def test_a_check_that_cannot_run_is_unknown_to_nagios(tmp_path):
    result = CliRunner().invoke(main, ["--config-dir", str(tmp_path), "doctor", "--nagios"])
    assert (result.exit_code, result.output.count("\n")) == (3, 1)
    assert result.output.startswith("MULLIGAN UNKNOWN - ")


@pytest.mark.parametrize(
    ("on_disk", "level"),
    [("a=1\nours=1\nb=2\n", Level.OK), ("a=1\nb=2\n", Level.WARNING), (None, Level.WARNING)],
)
def test_a_reverted_file_is_a_warning_and_a_line_added_after_ours_is_not(tmp_path, on_disk, level):
    file = tmp_path / "slurm.conf"
    if on_disk:
        file.write_text(on_disk)
    [check] = check_files(SimpleNamespace(files=lambda roles: {file: b"a=1\nb=2\nours=1\n"}), None)
    assert (check.level, check.fails, str(file) in check.text) == (level, False, bool(level))


def test_files_that_cannot_be_worked_out_are_not_called_well():
    def files(roles):
        raise NoAnswer("scontrol did not answer")

    [check] = check_files(SimpleNamespace(files=files), None)
    assert (check.level, "scontrol did not answer" in check.text) == (Level.WARNING, True)


@pytest.mark.parametrize(("days_left", "level"), [(61, Level.OK), (59, Level.WARNING), (-1, Level.CRITICAL)])
def test_doctor_warns_before_a_key_expires(tmp_path, days_left, level):
    issue_missing_keys(setup := Setup(CONFIG, tmp_path))
    expiries = key_expiries(setup)
    assert len(expiries) == 5
    assert min(expiries.values()) > time.time() + 365 * DAY_S
    [check] = check_expiry(setup, min(expiries.values()) - days_left * DAY_S)
    assert (check.level, check.fails, "mulligan keys renew" in check.fix) == (level, days_left < 0, bool(level))
