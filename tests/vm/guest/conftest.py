import os
import shutil
from pathlib import Path

import pytest

from .clusters import CLUSTERS

# Long enough to see a lease lapse, and then heal the cut within the wait.
SETTINGS = "failover:\n  min_wait: 8s"
LOGS = Path("/payload/logs")


@pytest.fixture(scope="session")
def cluster():
    with CLUSTERS[os.environ["SCHEDULER"]]() as cluster:
        try:
            cluster.install(SETTINGS)
            yield cluster
        finally:
            for host in cluster.hosts.values():
                shutil.copytree(host.disk / "var/log", LOGS / host.name, ignore=shutil.ignore_patterns("journal"))
            for event in cluster.events():
                print(f"{event.time:.1f} {event.host} {event.role}: {event.text}")
