"""Where mulligan keeps its files on a cluster host."""

from pathlib import Path

CONFIG_DIR = Path("/etc/mulligan")
STATE_DIR = Path("/var/lib/mulligan")
LOG_DIR = Path("/var/log/mulligan")
RUN_DIR = Path("/run/mulligan")
"""Emptied by a reboot, as are the jobs that its files describe."""
LAUNCH_DIR = Path("/usr/libexec/mulligan")
"""What the scheduler runs around each job. It is outside the package, and lets the job through without one."""
LAUNCHER = LAUNCH_DIR / "launch"
DOUBT_MARK = RUN_DIR / "doubt"
"""While it is there, a job that starts may already have been moved, and gives the guard time to freeze it."""
WORKER_MARK = STATE_DIR / "worker"
"""Left by `install`. At boot, a configless or dynamic Slurm node shows no other sign of being a worker."""
