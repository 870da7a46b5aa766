"""An HTCondor job that was matched to a worker just before it fell silent. The schedd alone takes 20 minutes."""

import pytest

from mulligan.drill.lab import wait_for
from tests.lab.steps import service, stop_serving

pytestmark = pytest.mark.thorough


def wait_for_schedd_to_log(cluster, text):
    log = cluster.head.disk / "var/log/condor/SchedLog"
    wait_for(lambda: text in log.read_text(), f"the schedd to log {text!r}", 120)


def match_to_n1(cluster, option):
    """A job whose claim n1 does not answer, and which the schedd has left out of its list."""
    job = cluster.submit(option)
    wait_for_schedd_to_log(cluster, "1 jobs matched")
    cluster.submit('requirements = Machine == "n2.drill"').wait_for_run(1)  # a new job has the list rebuilt
    return job


def test_a_job_whose_claim_fails_on_a_lost_worker_runs_on_another(boot):
    cluster = boot("condor", workers=2)
    watcher = service(cluster.head, "watcher")
    watcher.suspend()
    cluster.hosts["n1"].power_off()
    job = match_to_n1(cluster, 'rank = Machine == "n1.drill"')
    watcher.resume()
    wait_for_schedd_to_log(cluster, f"{job.id}) deleted")
    assert job.wait_for_run(1, timeout_s=90).host == "n2"


@pytest.mark.parametrize("watcher_restarts", [False, True])
def test_a_job_whose_claim_is_granted_under_the_bar_runs_once_the_worker_is_back(boot, watcher_restarts):
    cluster = boot("condor", workers=2)
    head, n1 = cluster.head, cluster.hosts["n1"]
    (startd,) = (process for process in n1.processes("condor") if process.name() == "condor_startd")
    startd.suspend()
    job = match_to_n1(cluster, 'requirements = Machine == "n1.drill"')
    n1.cut_cable()
    wait_for(lambda: n1.name not in cluster.workers_in_service(), "the bar", every_s=0.3)

    watcher = service(head, "watcher")
    stop_serving(head) if watcher_restarts else watcher.suspend()
    n1.heal_cable()
    startd.resume()
    wait_for_schedd_to_log(cluster, f"{job.id}) deleted")
    assert not job.runs()
    cluster.serve(head) if watcher_restarts else watcher.resume()
    assert job.wait_for_run(1, timeout_s=45).host == n1.name
