"""Error policies, the studio's post-task script, and what a fault of ours does to a task."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def try_until_stopped(farm, job):
    attempts = 0
    while attempts < 6 and farm.start("r1", job):
        attempts += not farm.finish("r1")
    return attempts, *farm.statuses(job)


def test_each_policy_maps_to_deadlines_own_limit_or_suspension(farm):
    farm.install("r1", jobs={"attempts_cap": 5})
    for extra, outcome, note in [
        ({}, (6, "Queued"), ""),
        ({"error_policy": "reclaim"}, (1, "Failed"), ""),
        ({"error_policy": "requeue"}, (3, "Failed"), ""),
        ({"max_attempts": "2"}, (2, "Failed"), ""),
        ({" Error-Policy ": ' "retainVolumes"\r'}, (1, "Suspended"), ""),
        ({"max_attempts": "2", "after_last_attempt": "retain"}, (2, "Suspended"), ""),
        ({"error_policy": "restart", "max_attempts": "4"}, (4, "Failed"), "cannot restart a task in place"),
        ({"max_attempts": "50"}, (5, "Failed"), "5 at most"),
        ({"error_policy": "retian"}, (6, "Queued"), "must be reclaim, retain"),
        ({"no_retry_on": "1"}, (6, "Queued"), "cannot express no_retry_on"),
    ]:
        job = farm.submit(1, bad_frames=[0], extra=extra)
        assert try_until_stopped(farm, job) == outcome, extra
        written = farm.job(job)["extra"].get("mulligan_note", "")
        assert note in written and bool(note) == bool(written)


def test_attempts_before_a_suspension_are_counted_by_task_across_workers_and_never_without_end(farm, tmp_path):
    farm.install("r1", "r2", hosts={"rule": "off"})
    job = farm.submit(3, range(3), extra={"max_attempts": "2", "after_last_attempt": "retain"})
    for worker, frame in [("r1", 0), ("r1", 1), ("r2", 0)]:
        farm.render(worker, job, frame)
    assert farm.statuses(job) == ["Suspended", "Queued", "Queued"]
    farm.shared.rename(tmp_path / "unmounted")
    farm.render("r1", job, 2)
    assert farm.statuses(job)[2] == "Suspended" and "cannot be counted" in farm.log[-1]


def test_the_sites_default_yields_to_a_jobs_own_limit(farm):
    farm.install("r1", jobs={"max_attempts": 2})
    own = {"JobOverrideTaskFailureDetection": True, "JobFailureDetectionTaskErrors": 4}
    jobs = [farm.submit(1, [0], **more) for more in ({}, own)]
    assert [try_until_stopped(farm, job) for job in jobs] == [(2, "Failed"), (4, "Failed")]


def test_a_policy_edited_in_the_monitor_applies_from_the_next_error(farm):
    job = farm.install("r1").submit(1, [0], extra={"max_attempts": "2"})
    farm.job(job)["extra"]["max_attempts"] = "4"
    assert try_until_stopped(farm, job) == (4, "Failed")


@pytest.fixture
def studios(tmp_path):
    """Saved on Windows, with a helper beside it."""
    (tmp_path / "helper.py").write_text(f"LOG = {str(tmp_path / 'studio.log')!r}")
    source = (
        "import helper\ndef __main__(plugin, label):\n    with open(helper.LOG, 'a') as log: print(label, file=log)\n"
    )
    (tmp_path / "studio.py").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    return tmp_path / "studio.py"


def test_the_studios_script_runs_once_a_task_even_after_a_resubmission(farm, studios):
    first = farm.job(farm.install("r1").submit(1, JobPostTaskScript=str(studios)))
    assert first["JobPostTaskScript"] == str(farm.shared / "mulligan_post_task.py")
    farm.submit(1, extra=first["extra"], JobPostTaskScript=first["JobPostTaskScript"])
    farm.submit(1, extra=first["extra"])  # its owner emptied the slot
    assert [farm.render("r1") for _ in range(3)] == [True] * 3
    assert studios.with_suffix(".log").read_text() == "post task\n" * 2


def test_the_studios_script_can_still_fail_a_task(farm, studios):
    studios.write_text("def __main__(*args):\n    raise ValueError('black frame')")
    job = farm.install("r1", hosts={"rule": "plain"}).submit(1, JobPostTaskScript=str(studios))
    assert [farm.render("r1") for _ in range(3)] == [False] * 3
    assert "black frame" in farm.reports[job][0]["ReportMessage"]
    assert farm.disabled() == ["r1"]


def test_tasks_of_jobs_queued_before_an_uninstall_still_succeed(farm, studios):
    job = farm.install("r1").submit(3, JobPostTaskScript=str(studios))
    assert farm.render("r1")
    uninstall = [sys.executable, "-m", "mulligan", "--config-dir", farm.etc, "uninstall"]
    subprocess.run(uninstall, check=True, capture_output=True, timeout=120)
    assert list((farm.repository / "custom/events").iterdir()) == []
    assert farm.render("r1")
    farm.close()
    assert farm.render("r1")
    assert (farm.statuses(job), studios.with_suffix(".log").read_text()) == (["Completed"] * 3, "post task\n" * 3)
    assert farm.job(farm.submit(1))["JobPostTaskScript"] == ""


@pytest.mark.parametrize("fault", ["no code", "bad code", "disk", "link", "count", "spool", "out", "database"])
def test_a_fault_of_ours_fails_no_task_and_escapes_no_callback(farm, fault, tmp_path):
    job = farm.install("r1", hosts={"rule": "plain"}).submit(2)
    farm.render("r1")
    farm.close()
    farm.may_skip = True
    [code], home = farm.repository.glob("custom/events/*/*.zip"), farm.disk("r1") / "mulligan-r1"
    folders = {"disk": home, "link": home, "spool": farm.shared / "alerts-1", "out": farm.shared / "out-1"}
    if doomed := folders.get(fault):
        shutil.rmtree(doomed)
    if damaged := {"bad code": code, "disk": home, "count": home / "count.json"}.get(fault):
        damaged.write_text("[(")
    if fault == "no code":
        code.unlink()
    if fault == "link":
        (tmp_path / "elsewhere").mkdir()
        home.symlink_to(tmp_path / "elsewhere")
    if fault == "database":
        farm.world["failing"] = ["SaveJob", "GetSlaveSettings"]
    farm.event("r1", "OnSlaveStarted", "r1")
    farm.event("r1", "OnHouseCleaning")
    farm.event("r1", "OnJobError", farm.job(job), None, None)
    assert farm.render("r1", job) and farm.render("r1", farm.submit(1))
    broken = farm.submit(1, bad_frames=[0])
    assert [farm.render("r1", broken) for _ in range(3)] == [False] * 3
    assert farm.disabled() == (["r1"] if fault in ("count", "spool") else [])
    assert list(tmp_path.glob("elsewhere/*")) == []
    assert fault != "spool" or "no alert is sent" in farm.log[-1]


def test_a_worker_that_cannot_reach_our_script_gives_the_job_its_own_back(farm, studios):
    studios.write_text("def __main__(*args): pass")
    job = farm.install("r1").submit(2, JobPostTaskScript=str(studios))
    farm.job(job)["JobPostTaskScript"] = "Z:\\farm\\mulligan_post_task.py"
    assert [farm.render("r1") for _ in range(3)] == [False, True, True]
    assert farm.job(job)["JobPostTaskScript"] == str(studios)
    assert [alert.kind for alert in farm.alerts()] == ["unwell"]


def test_the_script_is_attached_only_where_the_submitter_can_see_it(farm, tmp_path):
    farm.install("r1")
    os.rename(farm.shared, tmp_path / "mounted")
    assert farm.job(farm.submit(1))["JobPostTaskScript"] == ""
    assert "add a path mapping" in farm.log[-1]
    farm.world["mappings"] = {str(farm.shared): str(tmp_path / "mounted")}
    assert farm.job(farm.submit(1))["JobPostTaskScript"] == str(tmp_path / "mounted/mulligan_post_task.py")


def test_the_script_runs_on_the_python_of_an_old_render_plugin(farm):
    if not (pythons := [*Path.home().glob(".pyenv/versions/2.7*/bin/python")]):
        pytest.skip("no Python 2.7")
    farm.install()
    (successes := farm.disk("r1") / "mulligan-r1/successes-1").mkdir(parents=True)
    call = "import sys; execfile(sys.argv[1]); __main__(type('P', (), {'GetSlaveName': lambda self: 'R1'})())"
    script = farm.shared / "mulligan_post_task.py"
    subprocess.run([pythons[0], "-c", call, script], env={"DISK": farm.disk("r1")}, check=True, timeout=60)
    assert len(list(successes.iterdir())) == 1
