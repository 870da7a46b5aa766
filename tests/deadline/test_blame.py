from contextlib import closing
from random import Random

import pytest

from mulligan.cli.deadline import set_worker
from mulligan.common.alerts.office import Office
from mulligan.common.alerts.sender import open_channels, open_wording
from mulligan.common.authority import issue_missing_keys
from mulligan.common.config_file import load_setup
from mulligan.common.errors import MulliganError
from tests.alerts.servers import MailServer

PLAIN = {"rule": "plain"}


def fail(farm, worker, times, job=None):
    farm.bad.add(worker)
    for _ in range(times):
        assert not farm.render(worker, job)


def fail_while_another_succeeds(farm, bad, good, times=3):
    for _ in range(times):
        job = farm.submit(1)
        fail(farm, bad, 1, job)
        assert farm.render(good, job)


@pytest.mark.parametrize("windows", [False, True])
def test_a_bad_worker_is_out_after_three_errors_with_one_email(farm, tmp_path, windows):
    farm.windows = windows
    (tmp_path / "mulligan.yaml").write_text("scheduler: slurm\ncontroller: localhost\n")
    issue_missing_keys(load_setup(tmp_path))
    with closing(MailServer(tmp_path / "keys", "none")) as server:
        farm.install(
            "Render-01", "r2", alerts={"email": {"to": "ops@example.org", "server": f"127.0.0.1:{server.port}"}}
        )
        fail_while_another_succeeds(farm, "Render-01", "r2")
        assert (farm.disabled(), farm.errors("Render-01")) == (["Render-01"], 3)
        reason = "mulligan: disabled: 3 failures in a row (jobs job1:0, job2:0, job3:0), and 2 of those jobs did well"
        assert farm.settings("Render-01")["SlaveComment"].startswith(reason)
        assert farm.world["history"] == [["Render-01", farm.settings("Render-01")["SlaveComment"]]]

        channels = open_channels(farm.setup, open_wording(farm.setup))
        office = Office(farm.setup.config.alerts, channels, tmp_path / "notes", lambda: farm.world["now_s"])
        for _ in range(20):
            office.collect(farm.shared / "alerts")
            farm.wait(5)
            office.deliver("email")
        [mail] = server.mails()
    assert "Render-01 is disabled" in mail["Subject"]
    assert "mulligan host enable Render-01" in mail.get_content()
    assert "exited with code 1" in mail.get_content()


def test_a_worker_that_fails_before_any_task_completes_makes_way_and_is_out_once_one_does(farm):
    farm.install("bad", "r1", "r2")
    job = farm.submit(4)
    farm.start("r1")
    fail(farm, "bad", 3)
    assert (farm.disabled(), farm.start("bad")) == ([], False)
    assert farm.render("r2", job, frame=1)
    farm.event("bad", "OnSlaveIdle", "bad")
    assert (farm.disabled(), farm.errors("bad")) == (["bad"], 3)


def test_the_only_idle_worker_being_bad_fails_no_job_while_the_others_are_busy(farm):
    farm.install("bad", "r1").submit(1)
    farm.start("r1")
    farm.bad.add("bad")
    jobs = [farm.submit(2) for _ in range(3)]
    while farm.start("bad"):
        farm.finish("bad")
    assert (farm.disabled(), farm.errors("bad")) == ([], 5)
    farm.finish("r1")
    assert farm.render("r1")
    fail(farm, "bad", 1, farm.submit(1))
    assert farm.disabled() == ["bad"]
    farm.run(Random(0))
    assert {status for job in jobs for status in farm.statuses(job)} == {"Completed"}


@pytest.mark.parametrize("seed", range(3))
def test_on_a_busy_farm_only_the_bad_worker_goes_and_every_good_frame_completes(farm, seed):
    farm.install("bad", "r1", "r2", "r3", hosts={"max_disabled": 4}).bad.add("bad")
    jobs = [farm.submit(6, owner=owner) for owner in ("ann", "bob")]
    farm.run(Random(seed))
    assert (farm.disabled(), len(farm.alerts())) == (["bad"], 1)
    assert {status for job in jobs for status in farm.statuses(job)} == {"Completed"}
    assert farm.errors("bad") <= 10


@pytest.mark.parametrize("bad_frames", [range(9), [4], [2, 3, 4], [0, 5, 8]])
@pytest.mark.parametrize("extra", [{}, {"error_policy": "reclaim"}])
def test_a_broken_job_or_a_few_bad_frames_disable_nobody(farm, bad_frames, extra):
    farm.install("r1", "r2", "r3", hosts={"max_disabled": 3})
    farm.submit(9, bad_frames, extra=extra)
    farm.submit(3, owner="bob", bad_frames=[1], extra={"max_attempts": "4"})
    farm.run(Random(1))
    assert sum(map(farm.errors, farm.hosts)) >= 5
    assert (farm.disabled(), farm.alerts()) == ([], [])


def test_a_job_that_failed_everywhere_and_was_then_repaired_disables_nobody(farm):
    farm.install("r1", "r2")
    job = farm.submit(6, bad_frames=range(6))
    for worker, frame in [("r1", 0), ("r2", 1)] * 4:
        farm.render(worker, job, frame)
    farm.bad_frames[job].clear()
    while farm.start("r1"):
        farm.finish("r1")
        farm.wait(60)
        farm.event("r2", "OnSlaveIdle", "r2")
    assert farm.disabled() == []


def test_a_success_clears_the_streak_and_neither_it_nor_a_lone_error_asks_the_repository(farm):
    farm.install("r1", hosts=PLAIN).submit(5)
    farm.world["calls"].clear()
    for _ in range(3):
        fail(farm, "r1", 2)
        farm.bad.clear()
        assert farm.render("r1")
    assert (farm.disabled(), farm.world["calls"]) == ([], [])
    [success] = farm.disk("r1").glob("*/successes-1/*")
    assert [folder.stat().st_mode & 0o7777 for folder in success.parents[:2]] == [0o1777, 0o711]  # for any job's user
    fail(farm, "r1", 3)
    assert farm.disabled() == ["r1"]


def test_workers_on_one_host_are_counted_apart_and_do_not_excuse_each_other(farm):
    farm.install("gpu-a@gpu", "gpu-b@gpu", "gpu-c@gpu", "r1", hosts={"max_disabled": 2}).bad |= {"gpu-a", "gpu-b"}
    for _ in range(3):
        job = farm.submit(2)
        assert [farm.render(name, job) for name in ("gpu-a", "gpu-b", "r1", "gpu-c")] == [False, False, True, True]
    assert farm.disabled() == ["gpu-a", "gpu-b"]


def test_the_count_outlives_the_sandbox(farm):
    farm.install("r1", hosts=PLAIN).submit(1)
    fail(farm, "r1", 2)
    farm.close()
    fail(farm, "r1", 1)
    assert farm.disabled() == ["r1"]


def test_a_stall_reported_on_another_host_counts_against_neither(farm):
    farm.install("r1", "r2", hosts=PLAIN).submit(1)
    farm.event("r2", "OnSlaveStarted", "r2")
    farm.bad.add("r1")
    for _ in range(4):
        farm.start("r1")
        farm.finish("r1", reported_by="r2")
    assert farm.disabled() == []


def test_errors_around_a_job_that_reports_no_successes_do_not_look_consecutive(farm):
    farm.install("r1", hosts=PLAIN)
    unwatched, broken = farm.submit(5), farm.submit(1, bad_frames=[0])
    farm.job(unwatched)["JobPostTaskScript"] = ""
    for _ in range(3):
        assert [farm.render("r1", job) for job in (broken, broken, unwatched)] == [False, False, True]
    fail(farm, "r1", 4, unwatched)
    assert farm.disabled() == []


def test_past_max_disabled_a_worker_stays_in_and_the_admins_hear_once(farm):
    farm.install("r1", "r2", hosts=PLAIN).submit(1)
    fail(farm, "r1", 3)
    for _ in range(6):
        fail(farm, "r2", 1)
        farm.wait(60)
    assert farm.disabled() == ["r1"]
    assert [(alert.kind, alert.about) for alert in farm.alerts()] == [
        ("host-disabled", "r1"),
        ("too-many-disabled", "r2"),
    ]


def test_observe_mode_alerts_and_changes_no_worker_or_policy(farm):
    job = farm.install("r1", hosts=PLAIN, mode="observe").submit(1, extra={"error_policy": "retain"})
    fail(farm, "r1", 5)
    assert (farm.disabled(), farm.statuses(job), farm.world["history"]) == ([], ["Queued"], [])
    assert ["would be disabled" in alert.text for alert in farm.alerts()] == [True]


@pytest.mark.parametrize("way", ["command", "OnSlaveStarted", "OnHouseCleaning", "its next task"])
def test_enabling_restores_the_studios_comment_and_clears_the_streak(farm, way):
    farm.install("r1", hosts=PLAIN).submit(1)
    farm.settings("r1")["SlaveComment"] = comment = " rack 4 | was: René's\n"
    fail(farm, "r1", 3)
    if way == "command":
        assert farm.as_admin(lambda: set_worker(farm.setup, " R1 ", "")).startswith("r1 is enabled")
    else:
        farm.settings("r1")["SlaveEnabled"] = True
    if way.startswith("On"):
        farm.event(*(("r1", way, "r1") if way == "OnSlaveStarted" else ("pulse", way)))
    assert (farm.settings("r1")["SlaveComment"] == comment) == (way != "its next task")
    fail(farm, "r1", 2)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"]) == ([], comment)
    fail(farm, "r1", 1)
    assert farm.disabled() == ["r1"]


def test_disabling_and_enabling_by_command_clears_a_streak_that_had_begun(farm):
    farm.install("r1", hosts=PLAIN).submit(1)
    fail(farm, "r1", 2)
    farm.as_admin(lambda: set_worker(farm.setup, "r1", "mulligan: disabled by root: new fan | was: loud"))
    assert farm.settings("r1")["SlaveComment"] == "mulligan: disabled by root: new fan / was: loud"
    assert farm.disabled() == ["r1"]
    farm.as_admin(lambda: set_worker(farm.setup, "r1", ""))
    fail(farm, "r1", 2)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"]) == ([], "")
    fail(farm, "r1", 1)
    assert farm.disabled() == ["r1"]


def test_a_worker_that_the_studio_disabled_stays_the_studios(farm):
    farm.install("r1", hosts=PLAIN).submit(1)
    fail(farm, "r1", 2)
    farm.start("r1")
    farm.settings("r1").update(SlaveEnabled=False, SlaveComment="on loan")
    farm.finish("r1")
    for name, reason, problem in (("r1", "", "someone else"), ("r1", "why", "someone else"), ("r9", "", "no Worker")):
        with pytest.raises(MulliganError, match=problem):
            farm.as_admin(lambda: set_worker(farm.setup, name, reason))  # noqa: B023
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"], farm.alerts()) == (["r1"], "on loan", [])


def test_tasks_that_a_bad_worker_drove_to_their_limit_are_queued_again(farm):
    job = farm.install("r1", hosts=PLAIN).submit(4, extra={"error_policy": "reclaim"})
    fail(farm, "r1", 3)
    assert (farm.disabled(), farm.statuses(job)) == (["r1"], ["Queued"] * 4)
