"""A short soak. `mulligan drill chaos` runs the long one."""

from mulligan.drill.chaos import SETTINGS, Soak, make_cluster
from mulligan.drill.schedulers import CLUSTERS

SEED = 309
"""Its first five faults include a power loss and two cuts over the wait, and its jobs an array and a two-node job."""


def test_a_short_soak_loses_and_doubles_no_job(image, scheduler):
    with make_cluster(CLUSTERS[scheduler], image) as cluster:
        cluster.install(SETTINGS)
        soak = Soak(cluster, SEED, faults=5, jobs=18, show=print)
        findings = soak.run(patience_s=30)
        assert findings.promises_kept, f"{findings}. The logs are in {soak.save_logs()}"
        assert len(soak.inflicted) == 5
        assert findings.restarted
