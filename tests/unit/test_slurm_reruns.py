"""A Slurm job's later runs, on a node with a fault."""

import os

import pytest

from mulligan.common.config import Config
from mulligan.common.job_rules import snapshot_of
from mulligan.slurm import link as slurm_link
from mulligan.slurm.seat import SlurmSeat


@pytest.fixture
def seat(tmp_path, monkeypatch):
    """Of the fourth run, submitted with --chdir. Its squeue gives no answer."""
    (tmp_path / "squeue").write_text("#!/bin/sh\necho Protocol authentication error >&2; exit 1\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", os.environ["PATH"])  # the link sets it
    monkeypatch.chdir(tmp_path)
    environment = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "3", "SLURMD_NODENAME": "n1", "SLURM_SUBMIT_DIR": "/"}
    environment["MULLIGAN_SUBMITTED"] = "100-abcdef;;error_policy=requeue"
    seat = SlurmSeat(snapshot_of(Config(scheduler="slurm", controller="head"), str(tmp_path)), environment)
    seat.holder = str(tmp_path / "holder")
    seat.make_scratch()
    return seat


@pytest.mark.parametrize("rerun", [True, False], ids=["asked at its start", "vouched for by the Prolog"])
def test_restarts_bound_the_attempts_that_cannot_be_written_down(seat, rerun):
    seat.rerun = rerun
    link = seat.link()
    attempt = link.look(signalled=False, patient=True).attempt if rerun else seat.attempt
    assert link.note_attempt(attempt + 1) == 4


def test_retained_files_are_found_in_the_working_directory(seat, tmp_path):
    (saved := tmp_path / "mulligan-7-abcdef/1/scratch").mkdir(parents=True)
    (saved / "count").write_text("100")
    (link := seat.link()).look(signalled=False, patient=True)
    link.pick_up()
    assert (tmp_path / "holder/scratch/count").read_text() == "100"


def test_only_a_retained_job_does_not_run_where_its_working_directory_is_missing(seat, tmp_path, monkeypatch):
    row = {"JobID": "7", "State": "RUNNING", "Requeue": "1", "RestartCnt": "3", "WorkDir": f"{tmp_path}/unmounted"}
    row |= {"PreemptTime": "N/A", "TimeLeft": "UNLIMITED"}
    monkeypatch.setattr(slurm_link, "list_jobs", lambda *_: [row])

    def pick_up(policy):
        row["Comment"] = f"mulligan: error_policy={policy} attempt=2"
        (link := seat.link()).look(signalled=False, patient=True)
        link.pick_up()

    pick_up("requeue")
    with pytest.raises(OSError, match="unmounted is missing"):
        pick_up("retain")
