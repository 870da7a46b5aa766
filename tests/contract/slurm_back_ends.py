"""What the watcher may expect of either back end. tests/lab/test_back_ends.py runs this on a lab's controller."""

import logging
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from mulligan.common.door import Door
from mulligan.common.errors import NoAnswer
from mulligan.drill.lab import wait_for
from mulligan.slurm.controller import Controller
from mulligan.slurm.library import Library
from mulligan.slurm.squeue import ACTIVE, list_jobs

if socket.gethostname() != "head" or not os.path.exists("/shared/contract"):
    pytest.skip("these tests take nodes down, so they run only in the lab", allow_module_level=True)


class CountingDoor(Door):
    def __init__(self):
        super().__init__(timeout_s=60)
        self.commands = []

    def read(self, argv, nothing=None):
        self.commands += [argv] * ("--version" not in argv)
        return super().read(argv, nothing)


@pytest.fixture(params=["commands", "pyslurm"])
def slurm(request):
    """Unless a test allows it, pyslurm must do the work itself."""
    door = CountingDoor()
    library = Library(door) if request.param == "pyslurm" else None
    slurm = SimpleNamespace(door=door, library=library, controller=Controller(door, library), may_use_commands=False)
    if library:
        wait_for(lambda: slurm.controller.nodes() and library.state, "pyslurm to start")
        if re.search("does not (load|match)", library.state):
            pytest.skip(library.state)
        door.commands.clear()
    yield slurm
    if library:
        library.close()
        assert slurm.may_use_commands or not door.commands


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True, errors="replace").stdout.strip()


def submit(*options, script="sleep 999"):
    argv = ["sbatch", "--parsable", "--chdir=/shared", "--output=/dev/null", "--wrap", script, *options]
    return run("runuser", "--user", "user1", "--", *argv)


def states(job):
    return run("squeue", "--noheader", "--all", "--states=all", f"--jobs={job}", "--format=%T").split()


def wait_until(job, *wanted):
    wait_for(lambda: sorted(states(job)) == sorted(wanted), f"job {job} to be {wanted}", 120)


def shown(job):
    return dict(re.findall(r"([\w:/]+)=(\S*)", run("scontrol", "show", "job", job)))


@pytest.fixture(scope="module")
def queue():
    """It stays on n1 and n2. n3 is for the tests that change a node."""
    jobs = SimpleNamespace(
        plain=submit("-w", "n1", "--comment", "a|b\nü mulligan: lost_after=5s"),
        wide=submit("-w", "n[1-2]", "--no-requeue"),
        array=submit("-w", "n2", "--array=0-1", "--partition=hidden"),
        waiting=submit("--hold", "--array=3-5", "--partition=main,hidden"),
        ended=submit("-w", "n1", "--exclude=n[2-3]", script="exit 3"),
        mixed=run("sbatch", "--parsable", "--hold", "--wrap", "true", "-n1", ":", "-n1"),
    )
    for job, *wanted in [(jobs.plain, "RUNNING"), (jobs.wide, "RUNNING"), (jobs.array, "RUNNING", "RUNNING")]:
        wait_until(job, *wanted)
    wait_until(jobs.ended, "FAILED")
    return jobs


@pytest.fixture
def spare_node():
    wait_for(lambda: run("sinfo", "-h", "-n", "n3", "-p", "main", "-o", "%t") == "idle", "n3 to be idle", 120)
    yield "n3"
    subprocess.run(["scontrol", "update", "nodename=n3", "state=resume"], capture_output=True)


@pytest.fixture
def delayed():
    job = submit("--begin=now+1hour", "-w", "n1", "--time=9", "--mem=1", "--comment=mine", "--mail-type=end")
    yield job
    run("scancel", job)


def test_a_running_job(slurm, queue):
    (job,) = slurm.controller.jobs(ids=[queue.plain])
    assert (job.id, job.label, job.state, job.nodes, job.owner) == (queue.plain, queue.plain, "RUNNING", "n1", "user1")
    assert (job.requeue, job.batch, job.wide, job.restarts, job.partitions) == (True, True, False, 0, {"main"})
    assert (job.own, job.priority) == ({"lost_after": "5s"}, int(shown(queue.plain)["Priority"]))
    wait_for(lambda: 0 < slurm.controller.jobs(ids=[queue.plain])[0].age_s < 900, "the job to age")


def test_a_job_on_two_nodes_that_may_not_be_requeued(slurm, queue):
    (job,) = slurm.controller.jobs(ids=[queue.wide])
    assert (job.wide, job.requeue, list(slurm.controller.expand(job.nodes))) == (True, False, ["n1", "n2"])
    assert job.cpus == int(shown(queue.wide)["NumCPUs"]) >= 2


def test_jobs_by_host_include_hidden_partitions_and_task_0(slurm, queue):
    labels = {job.label for job in slurm.controller.jobs(ACTIVE, ["n2"])}
    assert labels == {queue.wide, f"{queue.array}_0", f"{queue.array}_1"}


def test_an_id_names_one_task_even_if_the_array_has_it_too(slurm, queue):
    tasks = [job for job in slurm.controller.jobs(["RUNNING"]) if job.label.startswith(f"{queue.array}_")]
    assert len(tasks) == 2
    for task in tasks:
        assert [job.label for job in slurm.controller.jobs(ids=[task.id])] == [task.label]


def test_queued_arrays_and_heterogeneous_jobs(slurm, queue):
    jobs = {job.label: job for job in slurm.controller.jobs(["PENDING"])}
    assert set(jobs) == {f"{queue.waiting}_[3-5]", f"{queue.mixed}+0", f"{queue.mixed}+1"}
    array = jobs[f"{queue.waiting}_[3-5]"]
    assert (array.priority, array.age_s, array.nodes, array.partitions) == (0, 0, "", {"main", "hidden"})
    assert jobs[f"{queue.mixed}+1"].wide


def test_an_ended_job_is_found_and_an_unknown_one_is_not_an_error(slurm, queue):
    assert [job.state for job in slurm.controller.jobs(ids=[queue.ended, "99999"])] == ["FAILED"]
    assert slurm.controller.jobs(ids=["99999"]) == []


def test_the_fields_that_differ_between_releases(queue):
    (row,) = list_jobs(Door(), ["exit_code", "ExcNodes"], "--states=all", f"--jobs={queue.ended}")
    assert (row["exit_code"], row["ExcNodes"]) == ("3:0", "n[2-3]")


def test_a_comment_that_is_not_text_hides_no_job(slurm, queue, delayed):
    slurm.may_use_commands = True
    run("scontrol", "update", f"jobid={delayed}", b"comment=\xff\xfe mulligan: lost_after=9s")
    assert {job.id: job.own for job in slurm.controller.jobs(["PENDING"])}[delayed] == {"lost_after": "9s"}


def test_nodes(slurm, queue):
    assert [node.name for node in slurm.controller.nodes()] == ["n1", "n2", "n3"]
    assert [node.name for node in slurm.controller.nodes(partitions=["hidden"])] == ["n2"]
    busy = slurm.controller.node("n1")
    assert (busy.flags - {"PLANNED"}, busy.out_for, busy.since_s) == ({"MIXED"}, "", 0)
    assert slurm.controller.node("n9") is None


def test_settings(slurm):
    assert slurm.controller.node_timeout_s() == 777
    assert slurm.controller.quick_rerun_skips_prolog()


def test_a_drain_has_its_reason_and_time_until_it_is_lifted(slurm, spare_node):
    before = int(time.time())
    slurm.controller.set_node(spare_node, "drain", "test", "mulligan: fan | state=idle")
    (node,) = slurm.controller.nodes(flag="DRAIN")
    assert (node.name, node.out_for) == (spare_node, "mulligan: fan | state=idle")
    assert before <= node.since_s <= time.time()
    slurm.controller.set_node(spare_node, "undrain", "test")
    assert slurm.controller.nodes(flag="DRAIN") == []


def test_a_node_that_is_set_down_gives_up_its_job_and_can_be_resumed(slurm, spare_node):
    id = submit("-w", spare_node, script="touch started.$SLURM_JOB_ID; sleep 999")
    wait_for(lambda: os.path.exists(f"/shared/started.{id}"), "the job to start", 120)
    slurm.controller.nodes()  # this makes slurmctld count the busy CPUs
    slurm.controller.set_node(spare_node, "down", "test", "lost")
    assert "DOWN" in slurm.controller.node(spare_node).flags
    wait_for(lambda: slurm.controller.jobs(["PENDING"], ids=[id]), "the requeue")
    assert slurm.controller.jobs(ids=[id])[0].restarts == 1
    run("scancel", id)
    slurm.controller.set_node(spare_node, "resume", "test")
    assert not slurm.controller.node(spare_node).out_for


def test_a_silent_node(slurm, spare_node):
    def silent():  # until it next answers a ping
        run("scontrol", "update", f"nodename={spare_node}", "state=noresp")
        return [node.name for node in slurm.controller.nodes(flag="NOT_RESPONDING")]

    assert wait_for(silent, "a silent node") == [spare_node]
    run("scontrol", "update", f"nodename={spare_node}", "state=down", "reason=so that it registers again")


def test_start_now_changes_only_the_start_and_the_priority(slurm, queue, delayed):
    before = shown(delayed)
    slurm.controller.start_now([delayed], 4000, "test")
    wait_until(delayed, "RUNNING")
    after = shown(delayed)
    changed = {name for name in before if before[name] != after.get(name)}
    by_starting = {"JobState", "Reason", "Scheduler", "LastSchedEval", "NodeList", "NumNodes", "TRES", "AllocTRES"}
    assert {name for name in changed - by_starting if not name.endswith("Time")} == {"Priority"}
    assert after["Priority"] == "4000"
    slurm.controller.start_now([delayed], None, "it has started, which is no error")


def test_a_hold_is_one_that_the_owner_can_release(slurm, delayed):
    slurm.may_use_commands = True
    slurm.controller.hold(delayed, "test")
    assert (shown(delayed)["Priority"], shown(delayed)["Reason"]) == ("0", "JobHeldUser")


def test_a_change_to_one_task_leaves_the_rest_of_its_array(slurm):
    slurm.may_use_commands = True
    array = submit("--begin=now+1hour", "--array=0-1")
    slurm.controller.hold(f"{array}_1", "test")
    held = [
        row["JobArrayID"]
        for row in list_jobs(Door(), ["JobArrayID", "PriorityLong"], "--array", f"--jobs={array}")
        if row["PriorityLong"] == "0"
    ]
    run("scancel", array)
    assert held == [f"{array}_1"]


def test_a_dry_run_is_recorded_and_changes_nothing(slurm, spare_node, caplog):
    slurm.door.dry_run = True
    with caplog.at_level(logging.INFO, "mulligan"):
        slurm.controller.set_node(spare_node, "down", "move it", "lost")
    assert "would move it: scontrol update nodename=n3 state=down reason=lost" in caplog.messages
    assert not slurm.controller.node(spare_node).out_for


def test_a_refused_change_is_no_answer(slurm):
    with pytest.raises(NoAnswer, match="Invalid node name"):
        slurm.controller.set_node("n9", "drain", "test", "why")


def test_a_controller_that_hangs_is_no_answer_and_is_asked_again_later(slurm):
    slurm.may_use_commands = True
    (daemon, *_) = [process for process in psutil.process_iter() if process.name() == "slurmctld"]
    slurm.door.timeout_s = 1
    daemon.suspend()
    try:
        with pytest.raises(NoAnswer, match="did not answer in 1 s"):
            slurm.controller.nodes()
    finally:
        daemon.resume()
    slurm.door.timeout_s = 60
    assert len(slurm.controller.nodes()) == 3


def test_a_crash_in_the_library_loses_no_answer(slurm):
    slurm.may_use_commands = True
    for helper in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            helper.send_signal(signal.SIGSEGV)
    assert len(slurm.controller.nodes()) == 3
    assert not slurm.library or "crashed" in slurm.library.state
