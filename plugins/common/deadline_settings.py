"""The `deadline` section of mulligan.yaml, and the other settings that mean nothing on Deadline."""

import re
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec import Struct, field

from .config_values import BadValue

if TYPE_CHECKING:
    from .config import Config

_FULL_PATH = re.compile(r"(/|~|\$[\w{]|%\w+%|[A-Za-z]:[\\/]).*")
_NO_RUNNER = "no runner wraps a Deadline task"
_NO_PROBE = "the Deadline plugin runs no probe"
_MEANINGLESS = {
    "other_controllers": "one host sends Deadline's alerts",
    "failover": "Deadline requeues the tasks of a stalled Worker by itself",
    **{f"jobs.{name}": _NO_RUNNER for name in ("scratch_dir", "retain_dir", "retain_for", "retain_size")},
    **dict.fromkeys(("jobs.no_retry_on", "jobs.snapshot_files"), _NO_RUNNER),
    **dict.fromkeys(("jobs.partitions", "jobs.groups"), "the Deadline plugin reads no pool or group"),
    **dict.fromkeys(("slurm.lease", "condor.lease"), "mulligan leaves Deadline's timers alone"),
    **dict.fromkeys(("jobs.history_for", "jobs.history_size"), "Deadline keeps a job's reports"),
    **{f"hosts.{name}": _NO_PROBE for name in ("mounts", "health_command", "probe_timeout", "probation")},
}


class StateDirs(Struct, frozen=True):
    """Where a Worker keeps its count. Its own host expands `~` and variables."""

    linux: str = "/var/tmp"
    macos: str = "/Users/Shared"
    windows: str = "%PROGRAMDATA%"


class Deadline(Struct, frozen=True):
    shared_dir: str = ""
    worker_group: str = ""
    state_dirs: StateDirs = field(default_factory=StateDirs)


def check_deadline(config: "Config") -> None:
    section = config.deadline
    if config.scheduler != "deadline":
        if section != Deadline():
            raise BadValue("deadline", f"the scheduler is {config.scheduler}. Remove this section")
        return
    if section.shared_dir and not (section.shared_dir.startswith("/") and section.shared_dir.isprintable()):
        raise BadValue("deadline.shared_dir", "write its full path on this host")
    for name in StateDirs.__struct_fields__:
        if not _FULL_PATH.fullmatch(getattr(section.state_dirs, name)):
            raise BadValue(f"deadline.state_dirs.{name}", "write a full path on the Worker's own disk")
    stock = type(config)("deadline", config.controller)
    for key, why in _MEANINGLESS.items():
        if attrgetter(key)(config) != attrgetter(key)(stock):
            raise BadValue(key, f"{why}. Remove it")
    if (config.jobs.error_policy or "").lower() == "restart":
        raise BadValue("jobs.error_policy", "Deadline cannot restart a task in place. Remove it")
