import pytest


@pytest.fixture(params=[True, False], ids=["whole-host", "job-by-job"])
def whole_host(request):
    """Slurm fails a node with all its jobs, and HTCondor gives up one job at a time."""
    return request.param
