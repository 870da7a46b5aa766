"""The count, the cap, and disabling and enabling by hand."""

import pytest

from .test_blame import PLAIN, fail


def test_a_success_clears_the_streak_and_neither_it_nor_a_lone_error_asks_the_repository(farm):
    farm.install("r1", hosts=PLAIN).submit(5)
    farm.world["calls"].clear()
    for _ in range(3):
        fail(farm, "r1", 2)
        farm.bad.clear()
        assert farm.render("r1")
    assert (farm.disabled(), farm.world["calls"]) == ([], [])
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
def test_enabling_restores_the_studios_comment_clears_the_streak_and_frees_the_slot(farm, way):
    farm.install("r1", hosts=PLAIN).submit(1)
    farm.settings("r1")["SlaveComment"] = comment = " rack 4 | was: René's\n"
    fail(farm, "r1", 3)
    assert "r1  mulligan: disabled: 3 error(s)" in farm.mulligan("status").output
    if way == "command":
        assert "r1 will be enabled at Deadline's next house cleaning" in farm.mulligan("host", "enable", " R1 ").output
        assert "r1  to be enabled" in farm.mulligan("status").output
    else:
        farm.settings("r1")["SlaveEnabled"] = True
    if way == "OnSlaveStarted":
        farm.event("r1", way, "r1")
    elif way != "its next task":
        farm.clean_house(600)
    assert (farm.settings("r1")["SlaveComment"] == comment) == (way != "its next task")
    assert ("r1" in farm.mulligan("status").output) == (way == "its next task")
    fail(farm, "r1", 2)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"]) == ([], comment)
    fail(farm, "r1", 1)
    assert farm.disabled() == ["r1"]


def test_an_order_is_obeyed_once_and_enabling_clears_a_streak_that_had_begun(farm):
    farm.install("r1", hosts=PLAIN).submit(1)
    fail(farm, "r1", 2)
    farm.mulligan("host", "disable", "r1", "--reason", "new fan | was: loud")
    farm.event("r1", "OnSlaveStarted", "r1")
    assert farm.disabled() == ["r1"] and farm.settings("r1")["SlaveComment"].endswith(": new fan / was: loud")
    assert ": new fan" in farm.mulligan("status").output
    farm.settings("r1")["SlaveEnabled"] = True
    farm.clean_house()
    fail(farm, "r1", 2)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"]) == ([], "")
    fail(farm, "r1", 1)
    assert farm.disabled() == ["r1"]


@pytest.mark.parametrize("by", ["the studio", "an order"])
def test_a_worker_that_someone_disabled_during_its_task_keeps_their_comment(farm, by):
    farm.install("r1", "r2").submit(1)
    fail(farm, "r1", 2)
    farm.start("r1")
    if by == "an order":
        farm.mulligan("host", "disable", "r1", "--reason", "on loan")
    else:
        farm.settings("r1").update(SlaveEnabled=False, SlaveComment="on loan")
        farm.mulligan("host", "enable", "r1")
    farm.clean_house()
    farm.finish("r1")
    farm.clean_house(7200)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"][-7:], farm.alerts()) == (["r1"], "on loan", [])


def test_tasks_that_a_bad_worker_drove_to_their_limit_are_queued_again(farm):
    job = farm.install("r1", hosts=PLAIN).submit(4, extra={"error_policy": "reclaim"})
    fail(farm, "r1", 3)
    assert (farm.disabled(), farm.statuses(job)) == (["r1"], ["Queued"] * 4)


def test_enabling_with_a_new_comment_clears_the_streak_too(farm):
    farm.install("r1", hosts=PLAIN).submit(1)
    fail(farm, "r1", 3)
    farm.settings("r1").update(SlaveEnabled=True, SlaveComment="new disk")
    fail(farm, "r1", 2)
    assert (farm.disabled(), farm.settings("r1")["SlaveComment"]) == ([], "new disk")
