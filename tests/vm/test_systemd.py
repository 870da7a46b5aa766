"""What namespaces cannot show: systemd, pure cgroup v2, and the schedulers' own cgroups. The checks are in guest/.

Run as root, with `pytest -m vm tests/vm`. On Debian it needs debootstrap, e2fsprogs and qemu-system-x86.
Each test takes 4 to 8 minutes.
"""

import pytest

from .machine import run_checks


@pytest.mark.vm
@pytest.mark.parametrize("scheduler", ["slurm", "condor"])
def test_failover_on_a_systemd_worker(scheduler, tmp_path):
    run_checks(scheduler, tmp_path, "--exitfirst", "guest/checks.py")


@pytest.mark.vm
@pytest.mark.parametrize("role", ["worker", "controller"])
def test_the_hardened_service_does_its_work_and_outlasts_a_reboot(role, tmp_path):
    run_checks("slurm", tmp_path, f"guest/service_on_{role}.py", boots=2)
