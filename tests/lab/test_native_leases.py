"""Lease tuning, with no etcd and no guard."""

import re
import time

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.sites import load_conf
from tests.lab.steps import assert_one_after_the_other, assert_unharmed, start

CONFIG = "/etc/mulligan/mulligan.yaml"
ROUTER = """
if defined IS_HEAD
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
endif
JOB_ROUTER_POLLING_PERIOD = 2
JOB_ROUTER_ROUTE_NAMES = Local
JOB_ROUTER_ROUTE_Local @=end
  UNIVERSE vanilla
  REQUIREMENTS WantRoute =?= true
  SET WantRoute false
  DELETE JobLeaseDuration
@end
"""


def lease(cluster, job_id):
    return cluster.head.run("condor_q", job_id, "-af", "JobLeaseDuration").strip()


def worst_case(cluster):
    text = cluster.head.attempt("mulligan", "doctor").stdout
    number, unit = re.search(r"scheduler's own timers: ([\d.]+) (s|min)", text).groups()
    return float(number) * {"s": 1, "min": 60}[unit]


def install_everywhere(cluster, settings):
    cluster.distribute(f"{settings}\nfailover:")
    cluster.each(cluster.hosts.values(), lambda host: host.run("mulligan", "install"))


def test_condor_jobs_get_the_lease_unless_their_owner_chose_one(boot):
    cluster = boot("condor", install=False, workers=1, lease_hosts=(), extra="NEGOTIATOR_CYCLE_DELAY = 1\n" + ROUTER)
    head = cluster.head
    head.write("/etc/condor/config.d/40-head.conf", "IS_HEAD = true\n")
    running, _ = start(cluster)
    queued, chosen = cluster.submit("hold = true"), cluster.submit("hold = true", "job_lease_duration = 900")
    install_everywhere(cluster, "condor: {lease: 5m}")
    assert [lease(cluster, job.id) for job in (running, queued, chosen)] == ["2400", "300", "900"]
    assert lease(cluster, cluster.submit("hold = true").id) == "300"
    assert lease(cluster, cluster.submit("hold = true", "job_lease_duration = 2400").id) == "2400"

    stock_client = [
        "env",
        "_CONDOR_JOB_DEFAULT_LEASE_DURATION=2400",
        "_CONDOR_SUBMIT_ATTRS=",
        "condor_submit",
        "-terse",
        "-",
    ]
    remote = head.run(
        *stock_client, user="user1", input="executable = /bin/true\ninitialdir = /shared\nhold = true\nqueue"
    )
    assert lease(cluster, remote.split()[0]) == "300"

    source = cluster.submit("MY.WantRoute = true", "requirements = MY.WantRoute =!= true")
    query = ["condor_q", "-allusers", "-constraint", f'RoutedFromJobId == "{source.id}"', "-af", "JobLeaseDuration"]
    assert wait_for(lambda: head.run(*query).strip(), "the job router", every_s=0.5) == "300"

    head.run("sed", "-i", "s/lease: 5m/lease: 4m/", CONFIG)
    head.run("mulligan", "install")
    assert [lease(cluster, job.id) for job in (running, queued, chosen)] == ["2400", "240", "900"]
    assert_unharmed(cluster, running)
    head.run("condor_vacate_job", running.id)
    wait_for(lambda: head.run("condor_reschedule") and running.runs()[1:], "the job's next start", 90, every_s=2)
    assert lease(cluster, running.id) == "240"

    head.run("sed", "-i", "/lease: 4m/d", CONFIG)
    head.run("mulligan", "install")
    assert [lease(cluster, job.id) for job in (queued, chosen)] == ["2400", "900"]


@pytest.mark.thorough
def test_a_short_condor_lease_recovers_a_cut_job_in_the_time_that_doctor_gives_and_only_once(boot):
    cluster = boot("condor", install=False, workers=2, lease_hosts=(), extra="NEGOTIATOR_INTERVAL = 20")
    cluster.distribute()
    assert 3000 < worst_case(cluster) < 3600
    install_everywhere(cluster, "condor: {lease: 1m}")
    wait_for(lambda: worst_case(cluster) < 200, "the workers to report their timers", every_s=1)
    job, worker = start(cluster)
    time.sleep(2)  # the shadow's timer starts with the starter's first update
    worker.cut_cable()
    job.wait_for_run(2, timeout_s=worst_case(cluster) + 10)
    time.sleep(2)
    assert job.runs()[0][-1].time < job.runs()[1][0].time


def test_slurm_takes_the_node_timeout_and_requeue_delay_and_gives_them_back(boot):
    site = "SchedulerParameters=sched_interval=5 # the site's\nslurmdtimeout = 400"
    cluster = boot("slurm", install=False, workers=2, lease_hosts=(), extra=site)
    original = cluster.head.run("cat", "/etc/slurm/slurm.conf")
    install_everywhere(cluster, "slurm: {lease: 1m}")
    wait_for(lambda: "cred_expire=30" in cluster.head.attempt("scontrol", "show", "config").stdout, "the new settings")
    assert re.search(r"SlurmdTimeout += 60 sec", cluster.head.run("scontrol", "show", "config"))
    assert cluster.head.attempt("sinfo").stderr == ""
    if "22.05" in cluster.head.run("scontrol", "--version"):
        assert "restart each slurmd, then slurmctld" in cluster.head.attempt("mulligan", "doctor").stdout
        assert worst_case(cluster) > 200
        load_conf(cluster)
    job, worker = start(cluster)
    worker.power_off()
    assert worst_case(cluster) < 150
    job.wait_for_run(2, timeout_s=worst_case(cluster) + 10)
    assert_one_after_the_other(job)

    cluster.head.run("sed", "-i", "s/.*lease: 1m.*/jobs: {runner: false}/", CONFIG)
    cluster.head.run("mulligan", "install")
    assert cluster.head.run("cat", "/etc/slurm/slurm.conf") == original


@pytest.mark.thorough_for("condor")
def test_doctor_refuses_timers_that_could_run_a_guarded_job_twice(boot, scheduler):
    cluster = boot(scheduler, workers=1)
    if scheduler == "slurm":
        cluster.head.run("sh", "-c", "echo SlurmdTimeout=10 >>/etc/slurm/slurm.conf; scontrol reconfigure")
    else:
        cluster.head.write("/etc/condor/config.d/60-site.conf", "JOB_DEFAULT_LEASE_DURATION = 20\n")
        cluster.head.run("condor_reconfig")
    wait_for(lambda: "run it twice" in cluster.head.attempt("mulligan", "doctor").stdout, "the refusal", 20, 0.5)
    assert cluster.head.attempt("mulligan", "doctor").returncode == 1
