"""A host that eats jobs goes out, on evidence, and a broken submission takes out none. None of it needs etcd."""

import time

import pytest

from mulligan.drill.lab import wait_for
from mulligan.drill.workloads import WORKLOADS, alerts_of, break_host, prepare_alerts, run_workload, shortfalls
from tests.lab.steps import service, stop_serving, wait_for_event
from tests.lab.users import Task, boot_for_policies, wait_for_clerks

EATEN = "[ ! -e /etc/drill-fault ]"


def boot_for_blame(boot, scheduler, hosts="", **options):
    cluster = boot_for_policies(boot, scheduler, install=False, **{"workers": 3, "cpus": 2} | options)
    cluster.install(f"hosts: {{{hosts}}}\n{prepare_alerts(cluster)}")
    wait_for_clerks(cluster)
    return cluster


def run(cluster, name, **changes):
    load = WORKLOADS[name]._replace(**changes)
    result = run_workload(cluster, load, 400, lambda text: None)
    assert not shortfalls(load, result), result
    return result


def on(cluster, host):
    return f"--nodelist={host}" if cluster.scheduler == "slurm" else f'requirements = Machine == "{host}.drill"'


def wait_until_out(cluster, *hosts):
    def settled():
        out = cluster.workers_out()
        return sorted(out) == list(hosts) and "suspect" not in str(out) and [out]

    return wait_for(settled, f"exactly {hosts} to be out", 90, every_s=1)[0]


def wait_for_alert(cluster, words):
    wait_for(lambda: words in (cluster.lab.shared / "alerts").read_text(), f"an alert with {words!r}")


def fail_on(cluster, host, count, body="exit 1"):
    for _ in range(count):
        assert Task(cluster, body, "", on(cluster, host)).result() == 1


def test_a_black_hole_loses_no_task_and_stays_out_until_it_is_enabled(boot, scheduler):
    """Field case 10."""
    cluster = boot_for_blame(boot, scheduler)
    result = run(cluster, "black-hole", seconds=0.3)
    assert result.hosts_out["n1"].startswith("mulligan: disabled: ")
    assert "did well elsewhere" in result.hosts_out["n1"]
    bad = cluster.workers[0]
    bad.power_off()
    cluster.power_on(bad)
    wait_for_event(cluster, "started", "n1", count=4)
    waiting = Task(cluster, "exit 1", "", on(cluster, "n1"))
    time.sleep(5)
    assert (waiting.runs, wait_until_out(cluster, "n1")) == ([], result.hosts_out)
    if scheduler == "slurm":  # it has rebooted with no failover to lift that
        cluster.head.run("sh", "-c", "scontrol update nodename=n1 state=resume; mulligan host disable n1")
    assert "takes jobs again" in cluster.head.run("mulligan", "host", "enable", "N1")
    assert waiting.result() == 1
    time.sleep(2)
    assert (waiting.hosts, cluster.workers_out(), len(alerts_of(cluster))) == (["n1"], {}, 1)


@pytest.mark.thorough_for("condor")
def test_a_host_that_goes_bad_halfway_lets_its_running_job_finish(boot, scheduler):
    """Field case 8."""
    cluster = boot_for_blame(boot, scheduler, cpus=3)
    old = Task(cluster, 'until [ "$(grep -c done /shared/tasks)" = 100 ]; do sleep 1; done', "", on(cluster, "n1"))
    old.wait_for_run()
    run(cluster, "goes-bad", seconds=2.5)
    assert (old.result(), old.hosts) == (0, ["n1"])


@pytest.mark.thorough_for("condor")
def test_of_separate_jobs_two_at_most_are_lost_and_their_owners_are_told(boot, scheduler):
    cluster = boot_for_blame(boot, scheduler)
    (lost,) = run(cluster, "black-hole-separate-jobs", submissions=30, seconds=0.3).lost
    number = int(lost[1:].partition(".")[0])
    story = cluster.head.run("mulligan", "explain", str(number + 1), user=f"user{number % 3 + 1}")
    assert "n1" in story and "was found faulty" in story


def test_broken_arrays_a_sweep_and_short_jobs_take_no_host_out(boot, scheduler):
    """Field case 9, at a smaller size than the drill's."""
    cluster = boot_for_blame(boot, scheduler)
    run(cluster, "broken-arrays", tasks=40)
    assert run(cluster, "sweep", tasks=60, seconds=0.2).extra_runs <= 20
    assert run(cluster, "short-jobs", tasks=30, seconds=0.1).extra_runs == 0


def test_a_second_opinion_waits_for_a_busy_host_and_an_owner_hears_if_there_is_none(boot, scheduler):
    """Field case 7."""
    cluster = boot_for_blame(boot, scheduler, "max_consecutive_failures: 9", workers=2, cpus=1)
    busy = Task(cluster, "pause", "", on(cluster, "n2"))
    busy.wait_for_run()
    break_host(cluster)
    lone = Task(cluster, EATEN)
    assert (lone.result(), lone.hosts, lone.output) == (1, ["n1"], "")
    refusing = Task(cluster, EATEN, "max_attempts=1")
    assert (refusing.result(), refusing.hosts) == (1, ["n1"])
    pinned = Task(cluster, EATEN, "", on(cluster, "n1"))
    assert (pinned.result(), pinned.hosts) == (1, ["n1"])
    assert "no other host could give a second opinion" in pinned.output
    task = Task(cluster, EATEN, "", *["should_transfer_files = yes"] * (scheduler == "condor"))
    task.wait_for_run()
    time.sleep(8)
    assert task.hosts == ["n1"]
    busy.go()
    assert (task.result(), task.hosts, task.attempts) == (0, ["n1", "n2"], [1, 1])
    assert "second opinion on another host" in task.output


def test_jobs_that_a_missing_mount_kept_from_launching_run_elsewhere(boot, scheduler):
    cluster = boot_for_blame(boot, scheduler, workers=2)
    for host in cluster.hosts.values():
        host.write("/etc/fstab", "server:/data /data nfs defaults 0 0\n")
        host.run("sh", "-c", "mkdir /data" + " && mount --bind /shared /data" * (host.name != "n1"))
    cluster.head.write("/shared/a.sh", "#!/bin/sh\nsleep 1; echo $1 >>/shared/ran\n", mode="755")
    cluster.head.run("mkdir", "-m", "777", "/shared/work")
    submit = {
        "slurm": "sbatch --array=1-10 /shared/a.sh x",
        "condor": "printf 'executable=/shared/a.sh\\nqueue 10' | condor_submit",
    }
    cluster.head.run("sh", "-c", f"cd /data/work && {submit[scheduler]}", user="user1")
    assert "/data is not mounted" in wait_until_out(cluster, "n1")["n1"]
    wait_for(cluster.queue_is_empty, "the jobs to end", 120, every_s=1)
    assert (cluster.lab.shared / "ran").read_text().count("\n") == 10


@pytest.mark.thorough_for("slurm")
def test_the_cap_pages_a_person_and_probation_lets_a_host_back(boot, scheduler):
    """With field case 14: a probe that hangs drains nothing."""
    settings = "max_consecutive_failures: 1, health_command: sh /etc/health, probe_timeout: 3s, probation: 3s"
    cluster = boot_for_blame(boot, scheduler, settings)
    for host, check in zip(cluster.workers, ("echo bad GPU; exit 1", "exit 3", "sleep 99"), strict=True):
        host.write("/etc/health", check)
    fail_on(cluster, "n3", 1)
    wait_for(lambda: any("proves nothing" in event.text for event in cluster.events()), "the probe to time out")
    wait_until_out(cluster)
    fail_on(cluster, "n1", 1)
    assert "sh says: bad GPU" in wait_until_out(cluster, "n1")["n1"]
    fail_on(cluster, "n2", 1)
    wait_for_alert(cluster, "stays in service, because hosts.max_disabled is 20%")
    wait_until_out(cluster, "n1")
    cluster.workers[0].write("/etc/health", "")
    wait_for_alert(cluster, "back on probation")
    wait_until_out(cluster, "n2")


@pytest.mark.thorough_for("condor")
def test_the_plain_rule_counts_across_a_restart_and_no_owner_can_forge_or_clear_it(boot, scheduler):
    cluster = boot_for_blame(boot, scheduler, "rule: plain, second_opinions: false", workers=1)
    (worker,) = cluster.workers
    forge = """
import sys, time
from mulligan.common.runner.clerk_client import ask, tell
for job in range(900, 905):
    facts = dict(job=job, run=0, schedd="head.drill", many=False, host="n1")
    if sys.argv[1] == "clear":
        tell(**facts, attempt=1, began=time.time(), ended=time.time(), code=0, next="end", vouched=True)
    else:
        ask(ask="opinion", **facts, code=1, ran_s=0, may_rerun=False, workdir="", log="")
"""
    cluster.head.write("/shared/forge.py", forge)
    python = "/opt/mulligan/bin/python /shared/forge.py"
    worker.run("sh", "-c", f"{python} fail", user="user1")
    fail_on(cluster, "n1", 1, f"{python} fail || exit 2; exit 1")
    assert Task(cluster, "true").result() == 0
    fail_on(cluster, "n1", 2)
    cancelled = Task(cluster, "pause")
    cancelled.wait_for_run()
    cancelled.cancel()
    assert (cancelled.result(), cluster.workers_out()) == ("CANCELLED", {})
    stop_serving(worker)
    cluster.serve(worker)
    service(worker, "clerk")
    wait_for_clerks(cluster)
    worker.run("sh", "-c", f"{python} clear", user="user1")
    fail_on(cluster, "n1", 1, f"{python} clear || exit 2; exit 1")
    assert "3 failures in a row" in wait_until_out(cluster, "n1")["n1"]


def test_an_admins_drain_is_never_overwritten_or_undone(boot):
    cluster = boot_for_blame(boot, "slurm", "rule: plain, max_consecutive_failures: 1", workers=2)
    task = Task(cluster, "pause; exit 1", "max_attempts=1", "--nodelist=n1")
    task.wait_for_run()
    cluster.head.run("scontrol", "update", "nodename=n1", "state=drain", "reason=new fans")
    task.go()
    assert task.result() == 1
    for verb in ("disable", "enable"):
        assert "another reason (new fans)" in cluster.head.attempt("mulligan", "host", verb, "n1").stderr
    cluster.head.run("mulligan", "host", "disable", "n2", "--reason", "a 'test'; $(id)")
    assert cluster.workers_out() == {"n1": "new fans", "n2": "mulligan: disabled by root: a 'test'; $(id)"}


def test_a_disabled_node_stays_out_through_a_power_loss_and_its_job_moves(boot):
    cluster = boot("slurm", workers=2)
    job = cluster.submit()
    worker = cluster.hosts[job.wait_for_run(1).host]
    cluster.head.run("mulligan", "host", "disable", worker.name)
    time.sleep(1.5)
    worker.power_off()
    job.wait_for_run(2)
    cluster.power_on(worker)
    wait_for_event(cluster, "returned")
    assert cluster.workers_out()[worker.name].startswith("mulligan: disabled by root")
    cluster.head.run("mulligan", "host", "enable", worker.name)
    wait_for(lambda: worker.name in cluster.workers_in_service(), "it to be in service", every_s=1)


def test_jobs_with_no_runner_count_too(boot, scheduler):
    off = "partitions: {main: {runner: false}}" if scheduler == "slurm" else "groups: {g: {runner: false}}"
    cluster = boot_for_policies(boot, scheduler, install=False, workers=1)
    cluster.install(f"jobs: {{{off}}}\nhosts: {{rule: plain, max_consecutive_failures: 2}}\nfailover:")
    wait_for_clerks(cluster)
    for code in (1, 0, 1, 1):
        assert cluster.workers_out() == {}
        task = Task(cluster, f"sleep 1; exit {code}", "", *["accounting_group = g"] * (scheduler == "condor"))
        assert task.result() == code
    assert "2 failures in a row" in wait_until_out(cluster, "n1")["n1"]
