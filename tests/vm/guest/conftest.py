import os
import shutil
from pathlib import Path

import pytest

LOGS = Path("/payload/logs")


@pytest.fixture(scope="module")
def cluster(request):
    """Each file of checks has its own CLUSTERS and SETTINGS."""
    with request.module.CLUSTERS[os.environ["SCHEDULER"]]() as cluster:
        try:
            cluster.install(request.module.SETTINGS)
            yield cluster
        finally:
            for host in cluster.hosts.values():
                shutil.copytree(host.disk / "var/log", LOGS / host.name, ignore=shutil.ignore_patterns("journal"))
            shutil.copytree(cluster.lab.shared, LOGS / "shared")
            for event in cluster.events():
                print(f"{event.time:.1f} {event.host} {event.role}: {event.text}")
