"""A cluster that is large for its lease hosts. Here, three workers and three renewals a second."""

import json

from mulligan.drill.image import VENV
from mulligan.drill.lab import wait_for
from tests.lab.steps import assert_one_after_the_other, start, wait_for_event

WRITE_AND_READ_BACK = """
from mulligan.common.config_file import load_setup
from mulligan.common.failover.etcd import Etcd, put
from mulligan.common.failover.store import member_urls
from mulligan.common.keys import etcd_context
from mulligan.common.paths import CONFIG_DIR

setup = load_setup(CONFIG_DIR)
etcd = Etcd(member_urls(setup), etcd_context(setup), 30)
for batch in range(25):
    etcd.transact([], [put(f"/test/{batch * 100 + number:04}", b"") for number in range(100)])
print(*(entry.key.decode() for entry in etcd.read_prefix("/test/")[0]))
"""


def test_guards_slow_down_by_themselves_and_a_cut_still_moves_the_job_once(boot):
    cluster = boot("slurm", settings="failover:\n  max_renewals: 3")

    def waits_s():
        return [worker["wait_s"] for worker in json.loads(cluster.head.run("mulligan", "status", "--json"))["workers"]]

    wait_for(lambda: waits_s() == [3, 3, 3], "the slower pace", every_s=1)
    assert "renew only every 1 s, so no wait is under 3 s" in cluster.head.attempt("mulligan", "doctor").stdout
    job, worker = start(cluster)
    cut = worker.cut_cable()
    assert job.wait_for_run(2).time > cut + 3
    worker.heal_cable()
    wait_for_event(cluster, "killed", worker.name)
    assert_one_after_the_other(job)

    keys = cluster.head.run(f"/{VENV}/bin/python", "-c", WRITE_AND_READ_BACK).split()
    assert keys == [f"/test/{number:04}" for number in range(2500)]
