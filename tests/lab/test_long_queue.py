"""In a long queue, the watcher finds a Slurm node's jobs by their steps."""

import re

import pytest

from mulligan.drill.lab import wait_for

from .steps import assert_one_after_the_other, kinds_of_events, start, wait_for_event


def listings(head):
    return int(re.search(r"REQUEST_JOB_INFO .*?count:(\d+)", head.run("sdiag"))[1])


@pytest.mark.thorough
def test_a_long_slurm_queue_is_listed_only_for_a_job_that_has_no_step(boot):
    cluster = boot("slurm", workers=2)
    head = cluster.head
    for _ in range(2):
        head.run("sbatch", "--hold", "--array=1-1000", "--wrap=true", user="user1")
    wait_for(lambda: "pending:   2000" in head.run("sdiag"), "slurmctld to count them", every_s=1)
    job, worker = start(cluster)
    head.run("salloc", "--no-shell", f"--nodelist={worker.name}", "--job-name=idle", user="user1")
    idle = head.run("squeue", "--noheader", "--name=idle", "--format=%i").strip()
    for cuts in (1, 2):
        if cuts == 2:  # it then has no CPUs either
            head.run("scontrol", "suspend", idle)
            head.run("scontrol", "update", f"nodename={worker.name}", "state=drain", "reason=two\nlines")
        worker.cut_cable()
        wait_for(
            lambda cuts=cuts: sum("it is interactive" in event.text for event in cluster.events()) >= cuts,
            "the watcher to see it",
        )
        assert "verdict" not in kinds_of_events(cluster)
        worker.heal_cable()
        cluster.wait_until_armed()
    assert "two\nlines" in head.run("sinfo", "--Format=Reason:|")
    head.run("scontrol", "update", f"nodename={worker.name}", "state=undrain")
    head.run("scancel", "--name=idle")
    wait_for(lambda: "idle" not in head.run("squeue", "--format=%j"), "the allocation to end")

    before = listings(head)
    worker.cut_cable()
    job.wait_for_run(2)
    wait_for_event(cluster, "requeued")
    assert listings(head) == before
    assert_one_after_the_other(job)
