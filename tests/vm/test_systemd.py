"""What namespaces cannot show: systemd, pure cgroup v2, and the schedulers' own cgroups. See guest/checks.py.

Run as root, with `pytest -m vm tests/vm`. On Debian it needs debootstrap, e2fsprogs and qemu-system-x86.
Each scheduler takes 4 to 8 minutes.
"""

import pytest

from .machine import run_checks


@pytest.mark.vm
@pytest.mark.parametrize("scheduler", ["slurm", "condor"])
def test_failover_on_a_systemd_worker(scheduler, tmp_path):
    run_checks(scheduler, tmp_path, "--exitfirst", "guest/checks.py")
