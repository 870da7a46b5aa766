import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import assert_unharmed, kinds_of_events, start, stop_serving, wait_for_event

CONFIG = "/etc/mulligan/mulligan.yaml"


def snapshot(host):
    return host.run("sh", "-c", "find /etc -type f -printf '%p %T@ %m\n' | sort")


def doctor(host):
    done = host.attempt("mulligan", "doctor")
    return done.returncode, done.stdout


def edit(host, old, new):
    text = host.run("cat", CONFIG)
    assert old in text
    host.write(CONFIG, text.replace(old, new))


@pytest.mark.thorough_for("condor")
def test_install_works_in_any_order_twice_and_under_a_running_job(boot, scheduler):
    cluster = boot(scheduler, install=False, workers=2)
    job, worker = start(cluster)
    cluster.distribute()
    before = snapshot(cluster.head)
    plan = cluster.head.run("mulligan", "install", "--dry-run")
    assert {"slurm": "+SchedulerParameters=batch_sched_delay=0", "condor": "+SHADOW_WORKLIFE = 0"}[scheduler] in plan
    assert snapshot(cluster.head) == before

    last = next(other for other in cluster.workers if other is not worker)
    for host in (worker, cluster.hosts["login2"]):
        cluster.install_on(host)
    status, text = doctor(worker)
    assert status == 1
    assert "FAIL  watcher" in text
    assert "FAIL  etcd" in text
    for host in (cluster.head, cluster.hosts["login1"]):
        cluster.install_on(host)
    wait_for(lambda: doctor(cluster.head)[1].count("FAIL") == 1, "all but one worker to be armed", every_s=0.5)
    status, text = doctor(cluster.head)
    assert status == 1
    assert f"FAIL  {last.name}" in text
    assert "Fix: Copy the files of `mulligan export` there" in text
    cluster.install_on(last)
    cluster.wait_until_armed()
    assert doctor(worker)[0] == 0
    assert "3 of 3 members" in worker.run("mulligan", "status")

    for host in (cluster.head, worker):
        before = snapshot(host)
        output = host.run("mulligan", "install")
        assert "up to date" in output
        assert "Start `mulligan serve`" in output
        assert snapshot(host) == before
    assert "already runs" in worker.attempt("mulligan", "serve").stderr
    assert_unharmed(cluster, job)
    worker.power_off()
    job.wait_for_run(2, timeout_s=40)


def test_a_wrong_config_gets_one_message_and_changes_nothing(boot):
    cluster = boot("slurm", install=False, workers=1)
    cluster.distribute()
    head, good = cluster.head, cluster.head.run("cat", CONFIG)

    def assert_refused(*words):
        before = snapshot(head)
        for command in ("install", "serve", "doctor", "status"):
            done = head.attempt("mulligan", command)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
            assert all(word in done.stderr for word in (CONFIG, *words))
        assert snapshot(head) == before
        head.write(CONFIG, good)

    edit(head, "# min_wait: 2s", "min_wiat: 3s")
    assert_refused("failover.min_wiat", "Change it to min_wait")
    edit(head, "# min_wait: 2s", "min_wait: soon")
    assert_refused("failover.min_wait", "such as 3s")
    edit(head, ', "login2"', "")
    assert_refused("failover.lease_hosts", "Name 3 or 5 hosts")
    head.run("rm", "/etc/mulligan/keys/host-head.pem")
    assert_refused("failover.lease_hosts", "/etc/mulligan/keys/host-head.pem", "mulligan init")
    head.run("mulligan", "init", "slurm")
    head.run("mulligan", "install")


def test_observe_mode_records_the_move_and_changes_nothing(boot):
    cluster = boot("slurm", install=False, workers=2)
    conf = cluster.head.run("cat", "/etc/slurm/slurm.conf")
    cluster.head.run("mulligan", "init", "slurm", "--observe", "--lease-hosts", "head,login1,login2")
    cluster.distribute()
    cluster.each(cluster.hosts.values(), cluster.install_on)
    wait_for(lambda: "n1, n2: it is in observe mode" in doctor(cluster.head)[1], "the guards", every_s=0.5)
    job, worker = start(cluster)
    worker.cut_cable()
    wait_for(lambda: any(f"would move job {job.id}" in event.text for event in cluster.events()), "the record")
    time.sleep(2)
    assert_unharmed(cluster, job, longest_pause_s=2)
    assert not {"frozen", "verdict"} & kinds_of_events(cluster)
    changes = {event.text for event in cluster.events() if event.kind == "change"}
    assert changes == {"note whether this host is a worker: /var/lib/mulligan/worker"}
    assert cluster.head.run("cat", "/etc/slurm/slurm.conf") == conf


@pytest.mark.thorough
def test_failover_works_on_a_sites_own_etcd(boot):
    cluster = boot("slurm", workers=2, lease_hosts=("login1", "login2", "login3"))
    # The lease hosts go on as they are, and stand for the site's cluster.
    endpoints = ", ".join(f"https://{name}:7379" for name in cluster.lease_hosts)
    files = "ca_file: keys/ca.crt, cert_file: keys/client.pem, key_file: keys/client.pem"
    for host in (cluster.head, *cluster.workers):
        stop_serving(host)
        edit(host, 'lease_hosts: ["login1", "login2", "login3"]', f'etcd: {{endpoints: "{endpoints}", {files}}}')
        cluster.install_on(host)
    cluster.wait_until_armed()
    job, worker = start(cluster)
    worker.power_off()
    wait_for_event(cluster, "verdict")
    job.wait_for_run(2, timeout_s=30)
