"""In a long queue, the watcher finds a Slurm node's jobs by their steps."""

import pytest

from mulligan.drill.lab import wait_for

from .steps import assert_one_after_the_other, kinds_of_events, start, wait_for_event


@pytest.mark.thorough
def test_a_long_slurm_queue_is_listed_only_for_a_job_that_has_no_step(boot):
    cluster = boot("slurm", workers=2)
    head = cluster.head
    for _ in range(2):
        head.run("sbatch", "--hold", "--array=1-1000", "--wrap=true", user="user1")
    wait_for(lambda: "pending:   2000" in head.run("sdiag"), "slurmctld to count them", every_s=1)
    job, worker = start(cluster)
    head.run("salloc", "--no-shell", f"--nodelist={worker.name}", "--job-name=idle", user="user1")
    worker.cut_cable()
    wait_for(lambda: any("it is interactive" in event.text for event in cluster.events()), "the watcher to see it")
    assert "verdict" not in kinds_of_events(cluster)
    worker.heal_cable()
    head.run("scancel", "--name=idle")
    wait_for(lambda: "idle" not in head.run("squeue", "--format=%j"), "the allocation to end")
    cluster.wait_until_armed()

    head.run("sdiag", "--reset")
    worker.cut_cable()
    job.wait_for_run(2)
    wait_for_event(cluster, "requeued")
    assert "REQUEST_JOB_INFO " not in head.run("sdiag")
    assert_one_after_the_other(job)
