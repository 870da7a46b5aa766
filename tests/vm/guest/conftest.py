import os
import shutil
from pathlib import Path

import pytest

from .reboot import SAVED, revived

LOGS = Path("/payload/logs")


@pytest.fixture(scope="module")
def cluster(request):
    """Each file of checks has its own CLUSTERS and SETTINGS."""
    cluster, rebooted = request.module.CLUSTERS[os.environ["SCHEDULER"]](), SAVED.exists()
    with revived(cluster) if rebooted else cluster:
        try:
            if not rebooted:
                cluster.install(request.module.SETTINGS)
            yield cluster
        finally:
            ignore = shutil.ignore_patterns("journal", "README")
            for host in cluster.hosts.values():
                shutil.copytree(host.disk / "var/log", LOGS / host.name, ignore=ignore, dirs_exist_ok=True)
            shutil.copytree(cluster.lab.shared, LOGS / "shared", dirs_exist_ok=True)
            for event in cluster.events():
                print(f"{event.time:.1f} {event.host} {event.role}: {event.text}")
