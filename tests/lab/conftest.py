"""Every test here runs real daemons, on a cluster of its own."""

import os
from contextlib import ExitStack

import pytest

from mulligan.common.failover.cgroups import V1_FREEZER, Hierarchies
from mulligan.drill.image import RELEASE, ensure_image
from mulligan.drill.schedulers import CLUSTERS, SlurmClusterWithCgroups

KINDS = CLUSTERS | {"slurm-cgroups": SlurmClusterWithCgroups}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.callspec.id in mark.args for mark in item.iter_markers("thorough_for")):
            item.add_marker(pytest.mark.thorough)


@pytest.fixture(scope="session")
def image():
    if os.geteuid() != 0:
        pytest.fail("The lab needs root. Run the tests with sudo, or leave out tests/lab.")
    return ensure_image()


@pytest.fixture(params=list(CLUSTERS))
def scheduler(request):
    return request.param


@pytest.fixture
def boot(image):
    """Boots a cluster and, unless `install` is False, arms it. A failed test prints the audit records."""
    with ExitStack() as stack:

        def boot(kind, install=True, settings="", **options):
            if kind == "condor" and not RELEASE.has_condor:
                pytest.skip("Debian 12 has no HTCondor")
            if kind == "slurm-cgroups" and V1_FREEZER not in Hierarchies().mounts:
                pytest.skip("this machine has no cgroup v1 freezer; tests/vm covers Slurm's cgroup v2 tracking")
            cluster = stack.enter_context(KINDS[kind](image, **options))
            stack.callback(
                lambda: print(*(f"{e.time:.2f} {e.host} {e.role}: {e.text}" for e in cluster.events()), sep="\n")
            )
            if install:
                cluster.install(settings)
            return cluster

        yield boot
