import json
import os
import signal
import subprocess
import time

import pytest

from mulligan.local.finding import find_run
from mulligan.local.pruning import prune
from mulligan.local.run import KEEP_S, SILENCE_S, Run
from tests.local.conftest import wait_for

TWO_STEPS = """#!/bin/sh
[ -e "$MULLIGAN_SCRATCH/half" ] || { touch "$MULLIGAN_SCRATCH/half"; exit 1; }
echo "$MULLIGAN_ATTEMPT $PWD $TOKEN"
"""


@pytest.fixture
def retained(user):
    user.script("job", TWO_STEPS)
    assert user.sh("TOKEN=secret-one mulligan run --error-policy retain ./job").returncode == 1
    return next(user.runs.glob("run-*/"))


@pytest.mark.parametrize("left", ["mnt", "mnt/disk/project"], ids=["nothing left", "an empty folder left"])
def test_a_run_resumes_from_a_folder_mounted_at_another_path(user, left):
    user.script("mnt/disk/project/job", TWO_STEPS)
    first = user.sh("cd mnt/disk/project; mulligan run --runs-dir ../runs --error-policy retain sh $PWD/job")
    assert f"mulligan resume {user.home}/mnt/disk/runs/run-" in first.stderr
    done = user.sh(f"mv mnt/disk data; mkdir -p {left}; cd /; MULLIGAN_RUNS_DIR=~/data/runs mulligan resume last")
    assert (done.returncode, done.stdout) == (0, f"2 {user.home}/data/project \n")


def test_a_run_resumes_in_a_mount_namespace_that_has_its_folder_elsewhere(user):
    if subprocess.run(["unshare", "-rm", "mount", "--bind", user.home, user.home], capture_output=True).returncode:
        pytest.skip("no mount namespaces")
    user.script("disk/project/job", TWO_STEPS)
    user.sh("mkdir data; cd disk/project; mulligan run --runs-dir ../runs --error-policy retain $PWD/job")
    elsewhere = "mount --bind disk data && mount -t tmpfs none disk && mulligan resume data/runs/last"
    done = user.sh(f"unshare -rm sh -c '{elsewhere}'")
    assert (done.returncode, done.stdout) == (0, f"2 {user.home}/data/project \n")
    assert [job["state"] for job in user.jobs("runs --runs-dir disk/runs")] == ["finished"]


def test_last_reads_no_older_finished_run_and_outlives_a_damaged_note(user, retained, monkeypatch):
    user.sh("mulligan run true")
    finished = json.loads(retained.with_suffix(".json").read_text()) | {"state": "finished", "seen": 1.0}
    for number in range(200):
        (user.runs / f"run-{number:06x}.json").write_text(json.dumps(finished))
    read, reads = Run.read, []
    monkeypatch.setattr(Run, "read", lambda run: reads.append(read(run)))
    assert find_run("last", str(user.runs)).record["command"] == ["true"] and len(reads) < 5
    user.sh(f"rm -r {retained}/scratch; mulligan resume {retained.name}")
    assert find_run("last", str(user.runs)).id == retained.name
    for damage in (b"", b"\xff", b"run-ffffff"):
        next(user.runs.glob(".last-*")).write_bytes(damage)
        assert find_run("last", str(user.runs)).id == retained.name


def test_a_run_is_private_and_takes_its_environment_from_resume(user, retained):
    assert user.sh("grep -r secret-one .local").returncode == 1
    assert [path.stat().st_mode & 0o77 for path in (user.runs, retained, retained.with_suffix(".json"))] == [0, 0, 0]
    done = user.sh(f"TOKEN=two mulligan resume --json ' {retained.name.upper()} '")
    assert (json.loads(done.stdout)["jobs"], done.stderr) == ([retained.name], f"2 {user.home} two\n")


def test_a_missing_directory_or_program_spends_nothing(user, retained):
    user.edit_record(directory="/no/such/place")
    assert "--here" in user.sh("mulligan resume last").stderr
    assert "cannot be run here" in user.sh("cd bin; mulligan resume --here last").stderr
    assert user.sh("mulligan resume --here last").stdout == f"2 {user.home} \n"


def test_two_resumes_never_run_at_once(user, retained):
    user.script("job", "echo >>up; until [ -e go ]; do sleep 0.05; done")
    racers = [user.start("mulligan resume last") for _ in range(3)]
    wait_for(lambda: user.read("up") and sum(racer.poll() is not None for racer in racers) == 2)
    assert "is running" in user.sh("mulligan discard last; touch go").stderr
    assert sorted(user.finish(racer).returncode for racer in racers) == [0, 1, 1]
    assert user.read("up") == "\n"


def test_a_killed_runner_leaves_a_lost_run_that_resumes_once_its_processes_are_gone(user):
    user.script("job", "[ -e $MULLIGAN_SCRATCH/f ] && exit; touch $MULLIGAN_SCRATCH/f; sleep 600 & echo $! >left; wait")
    running = user.start("exec mulligan run ./job &>/dev/null")
    left = int(wait_for(lambda: user.read("left")))
    try:
        running.kill()
        running.wait()
        assert [job["state"] for job in user.jobs("runs")] == ["lost"]
        assert f"kill {left}\n" in user.sh("mulligan resume last").stderr
    finally:
        os.kill(left, signal.SIGKILL)
    wait_for(lambda: user.sh("mulligan resume last").returncode == 0)
    assert [(a["attempt"], a["exit_code"]) for a in user.jobs("explain last")[0]["attempts"]] == [(1, None), (1, 0)]


def test_another_machines_run_is_lost_only_after_its_silence(user, retained):
    user.edit_record(state="running", host="elsewhere", boot="another", seen=time.time())
    assert "may still be running on 'elsewhere'" in user.sh("mulligan resume last").stderr
    user.edit_record(seen=time.time() - SILENCE_S)
    assert user.jobs("runs")[0]["state"] == "lost"
    assert user.sh("mulligan resume last").returncode == 0


def test_discard_deletes_the_files_and_ends_the_run(user, retained):
    assert user.jobs(f"discard {retained}") == [retained.name]
    assert not retained.exists() and "has finished" in user.sh("mulligan resume last").stderr


@pytest.mark.parametrize(
    ("fields", "message"), [({"command": []}, "is damaged"), ({"mulligan_run": 2}, "later version")]
)
def test_a_record_that_cannot_be_read_is_named_and_its_files_stay(user, retained, fields, message):
    user.edit_record(**fields)
    assert message in user.sh(f"mulligan resume {retained.name}").stderr
    assert message in user.sh("mulligan runs").stdout
    assert (retained / "scratch/half").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs chown")
def test_another_users_run_is_never_resumed(user, retained):
    os.chown(retained.with_suffix(".json"), 65534, 65534)
    assert "another user" in user.sh(f"mulligan resume {retained.name}").stderr


def test_pruning_takes_old_and_surplus_runs_and_nothing_else(user, retained):
    user.sh("mulligan run true; mulligan run false; echo {} >.local/state/mulligan/runs/run-000000.json")
    os.utime(stranger := user.runs / "run-000000.json", (0, 0))
    wait_for(lambda: prune(str(user.runs), most_finished=1))
    assert [job["command"] for job in user.jobs("runs")] == [["./job"], ["false"]]
    record = retained.with_suffix(".json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"seen": time.time() - KEEP_S - 1}))
    for old in (record, *user.runs.glob(".pruned-*")):
        os.utime(old, (0, 0))
    wait_for(lambda: user.sh("mulligan run true") and not record.exists())
    assert not retained.exists() and stranger.exists()
