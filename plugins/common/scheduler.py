"""What mulligan needs from a scheduler. Each adapter implements these; any call may raise NoAnswer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from .calls.reports import Errand, JobView
from .policy.blame import Strike
from .policy.records import Run, Scene, Start, Verdict
from .processes import Process
from .roles import Roles


class Queue(Protocol):
    """The scheduler's own view, as the watcher uses it. Every change can be repeated."""

    @property
    def whole_host(self) -> bool:
        """The scheduler can only fail a host with all its jobs."""

    @property
    def poll_s(self) -> float:
        """How often `out_of_touch` has to be asked."""

    @property
    def in_flight_s(self) -> float:
        """How long after a requeue the old run's launch or kill can still reach its host."""

    @property
    def release_command(self) -> str:
        """What undoes `hold`."""

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        """Those of these jobs that run on this host, and those that the scheduler has elsewhere."""

    def look(self, host: str) -> Scene:
        """All that runs on this host."""

    def out_of_touch(self) -> dict[str, list[Run]]:
        """By host, the runs that the scheduler's own timer is counting down."""

    def keep_away(self, hosts: Collection[str]) -> None:
        """Send no new work to exactly these hosts, where that leaves no trace."""

    def drop(self, verdict: Verdict, scene: Scene) -> None:
        """Force the requeue of the verdict's runs that are still in the scene."""

    def hold(self, run: Run, why: str) -> None:
        """Before `drop`, so that the job does not start again."""

    def hasten(self, verdict: Verdict, since_drop_s: float) -> bool:
        """Get the dropped jobs started again. Called until it returns True."""

    def readmit(self, verdict: Verdict) -> None:
        """Undo what `drop` did to the host, unless an admin has taken it over."""


class Worker(Protocol):
    """This host's part of the scheduler, as the guard uses it. None of it needs the network."""

    @property
    def whole_host(self) -> bool: ...

    def identity(self) -> tuple[str, int]:
        """The scheduler's name for this host, and the port of its daemon."""

    def starts(self) -> list[Start]:
        """Called several times a second, so it runs no command and never blocks."""

    def glance(self) -> object:
        """A value that changes when a start appears, at the cost of a system call or two."""

    def identify(self, starts: Sequence[Start]) -> dict[str, str]:
        """Job ids by key, for starts that came without one."""

    def release(self, killed: Sequence[Start]) -> None:
        """Make the daemon forget these starts."""

    def unstick(self, after_s: float) -> list[str]:
        """End the clean-up of jobs that has gone on for this long. Returns those jobs."""


class Repairs(Protocol):
    """Puts right what the scheduler does by itself after a fault."""

    def note_unstuck(self, host: str) -> None: ...

    def step(self) -> None: ...


class Diary(Protocol):
    """What an adapter tells the watcher in the middle of an errand."""

    def keep(self, errand: Errand) -> None:
        """Store it before a change that would have to be undone."""

    def note_rescue(self, errand: Errand, why: str) -> None:
        """Its job had ended, and has been put back in the queue."""


class Jobs(Protocol):
    """Single jobs, as their owners' commands, the watcher's desk and the clerk use them."""

    id_pattern: str
    id_example: str

    def find(self, job: str) -> list[JobView]:
        """One job, or all of an array or cluster."""

    def states(self, jobs: Collection[str]) -> dict[str, JobView]:
        """At least those of these that the scheduler still has."""

    def change(self, jobs: Sequence[JobView], settings: Mapping[str, str]) -> None: ...

    def resume(self, jobs: Sequence[JobView]) -> None: ...

    def hurry(self, errands: Sequence[Errand], diary: Diary) -> Iterator[tuple[Errand, float | None]]:
        """Take each a step on, and say in how many seconds the next is due."""

    def reasons(self) -> dict[str, str]:
        """Every worker, with the reason if it takes no jobs."""

    def can_run_elsewhere(self, job: str, host: str) -> bool:
        """Whether another host could take this job, now or once it is free."""

    def put_back(self, job: str, host: str, why: str) -> None:
        """Queue again what the scheduler has ended or held. `hurry` does the rest."""

    def spool_file(self, job: str) -> str:
        """Where the scheduler keeps a job's retained files, if it does."""

    def annotate(self, job: str, text: str) -> None:
        """Show the text with a job that we hold."""

    def is_ours(self, schedd: str) -> bool:
        """Whether a job that names this schedd is in the queue that these calls see."""

    def stand_ins(self) -> Collection[str]:
        """The accounts that run other users' jobs on this host."""

    def runs_here(self, job: str) -> bool: ...


class End(Struct, frozen=True):
    """How a job ended on this host. Code 0 is a success."""

    strike: Strike
    workdir: str = ""
    unlaunched: bool = False
    """The scheduler did not get as far as running it."""


class Gate(Protocol):
    """Whether a worker takes new jobs. The scheduler holds that, so an admin's own commands work on it too."""

    reaches_any_host: bool

    @property
    def host(self) -> str:
        """The scheduler's name for it."""

    def reason(self) -> str:
        """Why it takes none, whoever decided so. Empty if it takes jobs."""

    def close(self, reason: str) -> None: ...

    def open(self) -> None: ...

    def is_supervisor(self, process: Process, job: str, run: int) -> bool:
        """Whether this is the daemon that starts a job. If so, that job's runner speaks for it, and `ends` does not."""

    def ends(self, successes: bool) -> list[End]:
        """The successes and failures since the last call. Successes can be left out unless they are asked for."""

    def scratch_folders(self) -> list[str]:
        """Where the scheduler itself gives jobs room."""


class Finding(Struct, frozen=True):
    text: str
    fix: str = ""
    """Empty if all is well."""
    of_policies: bool = False
    """It bears on error policies, and not on failover."""


class Review(Struct, frozen=True):
    """What the live settings give."""

    timer_s: float
    native_recovery_s: float
    findings: list[Finding]


class Site(Protocol):
    """The scheduler's configuration, as `install` and `doctor` use it."""

    def is_worker(self) -> bool: ...

    def files(self, roles: Roles) -> dict[Path, bytes]:
        """The content that these files should have."""

    def activate(self, roles: Roles, changed: bool) -> None:
        """Bring this host's daemons, and its queue, in line with the files."""

    def review(self) -> Review: ...


class Fitting(Protocol):
    """What `install` needs to be safe, and `uninstall` to undo it. A file's content is None if it should not exist."""

    def is_running(self, roles: Roles) -> bool:
        """Whether there is a daemon to take new settings now."""

    def check(self, changes: Mapping[Path, bytes | None]) -> None:
        """Before they are made. Raises if the scheduler's own tools refuse the result."""

    def confirm(self, roles: Roles) -> None:
        """Once they are made, and before a daemon is told. Raises if they do not fit with the site's."""

    def reload(self, roles: Roles) -> None:
        """Bring the daemons and the queue in line with the files, whatever mulligan.yaml says."""

    def without_us(self, roles: Roles) -> dict[Path, bytes | None]:
        """The files as the site would have them, with its edits since."""

    def hand_back(self, roles: Roles, cleared: Collection[str]) -> list[str]:
        """Undo our marks on hosts and jobs, and say what stays. Lost hosts in `cleared` have no old copy left."""
