"""The CPU seconds that a lab's processes have taken so far, by the kernel's own count: clock ticks miss short runs."""

import time
from collections.abc import Iterable

import psutil

from mulligan.common.failover.cgroups import V2
from mulligan.drill.cluster import Cluster


def processes_cpu_s(processes: Iterable[psutil.Process]) -> float:
    """With their threads that have ended, and without their children."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)  # as clock_getcpuclockid(3)


def cgroup_cpu_s(cluster: Cluster, name: str) -> float:
    """Of a host, or of a service such as `head/condor.service`, with the processes that have ended."""
    return int((cluster.lab.cgroups[V2] / name / "cpu.stat").read_text().split()[1]) / 1e6
