import json
import random
import re

import click
import pytest

from mulligan.cli import status
from mulligan.cli.host_list import fold_hosts
from mulligan.cli.status_table import status_lines
from mulligan.cli.survey import WorkerState
from mulligan.common.config import Config, Setup
from mulligan.common.errors import NoAnswer
from tests.monitoring.surveys import members_down, survey_of


def shown(survey, unfolded=False):
    return [" ".join(click.unstyle(line).split()) for line in status_lines("slurm", survey, unfolded)]


def test_a_healthy_cluster_of_any_size_is_one_row():
    assert shown(survey_of(5000)) == [
        "slurm: 5000 of 5000 workers armed; mode: enforce",
        "scheduler: answers; watcher: running; etcd: 3 of 3 members answer",
        "",
        "WORKERS COUNT FAILOVER SERVICE WAIT DETAIL",
        "n[1-5000] 5000 armed in 3 s",
    ]


def test_trouble_comes_first_with_its_reason():
    odd = [WorkerState("n9", "lost", "moved job 7"), WorkerState("n2", "silent", "its guard holds no lease")]
    reasons = {
        "n9": "mulligan: no lease",
        "n8": "mulligan: disabled: 3 failures in a row",
        "n7": "mulligan: suspect: 2 failures in a row",
        "n6": "mulligan: disabled by root: new fan",
        "n1": "NHC: check_fs_mount",
    }
    lines = shown(survey_of(9, [*odd, WorkerState("n3", "armed", "", 180)], reasons))
    assert "7 of 9 workers armed, 1 lost, 1 silent, 1 disabled, 1 suspect, 1 disabled by hand" in lines[0]
    assert lines[4:] == [
        "n9 1 lost lost - moved job 7",
        "n8 1 armed disabled 3 s 3 failures in a row",
        "n7 1 armed suspect 3 s 2 failures in a row",
        "n2 1 silent in - its guard holds no lease",
        "n6 1 armed manual 3 s disabled by root: new fan",
        "n1 1 armed site 3 s NHC: check_fs_mount",
        "n[3-5] 3 armed in 3 s to 3 min",
    ]


def test_hundreds_of_lost_workers_fit_on_a_screen_and_all_shows_each():
    survey = survey_of(5000, [WorkerState(f"n{number}", "lost", f"moved job {number}") for number in range(1, 5000, 7)])
    lines = shown(survey)
    assert len(lines) < 12
    assert max(map(len, lines)) < 100
    assert sum(int(line.split()[1]) for line in lines[4:]) == 5000
    assert len(shown(survey, unfolded=True)[4:]) == 5000


def test_a_pause_and_each_unwell_part_stand_at_the_top():
    lines = shown(survey_of(paused="root, for the new switch", member_troubles=members_down(1)))
    assert lines[0].startswith("slurm: PAUSED")
    assert "root, for the new switch" in lines[1]
    assert lines[2] == "etcd: 2 of 3 members answer; https://head:7379 refused the connection"


def test_a_silent_scheduler_does_not_make_its_workers_look_in_service():
    assert shown(survey_of(scheduler_trouble="sinfo failed"))[-1] == "n[1-3] 3 armed unknown 3 s"


def test_without_lease_hosts_no_worker_is_shown_as_trouble():
    survey = survey_of(1, [WorkerState("n1", "unguarded", "no guard runs there")], failover=False, member_troubles={})
    assert shown(survey)[-1] == "n1 1 - in -"


def test_a_reason_cannot_move_the_terminal():
    lines = status_lines("slurm", survey_of(reasons={"n1": "a\x1b[2J\nn2 armed"}, paused="\x1b[2J"))
    assert not any("\x1b[2J" in line or "\n" in line for line in lines)


def test_watching_outlasts_a_failed_query_and_ends_quietly_on_ctrl_c(monkeypatch, capsys):
    answers = iter([survey_of(), NoAnswer("no answer"), survey_of(paused="root"), KeyboardInterrupt()])

    def take_survey(*_):
        if isinstance(answer := next(answers), BaseException):
            raise answer
        return answer

    monkeypatch.setattr(status, "open_keys", lambda _: (Setup(Config("slurm", "head")), None))
    monkeypatch.setattr(status, "take_survey", take_survey)
    monkeypatch.setattr(status, "_SHORTEST_REST_S", 0)
    status.show_status(None, as_json=True, unfolded=False, watch=True)
    assert [json.loads(line)["paused"] for line in capsys.readouterr().out.splitlines()] == ["", "root"]


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ("n10 n9 n1 n2 n3 gpu1 head", "gpu1,head,n[1-3,9-10]"),
        ("c008 c009 c010 c012", "c[008-010,012]"),
        ("r1n1 r1n2 r2n1", "r1n[1-2],r2n1"),
        ("a1.dc2.org a2.dc2.org", "a[1-2].dc2.org"),
        ("n n1", "n,n1"),
    ],
)
def test_names_fold_as_slurm_writes_them(names, folded):
    assert fold_hosts(names.split(), 80) == folded


@pytest.mark.parametrize("seed", range(20))
def test_folded_names_unfold_to_the_same_names(seed):
    draw = random.Random(seed)
    names = {f"n{draw.randrange(120):0{draw.choice((1, 2, 3))}}" for _ in range(200)}
    ranges = re.findall(r"(\d+)(?:-(\d+))?", fold_hosts(names, 10_000))
    assert {f"n{n:0{len(low)}}" for low, high in ranges for n in range(int(low), int(high or low) + 1)} == names
