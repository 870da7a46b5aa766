"""Error policies when the kernel kills a job for its memory. See guest/memory.py, and test_systemd.py for the needs."""

import pytest

from .machine import run_checks


@pytest.mark.vm
@pytest.mark.parametrize("scheduler", ["slurm", "condor"])
def test_policies_after_out_of_memory_kills(scheduler, tmp_path):
    run_checks(scheduler, tmp_path, "guest/memory.py")
