"""Installing on a site that has its own hooks, and leaving it as it was."""

import pytest

from mulligan.drill.lab import wait_for
from tests.lab import sites
from tests.lab.sites import (
    CONF,
    assert_every_node_runs_a_job,
    hooks_run,
    make_a_slurm_site,
    site_files,
    slurm_job,
    submit,
    write_all,
)
from tests.lab.steps import stop_serving
from tests.lab.users import FAIL_ONCE, Task, boot_for_policies, install_policies, leftover_scratch

KEEP_A_FILE = f'touch "$MULLIGAN_SCRATCH/kept"; {FAIL_ONCE}'


def test_a_slurm_site_keeps_its_hooks_and_gets_its_bytes_back(boot):
    cluster = boot_for_policies(boot, "slurm", install=False)
    head, (n1, n2) = cluster.head, cluster.workers
    make_a_slurm_site(cluster)
    before = site_files(head, "slurm")
    cluster.distribute("slurm: {lease: 2m}\nhosts: {second_opinions: false}\nfailover:")
    head.run("mulligan", "install", "--render", "/tmp/out")
    assert site_files(head, "slurm") == before
    assert {"-slurmdtimeout = 200", "+slurmdtimeout = 120"} <= set(head.run("cat", "/tmp/out/lines.txt").splitlines())
    head.run("cp", "-r", "/tmp/out/files/etc/slurm", "/etc")
    cluster.install_on(n1)
    copy_conf(cluster, [n2])
    assert "up to date" in head.run("mulligan", "install")
    bare = Task(cluster, 'srun true && test -d "$MULLIGAN_SCRATCH"', "", "--nodelist=n2")
    assert (bare.result(), cluster.workers_out()) == (0, {})
    assert {"vendor prolog_slurmd", "vendor epilog_slurmd"} <= hooks_run(cluster, bare.id)
    cluster.install_on(n2)
    cluster.serve(head)

    assert "the site says no" in head.attempt("sbatch", "-J", "forbidden", "--wrap=true", user="user1").stderr
    again = Task(cluster, f"echo $SITE; {FAIL_ONCE}", "error_policy=restart")
    retained = Task(cluster, KEEP_A_FILE, "error_policy=retain")
    running = Task(cluster, f"pause; {FAIL_ONCE}", "error_policy=restart")
    queued = Task(cluster, 'test -d "$MULLIGAN_SCRATCH"', "", "--hold")
    for header in sites.HEADERS.values():
        job = submit(cluster, f"{header}\n#MULLIGAN max_attempts=2", "--hold")
        assert "max_attempts=2" in slurm_job(cluster, job, "Comment")
        assert slurm_job(cluster, job, "Requeue")[0] == str(int("--requeue" in header))
        head.run("scancel", job)
    assert (again.result(), again.attempts, again.output[:4]) == (0, [1, 2], "yes\n")
    theirs = {"vendor prolog_slurmd", "vendor epilog_slurmd"}
    theirs |= {"controller-hook prolog_slurmctld", "controller-hook epilog_slurmctld"}
    wait_for(lambda: hooks_run(cluster, again.id) == theirs, "the site's hooks")
    live = head.run("scontrol", "show", "config").split()
    assert {"/etc/slurm/health", "3600"} <= set(live)
    assert "JobRequeue is off" in head.attempt("mulligan", "doctor").stdout
    running.wait_for_run()
    wait_for(lambda: slurm_job(cluster, retained.id, "Reason") == "job requeued in held state", "the hold", 120)

    submit(cluster, "", "--comment=poison", "--nodelist=n1")
    assert "Prolog" in wait_for(cluster.workers_out, "the site's Prolog to drain its node", 120, 0.3)["n1"]
    head.run("mulligan", "host", "disable", "n2")
    installed = site_files(head, "slurm")
    assert "would lift our drain" in head.attempt("mulligan", "uninstall", "--dry-run").stderr
    assert (site_files(head, "slurm"), set(cluster.workers_out())) == (installed, {"n1", "n2"})
    n2.run("sh", "-c", f"echo '# since' >>{CONF}")
    for host in (n1, head, n2):
        assert ("+, " in host.run("mulligan", "uninstall")) == (host is not head)
        wait_for(lambda host=host: not host.processes("mulligan"), "the service to end")
    assert site_files(head, "slurm") == site_files(n1, "slurm") == before
    assert n2.run("cat", CONF) == head.run("cat", CONF) + "\n# since\n"
    assert "+]" not in head.run("scontrol", "show", "config")
    assert set(cluster.workers_out()) == {"n1"}

    running.go()
    head.run("scontrol", "release", f"{queued.id},{retained.id}")
    head.attempt("scontrol", "update", f"jobid={retained.id}", "starttime=now")
    assert [task.result() for task in (running, queued, retained)] == [0, 0, 0]
    assert (running.attempts, retained.runs[1][2:]) == ([1, 2], ["kept"])


def test_an_htcondor_site_keeps_its_hooks_and_gets_its_bytes_back(boot):
    cluster = boot_for_policies(boot, "condor", install=False, workers=1)
    head, (worker,) = cluster.head, cluster.workers
    for host in (head, worker):
        write_all(host, "/etc/condor", sites.CONDOR_FILES)
        host.run("condor_reconfig")
    before = {host: site_files(host, "condor") for host in (head, worker)}
    start = worker.run("condor_config_val", "START")
    install_policies(cluster)
    assert "up to date" in worker.run("mulligan", "install")
    assert "may remove retained jobs" in head.attempt("mulligan", "doctor").stdout

    def ad(task, name):
        return head.run("condor_q", task.id, "-af", name).strip()

    unwanted = Task(cluster, "true", "", "MY.Unwanted = true")
    poisoned = Task(cluster, "true", "", "MY.Poison = true")
    again = Task(cluster, FAIL_ONCE, "error_policy=restart", "arguments = a b")
    retained = Task(cluster, KEEP_A_FILE, "error_policy=retain", "should_transfer_files = yes")
    running = Task(cluster, f"pause; {FAIL_ONCE}", "error_policy=restart")
    assert (again.result(), again.read("out")) == (0, "wrapped 3\n" * 2)
    wait_for(lambda: ad(poisoned, "HoldReasonCode") == "19", "the site's hook to hold a job", 120, 0.5)
    retained.wait_until_retained()
    running.wait_for_run()
    assert (ad(unwanted, "SiteImage"), ad(unwanted, "MulliganRunner"), unwanted.runs) == ("default", "requeues", [])
    head.run("condor_rm", unwanted.id, poisoned.id)

    head.run("mulligan", "host", "disable", "n1.drill")
    wait_for(cluster.workers_out, "the worker to close", every_s=0.5)
    favoured = Task(cluster, 'test -d "$MULLIGAN_SCRATCH"', "", "MY.Favoured = true")
    head.run("condor_qedit", favoured.id, "ChirpMulliganAvoid", '"n1.drill"', "ChirpMulliganAvoidUntil", "4000000000")
    head.run("mulligan", "uninstall")
    assert (site_files(head, "condor"), favoured.runs) == (before[head], [])
    assert "Run `mulligan uninstall` again" in worker.run("mulligan", "uninstall")
    assert worker.run("condor_config_val", "START") == start

    running.go()
    head.run("condor_release", retained.id)
    assert [task.result() for task in (running, favoured, retained)] == [0, 0, 0]
    assert (running.attempts, retained.runs[1][2:]) == ([1, 2], ["kept"])
    wait_for(cluster.queue_is_empty, "the queue to empty", every_s=0.5)
    worker.run("mulligan", "uninstall")
    assert site_files(worker, "condor") == before[worker]


def make_configless(cluster):
    """With globs for hooks, and a script that is switched off and does not compile."""
    head = cluster.head
    lines = "SlurmctldParameters=enable_configless\nProlog=/etc/site.d/*\nEpilog=/etc/site.d/*\ninclude more.conf\n"
    write_all(head, "/etc/slurm", {"more.conf": "slurmdtimeout=200\n", "job_submit.lua": "half a [[ thought ]] ("})
    head.run("sh", "-c", f"cat >>{CONF}", input=lines)
    for worker in cluster.workers:
        write_all(worker, "/etc/site.d", dict.fromkeys(("10-a", "20-b"), f"#!/bin/sh\n{sites.NOTE}exit 0\n"))
        for process in worker.processes("slurmd"):
            process.terminate()
        wait_for(lambda worker=worker: not worker.processes("slurmd"), "slurmd to stop")
        worker.run("rm", "-r", "/etc/slurm")
    sites.load_conf(cluster)
    for worker in cluster.workers:
        worker.start("slurmd", "slurmd", "-D", "--conf-server=head")


def make_shared(cluster):
    cluster.head.run("cp", "-a", "/etc/slurm", "/shared/slurm")
    for host in cluster.hosts.values():
        host.run("sh", "-c", "rm -r /etc/slurm && ln -s /shared/slurm /etc/slurm")


def copy_conf(cluster, workers):
    for worker in workers:
        worker.write(CONF, cluster.head.run("cat", CONF))


@pytest.mark.thorough
@pytest.mark.parametrize("order", ["head n1 n2", "n1 head n2"])
@pytest.mark.parametrize(
    "make", [make_configless, make_shared, lambda cluster: None], ids=["configless", "shared", "own"]
)
def test_no_order_of_hosts_drains_a_node_or_fails_a_job(boot, make, order):
    cluster = boot_for_policies(boot, "slurm", install=False)
    make(cluster)
    assert_every_node_runs_a_job(cluster)
    before = site_files(cluster.head, "slurm")
    cluster.distribute("slurm: {lease: 2m}\nfailover:")
    for command in ("install", "uninstall"):
        through = Task(cluster, "pause; srun true")
        through.wait_for_run()
        for name in order.split():
            cluster.hosts[name].run("mulligan", command)
            assert_every_node_runs_a_job(cluster)
        through.go()
        assert through.result() == 0
        assert ("+]" in cluster.head.run("scontrol", "show", "config")) == (command == "install")
        if make is make_configless:
            assert {"10-a prolog_slurmd", "20-b epilog_slurmd"} <= hooks_run(cluster, through.id)
    assert site_files(cluster.head, "slurm") == before


def make_globs(cluster):
    for host in cluster.hosts.values():
        write_all(host, "/etc/site.d", {"vendor": sites.SLURM_FILES["vendor"]})
        host.run("sh", "-c", f"cat >>{CONF}", input="Prolog=/etc/site.d/*\nEpilog=/etc/site.d/*\n")


@pytest.mark.thorough
@pytest.mark.parametrize("make", [make_a_slurm_site, make_globs, None], ids=["scripts", "globs", "no hooks"])
def test_a_node_that_gets_only_slurm_conf_runs_jobs_and_the_sites_hooks(boot, make):
    cluster = boot_for_policies(boot, "slurm", install=False)
    n1, n2 = cluster.workers
    if make:
        make(cluster)
    cluster.distribute()

    def check(installed):
        jobs = assert_every_node_runs_a_job(cluster)
        for job in jobs if make else ():
            assert {"vendor prolog_slurmd", "vendor epilog_slurmd"} <= hooks_run(cluster, job)
        for worker in cluster.workers:
            task = Task(cluster, 'cd "$MULLIGAN_SCRATCH" && pwd', "", f"--nodelist={worker.name}")
            assert (task.result(), task.output.startswith("/var/tmp/mulligan/")) == (0, worker in installed)
        assert (cluster.workers_out(), leftover_scratch(cluster)) == ({}, [])

    cluster.install_on(cluster.head)
    copy_conf(cluster, cluster.workers)
    cluster.head.run("scontrol", "reconfigure")
    check(installed=[])
    for worker in cluster.workers:
        cluster.install_on(worker)
    check(installed=[n1, n2])
    stop_serving(n2)
    n2.run("rm", "-r", "/usr/libexec/mulligan", "/var/tmp/mulligan")
    n2.run("find", "/bin/", "/etc", "-name", "*[a-z.][+@]", "-prune", "-exec", "rm", "-r", "{}", "+")
    check(installed=[n1])
    if make:
        submit(cluster, "", "--comment=poison", "--nodelist=n2")
        assert "Prolog" in wait_for(cluster.workers_out, "the site's Prolog to drain its node", 120, 0.3)["n2"]
