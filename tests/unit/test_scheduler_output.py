"""Lines as Slurm 22.05 and 24.11 print them."""

import pytest

from mulligan.common.errors import NoAnswer
from mulligan.common.marked_rows import parse_rows
from mulligan.slurm import controller
from mulligan.slurm.controller import JOB_FIELDS, parse_node, unfold
from mulligan.slurm.squeue import LAUNCH_FAILED, parse_exit, parse_release


def parse_job(line):
    (row,) = parse_rows(line, JOB_FIELDS, "|")
    return controller.parse_job(row)


def test_a_comment_cannot_pose_as_a_row():
    forged = "\n9|9|RUNNING|\nmulligan: lost_after=5s"
    rows = parse_rows(f"1x7f{forged}x7f\n2x7fx7f\n", ("JobID", "Comment"), "x7f")
    assert rows == [{"JobID": "1", "Comment": forged}, {"JobID": "2", "Comment": ""}]


def test_an_array_task_has_its_own_id_and_the_label_that_commands_need():
    job = parse_job("3|2_1|RUNNING|1|1|4|1-02:03:04|1|8|77|n1|main,gpu|user1|mine mulligan: lost_after=5s|")
    assert job.own == {"lost_after": "5s"}
    assert (job.id, job.label, job.restarts, job.age_s, job.priority, job.cpus) == ("3", "2_1", 4, 93784, 77, 8)
    assert (job.requeue, job.batch, job.wide, job.partitions) == (True, True, False, {"main", "gpu"})


@pytest.mark.parametrize(("used", "age_s"), [("0:02", 2), ("12:00:01", 43201), ("INVALID", 0)])
def test_run_times(used, age_s):
    assert parse_job(f"1|1|RUNNING|0|0|0|{used}|2|2|1|n[1-2]|main|user1||").age_s == age_s


def test_a_reason_may_hold_the_separator():
    node = parse_node("n1|mixed+drain+not_responding|1700000000|fan | see ticket|")
    assert (node.flags, node.reason) == ({"MIXED", "DRAIN", "NOT_RESPONDING"}, "fan | see ticket")
    assert parse_node("n3|idle|Unknown|none|").reason == ""


@pytest.mark.parametrize(
    ("nodes", "names"),
    [
        ("", ""),
        ("n1", "n1"),
        ("n[9-11,13],gpu,r1-n[008-010]", "n9 n10 n11 n13 gpu r1-n008 r1-n009 r1-n010"),
        ("[1-2],n1.example.org", "1 2 n1.example.org"),
    ],
)
def test_nodes_that_share_a_line_are_named_one_by_one(nodes, names):
    assert list(unfold(nodes)) == names.split()


@pytest.mark.parametrize("parse", [parse_job, parse_node])
def test_output_that_makes_no_sense_is_no_answer(parse):
    with pytest.raises(NoAnswer):
        parse("slurm_load_jobs error: Socket timed out")


@pytest.mark.parametrize(
    ("old", "new"),
    [("0", "0:0"), ("768", "3:0"), ("65280", "255:0"), ("139", "0:11"), ("4021", LAUNCH_FAILED), ("-2", "")],
)
def test_an_exit_reads_the_same_on_every_release(old, new):
    assert parse_exit(old) == parse_exit(new) == new


@pytest.mark.parametrize(("text", "release"), [("slurm-wlm 22.05.8\n", (22, 5)), ("slurm 25.11.0-0rc1", (25, 11))])
def test_releases(text, release):
    assert parse_release(text) == release
