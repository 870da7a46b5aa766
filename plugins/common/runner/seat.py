"""What the runner needs from a scheduler while all goes well. None of it calls anything."""

from __future__ import annotations

import posix as os
import time

from .clerk_client import tell
from .disk import encode, exists
from .job import exit_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..policy.rules import Rules, Snapshot
    from .link import Link


class Leave(Exception):
    """The runner is to exit now, with this status in place of the job's."""

    def __init__(self, status: int) -> None:
        self.status = status


class Seat:
    """One run of a job on one host. Each adapter fills it in."""

    rules: Rules
    label: str
    """The id that its owner knows."""
    run: int
    """Greater for each later start by the scheduler."""
    host: str
    holder: str
    """A private folder around the scratch."""
    stop_signals: frozenset[int]
    owner = ""
    """Its name, where the job may run as another user."""
    schedd = ""
    attempt = 1
    rerun = False
    """An earlier run may have left attempts or files."""
    limit_at_s: float | None = None
    """When to look at the time limit, on the wall clock."""
    watched = True
    """False leaves the job to the scheduler, with only a scratch."""
    broadcasts = False
    pid_variable = ""
    second_opinions = False
    """Its failure says something about this host, and another host could be tried."""
    has_unsaved_files = False
    """Its scratch began with files that are nowhere else."""
    many = False
    """It is one of many from one submission."""

    def __init__(self, site: Snapshot, environment: dict[str, str]) -> None:
        self.site, self.environment = site, environment
        self.began_s = time.time()
        """When this attempt began."""

    @property
    def scratch(self) -> str:
        return f"{self.holder}/scratch"

    @property
    def identity(self) -> dict[str, object]:
        """As the clerk knows it."""
        job = {"job": self.label, "owner": self.owner, "schedd": self.schedd, "many": self.many}
        return {**job, "host": self.host, "run": self.run}

    def tell(self, **fields: object) -> None:
        tell(**self.identity, **fields)

    def record(self, **fields: object) -> None:
        """Of this attempt."""
        self.tell(attempt=self.attempt, began=self.began_s, **fields)

    def record_end(self, status: int, blame: str, why: str, step: str, **more: object) -> None:
        self.record(**{"ended": time.time(), **more}, code=exit_code(status), blame=blame, why=why, next=step)

    def error_file(self) -> str:
        try:
            return os.readlink("/proc/self/fd/2")
        except OSError:
            return ""

    def owners_error_file(self) -> str:
        """Where its owner finds that once the job has ended."""
        return self.error_file()

    def workdir(self) -> str:
        try:
            return os.getcwd()
        except OSError:
            return ""

    def job_environment(self) -> dict[str, str]:
        return self.environment | {"MULLIGAN_SCRATCH": self.scratch, "MULLIGAN_ATTEMPT": str(self.attempt)}

    def make_scratch(self) -> None:
        """Again before each attempt: the last one may have removed it."""
        for folder in (self.holder, self.scratch):
            if not exists(folder):
                os.mkdir(folder, 0o700)

    def memory_kills(self) -> tuple[int, int]:
        """So far: in the whole job on this host, and those that the scheduler will fail this run for."""
        return 0, 0

    def arrive(self) -> None:
        """The first step. Raises Leave if the scheduler has started the runner anew only to let it finish leaving."""

    def leave(self) -> None:
        """The last step before the runner exits."""

    def link(self) -> Link:
        raise NotImplementedError


def say(text: str) -> None:
    """In the job's error output."""
    try:
        os.write(2, encode(f"mulligan: {text}\n"))
    except OSError:
        return
