"""The facts that guard, watcher and scheduler exchange."""

import math
from enum import Enum

from msgspec import Struct


class Start(Struct, frozen=True):
    """A job's processes on a worker."""

    key: str
    job: str | None
    began_s: float
    """Since boot."""
    supervisors: tuple[tuple[int, float], ...]
    """The scheduler's daemons that the job descends from: process id, and when it began."""
    freeze_supervisors: bool
    mark: str
    """A pattern for the entry in its environment that a daemonized child keeps."""
    any_mark: str
    """How that entry begins in every job."""
    cgroup: str
    """A pattern for the start of the path of the scheduler's own cgroup for it."""

    @property
    def label(self) -> str:
        """As its owner knows it."""
        return self.job.rpartition("#")[2] if self.job else self.key


class Run(Struct, frozen=True):
    """One start of a job, as the scheduler sees it."""

    job: str
    number: int
    """Greater for each later start of the job."""
    label: str
    """The id that its owner knows."""
    age_s: float
    timer_s: float
    """The silence after which the scheduler itself gives it up."""
    pinned: str = ""
    """Why it cannot be requeued."""
    wide: bool = False
    """It has other hosts too."""
    lost_after_s: float | None = None
    """The wait that its owner asked for."""
    elsewhere: str = ""
    """Where the job is, if that is not the host that asked."""
    ending: bool = False
    """The scheduler is only waiting for it to go. If that is for a requeue, `number` is already the next start's."""
    owner: str = ""


class Duplicate(Struct, frozen=True):
    """A start that a guard has ended because the scheduler had a later one."""

    job: str
    host: str
    number: int | None
    later: Run
    overlap_s: float

    @property
    def text(self) -> str:
        both = f"both ran for {self.overlap_s:.0f} s" if self.overlap_s else "they never ran at once"
        return f"an old copy was still on {self.host} with the job on {self.later.elsewhere or self.host}; {both}"


class Scene(Struct, frozen=True):
    """A host, as the scheduler sees it."""

    runs: tuple[Run, ...]
    excuse: str = ""
    """Why its silence is no failure."""
    site_reason: str = ""
    """Why an admin took it out."""


class Waits(Struct, frozen=True):
    """A guard's promise: each job is frozen this long after its last confirmed renewal. None means never."""

    default_s: float
    by_job_s: dict[str, float | None] = {}

    def of(self, job: str | None) -> float | None:
        return self.default_s if job is None else self.by_job_s.get(job, self.default_s)


class Pace(Struct, frozen=True):
    """How often a guard renews, and the timers that follow from that."""

    renew_s: float = 0.4

    @property
    def lease_s(self) -> int:
        """It outlasts one lost renewal and an election in etcd. No wait is shorter."""
        return math.ceil(2 * self.renew_s + 1)

    @property
    def overdue_s(self) -> float:
        """After this long without etcd, the guard calls the watcher."""
        return self.renew_s + max(0.4, self.renew_s / 2)

    def timeout_s(self) -> float:
        """For a call to reach etcd or the watcher."""
        return max(0.6, self.renew_s / 2)

    def retry_s(self, hurried: bool = True) -> float:
        return self.renew_s * (0.25 if hurried else 1.5)


class Terms(Struct, frozen=True):
    """What a guard publishes. The watcher takes its waits from here, so hosts need share no clock and no config."""

    boot_id: str
    address: str
    port: int
    waits: Waits
    unarmed: str = ""
    """Why this guard freezes nothing, and the fix."""
    observe: bool = False
    unprobed: tuple[str, ...] = ()
    """The watchers whose probe has never reached it. Silence tells them nothing."""
    serial: int = 0
    """Of the last `pause` or `unpause` that the guard knew of."""
    pace: Pace = Pace()
    """The lease that these terms were published with is no shorter than its own."""


class Stage(str, Enum):
    HELD = "held"
    """Frozen ahead of the scheduler's own timer. The only stage that can be withdrawn."""
    ASKED = "asked"
    """After a reboot: the guard is to strike out any job that runs there now, and so decide."""
    DECIDED = "decided"
    DROPPED = "dropped"
    """The scheduler has forgotten these starts, so their death cannot fail a job."""
    CLEARED = "cleared"


class Verdict(Struct, frozen=True):
    id: str
    host: str
    boot_id: str
    runs: tuple[Run, ...]
    stage: Stage
    reason: str
    site_reason: str = ""
    forced: bool = True
    """False if the scheduler's timer did the requeue."""
    rebooted: bool = False
    """The host came back with a new boot id, which proves these starts dead. It may name none."""
    proved: bool = False
    """An admin or the power state has said that the host is dead."""
    watcher: str = ""
    """The access point whose jobs it names, where there are several."""

    @property
    def labels(self) -> str:
        return show_jobs(self.runs)

    def still_running(self, scene: Scene) -> list[Run]:
        named = {(run.job, run.number) for run in self.runs}
        return [run for run in scene.runs if (run.job, run.number) in named]


class HostRecord(Struct, frozen=True):
    """All that etcd holds about a worker."""

    terms: Terms | None = None
    revision: int = 0
    """Of the terms. A guard rewrites them whenever it takes a lease."""
    lease: int = 0
    verdicts: tuple[Verdict, ...] = ()


def show_jobs(runs: tuple[Run, ...]) -> str:
    labels = ", ".join(run.label for run in runs[:8]) + (f" and {len(runs) - 8} more" if len(runs) > 8 else "")
    return f"job {labels}" if len(runs) == 1 else f"jobs {labels}" if runs else "no job"
