import os
from contextlib import closing
from random import Random

import pytest

from mulligan.common.alerts.office import Office
from mulligan.common.alerts.sender import open_channels, open_wording
from mulligan.common.authority import issue_missing_keys
from mulligan.common.config_file import load_setup
from tests.alerts.samples import spool_alert
from tests.alerts.servers import MailServer

PLAIN = {"rule": "plain"}
SEEDS = range(int(os.environ.get("MULLIGAN_SIMULATION_SEEDS", 3)))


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
            farm.clean_house()
            for alert in farm.relay.take():
                spool_alert(tmp_path / "spool", alert)
            office.collect(tmp_path / "spool")
            farm.wait(5)
            office.deliver("email")
        [mail] = server.mails()
    assert "Render-01 is disabled" in mail["Subject"]
    assert "mulligan host enable Render-01" in mail.get_content()
    assert "task 0 of job job3" in mail.get_content()


@pytest.mark.parametrize("policy", ["", "reclaim", "requeue", "retain"])
@pytest.mark.parametrize("owners", [["ann"], ["ann"] * 3, ["ann", "bob", "cy"]], ids=["one job", "one user", "many"])
def test_a_bad_worker_that_is_first_to_every_job_stops_at_its_third_error_and_loses_no_frame(farm, policy, owners):
    farm.install("bad", "r1").bad.add("bad")
    jobs = [farm.submit(3 // len(owners), owner=owner, extra={"error_policy": policy}) for owner in owners]
    for job in (jobs * 3)[:3]:
        fail(farm, "bad", 1, job)
    assert (farm.suspects(), farm.disabled(), farm.alerts(), farm.start("bad")) == (["bad"], [], [], False)
    farm.run(Random(0))
    assert (farm.disabled(), farm.errors("bad"), len(farm.alerts())) == (["bad"], 3, 1)
    assert {status for job in jobs for status in farm.statuses(job)} == {"Completed"}


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_busy_farm_only_the_bad_worker_goes_and_a_further_job_costs_one_error(farm, seed):
    random, extra = Random(seed), {"error_policy": ["", "reclaim", "requeue"][seed % 3]}
    farm.install("bad", "r1", "r2", hosts={"max_disabled": 3}).bad.add("bad")
    jobs = [farm.submit(3, owner=random.choice(["ann", "bob"]), extra=extra) for _ in range(2)]
    farm.run(random)
    assert (farm.disabled(), len(farm.alerts())) == (["bad"], 1) and farm.errors("bad") <= 4
    assert {status for job in jobs for status in farm.statuses(job)} == {"Completed"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("bad_frames", [range(9), [2, 3, 4]], ids=["broken", "bad frames"])
def test_a_broken_job_or_a_few_bad_frames_disable_nobody(farm, bad_frames, seed):
    """It is the only job on the farm, but for every second seed."""
    farm.install("r1", "r2", "r3", hosts={"max_disabled": 3})
    farm.submit(9, bad_frames, extra={"error_policy": ["", "reclaim", "requeue"][seed % 3]})
    if seed % 2:
        farm.submit(3, owner="bob", bad_frames=[1], extra={"max_attempts": "4"})
    farm.run(Random(seed))
    assert sum(map(farm.errors, farm.hosts)) >= 3
    assert (farm.world["history"], farm.alerts()) == ([], []) and "SaveSlaveSettings" not in farm.world["calls"]


@pytest.mark.parametrize("policy", ["", "reclaim"])
def test_a_healthy_worker_that_is_first_to_a_broken_job_is_kept_from_that_job_alone(farm, policy):
    """So neither house cleaning, the share nor the plugin is needed to bring it back."""
    job = farm.install("r1", "r2", hosts={"max_disabled": 2}).submit(3, range(3), extra={"error_policy": policy})
    assert [farm.render("r1") for _ in range(3)] == [False] * 3 and not farm.start("r1")
    assert [farm.render("r2") for _ in range(3)] == [False] * 3
    farm.event("r1", "OnSlaveIdle", "r1")
    assert (farm.world["bad_lists"], farm.world["history"], farm.alerts()) == ({job: ["r1"]}, [], [])
    farm.submit(1)
    assert farm.render("r1")


def test_a_suspect_that_gets_no_idle_event_goes_at_its_next_error_and_that_task_is_given_back(farm):
    farm.install("bad", "r1").submit(2)
    fail(farm, "bad", 3)
    assert farm.render("r1")
    job = farm.submit(1, extra={"error_policy": "reclaim"})
    fail(farm, "bad", 1)
    assert (farm.disabled(), farm.statuses(job), len(farm.alerts())) == (["bad"], ["Queued"], 1)


def test_a_suspect_that_runs_through_a_long_queue_is_convicted_by_its_first_tasks(farm):
    farm.install("bad", "r1").bad.add("bad")
    jobs = [farm.submit(1) for _ in range(52)]
    while farm.start("bad"):
        farm.finish("bad")
    assert [len(farm.reports[job]) for job in jobs] == [3] + [1] * 51
    assert farm.render("r1")
    farm.event("bad", "OnSlaveIdle", "bad")
    assert farm.disabled() == ["bad"]


def test_a_job_never_has_every_host_on_its_bad_list(farm):
    job = farm.install("r1", "r2", hosts={"max_disabled": 2}).submit(8, bad_frames=range(1, 7))
    assert [farm.render("r1", job, frame) for frame in (1, 2, 3)] == [False] * 3
    assert [farm.render("r2", job, frame) for frame in (0, 4, 5, 6)] == [True, False, False, False]
    assert farm.suspects() == ["r1"]


def test_a_worker_with_no_other_host_to_ask_is_never_a_suspect(farm):
    farm.install("a@gpu", "b@gpu").submit(1, bad_frames=[0])
    assert [farm.render("a") for _ in range(5)] == [False] * 5 and farm.suspects() == []


def test_tasks_that_refuse_a_second_opinion_get_none_and_the_worker_still_stops(farm):
    job = farm.install("r1", "r2").submit(4, extra={"max_attempts": "1"})
    fail(farm, "r1", 3)
    assert (farm.suspects(), farm.statuses(job)) == (["r1"], ["Failed"] * 3 + ["Queued"])


def test_two_bad_hosts_look_like_a_broken_job_only_until_their_tasks_complete(farm):
    farm.install("bad1", "bad2", "r1", hosts={"max_disabled": 2}).bad |= {"bad1", "bad2"}
    job = farm.submit(8)
    assert [farm.render(name, job) for name in ("bad1", "bad2") * 3] == [False] * 6
    assert farm.render("r1")
    for _ in range(3):
        assert [farm.render(name, job) for name in ("bad1", "bad2", "r1")] == [False, False, True]
    fail(farm, "bad2", 1)
    assert farm.disabled() == ["bad1", "bad2"]


def test_a_job_that_failed_everywhere_and_was_then_repaired_disables_nobody(farm):
    job = farm.install("r1", "r2", "r3").submit(6, bad_frames=range(6))
    for worker, frame in [("r1", 0), ("r2", 1)] * 4:
        farm.render(worker, job, frame)
    farm.bad_frames[job].clear()
    while farm.start("r3"):
        farm.finish("r3")
    assert not farm.render("r2", farm.submit(1, bad_frames=[0]))
    assert (farm.disabled(), farm.suspects()) == ([], [])


def test_a_worker_that_goes_bad_in_the_middle_of_a_job_stops_at_its_third_error(farm):
    job = farm.install("r1", "r2").submit(8, bad_frames=[7], extra={"error_policy": "reclaim"})
    assert [farm.render("r1", job, frame) for frame in (7, 0, 1)] == [False, True, True]
    fail(farm, "r1", 3)
    assert farm.suspects() == ["r1"]


def test_frames_that_were_done_and_then_broken_and_queued_again_convict_nobody(farm):
    job = farm.install("r1", "r2", "r3").submit(4, bad_frames=[3])
    assert not farm.render("r3", job, 3) and all(farm.render("r2", job, frame) for frame in range(3))
    farm.bad_frames[job] = set(range(4))
    for frame in range(3):
        assert not farm.render("r1", job, frame)
    farm.event("r1", "OnSlaveIdle", "r1")
    assert farm.disabled() == []
