"""Error policies while the scheduler is away, or cuts their work short."""

import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import stop_serving, wait_for_event
from tests.lab.users import FAIL_ONCE, TRANSFER, Task, boot_for_policies, leftover_scratch, saved_files

KEEP = 'echo "run $MULLIGAN_ATTEMPT"; touch "$MULLIGAN_SCRATCH/$MULLIGAN_ATTEMPT"; '


@pytest.mark.thorough_for("condor")
def test_a_job_that_fails_while_the_scheduler_is_away_keeps_its_policy(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler)
    head, body = cluster.head, f"{KEEP}pause; {FAIL_ONCE}"
    ways = [[]] if scheduler == "slurm" else [[], [TRANSFER]]
    retained = [Task(cluster, body, "", *way) for way in ways]
    requeued = [Task(cluster, body, "error_policy=requeue", *way) for way in ways]
    for task in retained:
        task.wait_for_run()
        task.mulligan("set", "error_policy=retain")
    for task in requeued:
        task.wait_for_run()
    head.run(*(["scontrol", "shutdown", "slurmctld"] if scheduler == "slurm" else ["condor_off", "-fast", "-schedd"]))
    time.sleep(3)
    for task in (*retained, *requeued):
        task.go()
    time.sleep(20)
    cluster.start_scheduler(head) if scheduler == "slurm" else head.run("condor_on", "-schedd")
    time.sleep(3)
    for task in retained:
        task.wait_until_retained()
        task.mulligan("resume")
    assert [(task.result(), task.runs[1][2:]) for task in retained] == [(0, ["1"])] * len(ways)
    assert [(task.result(), task.attempts, "run 1" in task.output) for task in requeued] == [(0, [1, 2], True)] * len(
        ways
    )


def test_scratch_and_output_outlast_slurms_quirks(boot):
    cluster = boot_for_policies(boot, "slurm")
    crashed = Task(cluster, f'{KEEP}srun true; pause; srun ls "$MULLIGAN_SCRATCH/1"', "", "--nodelist=n1")
    crashed.wait_for_run()
    time.sleep(1)
    next(p for p in cluster.hosts["n1"].processes("slurmd") if p.cmdline()[0] == "slurmd").kill()
    cluster.start_scheduler(cluster.hosts["n1"])
    time.sleep(2)
    crashed.go()
    assert crashed.result() == 0

    wide = Task(cluster, f"""srun sh -c 'touch "$MULLIGAN_SCRATCH/x"' && {FAIL_ONCE}""", "error_policy=requeue", "-N2")
    named = Task(cluster, KEEP + FAIL_ONCE, "error_policy=requeue", "-wn1", "--output=/shared/%N-%J-%t.log")
    cluster.head.run("mkdir", "/shared/work", user="user1")
    homeless = Task(cluster, f"{KEEP}rm -r $PWD; mkdir $PWD; {FAIL_ONCE}", "error_policy=restart", "-D/shared/work")
    steps = f"if {FAIL_ONCE}; then srun --het-group=1 true; else srun --het-group=1 sleep 777 & sleep 2; false; fi"
    parts = Task(cluster, f"{steps} && touch /shared/parts", "error_policy=restart", "-N1", ":", "-N1")
    assert [(task.result(), task.attempts) for task in (wide, named, homeless)] == [(0, [1, 2])] * 3
    (log,) = cluster.lab.shared.glob("n1-*.log")
    assert "run 1" in log.read_text()
    wait_for((cluster.lab.shared / "parts").exists, f"the second attempt: {parts.output}")


def test_only_a_job_that_has_failed_asks_slurmctld_before_it_runs_again(boot):
    cluster = boot_for_policies(boot, "slurm", workers=1, extra="AuthInfo=cred_expire=5")
    (worker,), asked = cluster.workers, cluster.lab.shared / "asked"
    cluster.head.write("/shared/asked", "", mode="666")
    worker.run("sh", "-c", "mkdir /opt/real; mv /usr/bin/squeue /opt/real")
    worker.write("/usr/bin/squeue", '#!/bin/sh\necho "$*" >>/shared/asked\nexec /opt/real/squeue "$@"\n', mode="755")
    moved = Task(cluster, f"{KEEP}pause", "max_attempts=2")
    wait_for(lambda: moved.output, "its output")
    cluster.head.run("scontrol", "requeue", moved.id)
    wait_for(lambda: moved.explain()["state"] == "queued", "the requeue")
    asked.write_text("")
    wait_for(lambda: moved.output.count("run 1") == 2, "both runs' output")
    assert not asked.read_text() or "22.05" in worker.run("scontrol", "--version")

    # With its comment goes the count of its attempts, but not its files.
    retained = Task(cluster, f'[ -e "$MULLIGAN_SCRATCH/1" ] && exit; {KEEP}false', "error_policy=retain")
    retained.wait_until_retained()
    cluster.head.run("scontrol", "update", f"jobid={retained.id}", "comment=mine")
    cluster.head.run("scontrol", "release", retained.id)
    assert (retained.result(), retained.runs[1][2:]) == (0, ["1"])


def test_a_quick_rerun_never_skips_the_sites_prolog(boot):
    cluster = boot_for_policies(boot, "slurm", extra="Prolog=/bin/echo")
    narrow, wide = (Task(cluster, FAIL_ONCE, "error_policy=requeue", nodes) for nodes in ("-N1", "-N2"))
    assert narrow.result(30) == 0
    time.sleep(5)
    assert (wide.attempts, wide.explain()["detail"]) == ([1], "BeginTime")


@pytest.mark.thorough
def test_a_save_that_slurm_cuts_short_leaves_the_job_held_and_its_owner_told(boot):
    cluster = boot_for_policies(boot, "slurm", extra="KillWait=3")
    for worker in cluster.workers:
        slow = (
            '#!/bin/sh\ncase "$*" in *draft) [ -e /shared/quick ] || exec sleep 99;; esac\nexec /usr/bin/cp.real "$@"\n'
        )
        worker.run("cp", "/usr/bin/cp", "/usr/bin/cp.real")
        worker.write("/usr/bin/cp", slow, mode="755")
    task = Task(
        cluster, f"{KEEP}[ $MULLIGAN_ATTEMPT = 1 ] && pause; [ $MULLIGAN_ATTEMPT = 3 ]", "error_policy=restart", "-t1"
    )
    story = task.wait_until_retained()
    assert "If saving its files is cut short" in task.output
    first = task.hosts[0]
    assert first in [files["host"] for files in story["files"]]

    # Files that are stranded on one host must not replace those that a later run has saved.
    (cluster.lab.shared / "quick").touch()
    task.mulligan("set", "error_policy=retain")
    for runs, change in ((2, f"excnodelist={first}"), (3, f"excnodelist= reqnodelist={first}")):
        cluster.head.run("scontrol", "update", f"jobid={task.id}", *change.split())
        task.mulligan("resume")
        task.wait_until_retained(runs) if runs == 2 else task.wait_for_run(runs)
    assert (task.result(), task.runs[2][1:]) == (0, [first, "2"])
    wait_for(lambda: not saved_files(cluster), "the files to go")


@pytest.mark.thorough
def test_files_that_could_not_be_saved_outlast_a_preemption_of_their_next_run(boot):
    cluster = boot_for_policies(boot, "slurm", jobs="retain_size: 1kB", workers=1)
    body = 'head -c 100000 /dev/zero >"$MULLIGAN_SCRATCH/work"; [ $MULLIGAN_ATTEMPT = 2 ] && pause'
    task = Task(cluster, body, "error_policy=retain")
    task.wait_until_retained()
    task.mulligan("resume")
    task.wait_for_run(2)
    cluster.head.run("scontrol", "requeue", task.id)
    wait_for(lambda: task.explain()["state"] == "queued", "the requeue", every_s=1)
    time.sleep(3)  # Slurm refuses a launch in the second of its requeue
    cluster.head.run("scontrol", "update", f"jobid={task.id}", "starttime=now")
    task.wait_for_run(3)
    assert task.runs[2] == ["2", "n1", "work"]
    task.go()
    assert task.result() == 0
    wait_for(lambda: not leftover_scratch(cluster), "the scratch to go")


@pytest.mark.thorough
def test_a_wide_job_that_fails_over_a_cut_while_the_watcher_restarts_runs_again(boot):
    cluster = boot("slurm", workers=2)
    task = Task(cluster, 'pause; [ "$SLURM_RESTART_COUNT" ] || { echo failing; exit 1; }', "", "--nodes=2")
    task.wait_for_run()
    time.sleep(2)
    stop_serving(cluster.head)
    cluster.hosts["n2"].cut_cable()
    task.go()
    wait_for(lambda: "failing" in task.output, "the failure")
    time.sleep(1)
    cluster.serve(cluster.head)
    wait_for_event(cluster, "requeued", "head")
    cluster.hosts["n2"].heal_cable()
    assert (task.result(), task.attempts) == (0, [1, 1])
