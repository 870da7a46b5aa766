"""An install that goes wrong, and an uninstall in the middle of a fault."""

from functools import partial

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.sites import assert_every_node_runs_a_job, site_files
from tests.lab.steps import assert_one_after_the_other, start, stop_serving, wait_for_event
from tests.lab.users import Task, boot_for_policies

RELOAD = {"slurm": ("scontrol", "reconfigure"), "condor": ("condor_reconfig", "")}
REFUSE_UPDATES = '#!/bin/sh\n[ "$1" != update ] && exec /usr/bin/scontrol "$@"\n'


def at_the_reload(host, scheduler, action):
    """Once, in place of the command that tells the daemons."""
    command, word = RELOAD[scheduler]
    real = host.run("sh", "-c", f"command -v {command}").strip()
    trap = f'#!/bin/sh\n[ "$*" = "{word}" ] && rm "$0" && {{ {action}; exit 1; }}\nexec {real} "$@"\n'
    host.write(f"/usr/local/bin/{command}", trap, mode="755")


def test_an_install_that_fails_or_is_stopped_leaves_the_site_as_it_was(boot, scheduler):
    cluster = boot_for_policies(boot, scheduler, install=False, workers=1)
    head = cluster.head
    cluster.distribute()
    before = site_files(head, scheduler)
    for action in ("echo refused", "kill -TERM $PPID; sleep 20"):
        at_the_reload(head, scheduler, action)
        done = head.attempt("mulligan", "install")
        assert (done.returncode, "as they were" in done.stderr) == (1, True)
        assert site_files(head, scheduler) == before

    at_the_reload(head, scheduler, "kill -KILL $PPID")
    assert head.attempt("mulligan", "install").returncode
    assert "did not finish" in head.run("mulligan", "install")
    live = {"slurm": "scontrol show config", "condor": "condor_config_val -schedd JOB_TRANSFORM_NAMES"}[scheduler]
    ours = {"slurm": "/bin/tru[e+]", "condor": "Mulligan"}[scheduler]
    wait_for(lambda: ours in head.attempt(*live.split()).stdout, "the daemon to have our settings")
    head.run("mulligan", "uninstall")
    assert site_files(head, scheduler) == before

    broken = {"slurm": "/etc/slurm/slurm.conf", "condor": "/etc/condor/config.d/60-site.conf"}[scheduler]
    (worker,) = cluster.workers
    worker.run("sh", "-c", f"echo 'START = true &&' >>{broken}")
    before = site_files(worker, scheduler)
    done = worker.attempt("mulligan", "install")
    assert (done.returncode, "START" in done.stderr, site_files(worker, scheduler)) == (1, True, before)


@pytest.mark.thorough
def test_uninstall_leaves_no_frozen_job_and_frees_no_old_copy(boot, scheduler):
    cluster = boot(scheduler, workers=2)
    head = cluster.head
    job, worker = start(cluster)
    worker.cut_cable()
    job.wait_for_run(2, timeout_s=90)
    wait_for_event(cluster, "frozen", worker.name)
    assert f"frozen copies of moved jobs: {worker.name}" in head.attempt("mulligan", "uninstall").stderr
    assert f"Frozen on this host: job {job.id}" in worker.attempt("mulligan", "uninstall").stderr
    worker.heal_cable()
    wait_for_event(cluster, "killed", worker.name)
    for host in cluster.hosts.values():
        wait_for(lambda host=host: not host.attempt("mulligan", "uninstall").returncode, "uninstall", every_s=1)
    wait_for(lambda: worker.name in cluster.workers_in_service(), "the worker to be back", 90, 0.5)
    assert_one_after_the_other(job)
    assert (len(job.runs()), cluster.job_state(job)) == (2, "running")


@pytest.mark.thorough
def test_a_forced_uninstall_keeps_a_lost_node_out_and_ends_its_old_copy(boot):
    cluster = boot("slurm", workers=2)
    job, worker = start(cluster)
    worker.cut_cable()
    job.wait_for_run(2, timeout_s=90)
    assert f"{worker.name} is out" in cluster.head.run("mulligan", "uninstall", "--force")
    assert worker.name not in cluster.workers_in_service()
    worker.heal_cable()
    worker.run("mulligan", "uninstall", "--force")
    wait_for(lambda: worker.name in cluster.workers_in_service(), "the worker to be back", 90, 0.5)
    assert_one_after_the_other(job)
    assert_every_node_runs_a_job(cluster)


@pytest.mark.thorough
def test_uninstall_lets_a_requeued_job_run_on_the_node_that_it_failed_on(boot):
    cluster = boot_for_policies(boot, "slurm", cpus=1, workers=3)
    blocker = Task(cluster, "pause", "", "--nodelist=n2")
    blocker.wait_for_run()
    task = Task(cluster, '[ "$MULLIGAN_ATTEMPT" -gt 1 ]', "error_policy=requeue", "--exclude=n3", "--begin=now+1")
    task.wait_for_run()
    excluded = partial(cluster.head.run, "squeue", "--noheader", f"--jobs={task.id}", "--format=%x")
    wait_for(lambda: "1" in excluded(), "the job to avoid n1")
    cluster.head.run("mulligan", "uninstall")
    assert excluded() == "n3\n"
    assert (task.result(), task.hosts) == (0, ["n1", "n1"])


@pytest.mark.thorough
@pytest.mark.parametrize("named", [False, True], ids=["no verdict", "a verdict"])
def test_force_thaws_a_frozen_job_unless_a_verdict_names_it(boot, named):
    cluster = boot("slurm", workers=1, lease_hosts=("login1", "login2", "login3"))
    job, worker = start(cluster)
    if named:
        cluster.head.write("/usr/local/bin/scontrol", REFUSE_UPDATES, mode="755")
    else:
        stop_serving(cluster.head)
    worker.cut_cable()
    wait_for_event(cluster, "frozen", worker.name)
    if named:
        wait_for_event(cluster, "verdict")
        worker.heal_cable()
        wait_for(lambda: '"verdicts":[{' in worker.run("cat", "/run/mulligan/guard.json"), "the guard to hear of it")
    else:
        stop_serving(worker)
        worker.heal_cable()
    last_write = job.runs()[0][-1]
    done = worker.attempt("mulligan", "uninstall", "--force")
    assert (done.returncode, f"{'end the old copy' if named else 'thaw'}: job {job.id}" in done.stderr) == (0, True)
    if named:
        assert_every_node_runs_a_job(cluster)
        assert job.runs()[0][-1] == last_write
    else:
        wait_for(lambda: job.runs()[0][-1] != last_write, "the job to go on")
