"""What runners, clerks, the watcher and the owners' commands exchange about jobs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..policy.attempts import AVOID_HOST_S, SECOND_OPINION_WAIT_S, Standing

JobId = Annotated[str, Meta(pattern=r"\A[0-9]{1,10}([_.][0-9]{1,10})?\Z")]
JobIds = Annotated[str, Meta(pattern=r"\A[0-9]{1,10}([_.+][0-9]{1,10}|_\[[0-9,-]{1,200}\])?\Z")]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Time = Annotated[float, Meta(ge=0, lt=2**35)]
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.@$-]{0,253}\Z")]
Text = Annotated[str, Meta(max_length=4096)]
Stage = Literal["kept", "warning", "warned", "removing", "removed"]
Outcome = Literal["done", "absent", "failed"]
JobState = Literal["queued", "running", "ending", "held", "retained", "finished"]


class Report(Struct, frozen=True, omit_defaults=True):
    """A runner's word on one attempt, sent at its start and at its end. An owner can forge it for their own jobs."""

    job: JobId
    host: Name
    owner: str = ""
    user: str = ""
    """The account that it ran as. The clerk fills in both."""
    run: Count = 0
    attempt: Count = 0
    """0 in a report that is only about files."""
    began: Time = 0
    ended: Time | None = None
    code: Count | None = None
    blame: Literal["", "job", "host", "scheduler"] = ""
    why: Text = ""
    next: Literal["", "end", "restart", "requeue", "retain"] = ""
    files: Text = ""
    root: Text = ""
    stranded: bool = False
    log: Text = ""
    """The job's error output."""
    cleared: bool = False
    """It has deleted the files that it had saved."""
    schedd: Name = ""
    many: bool = False
    """It is one of many from one submission."""
    second_opinion: bool = False
    spent: bool = False
    """It has no attempt left."""
    overtaken: bool = False
    """The scheduler had this run as over while it still ran."""
    vouched: bool = False
    """The clerk has seen that the sender is the process that the scheduler started for a job."""

    @property
    def succeeded(self) -> bool:
        return self.vouched and self.ended is not None and self.code == 0 and self.next == "end"

    @property
    def is_urgent(self) -> bool:
        """Its job waits for the watcher."""
        return self.next in ("requeue", "retain") or self.overtaken

    @property
    def is_routine(self) -> bool:
        """A start, or the success of a first run. Most reports are, and no job waits for one."""
        return (self.ended is None or self.code == 0) and not (self.root or self.cleared or self.is_urgent)


class Kept(Struct, frozen=True):
    """A job's retained files."""

    job: str
    owner: str
    user: str
    path: str
    root: str
    saved_on: str
    stranded: bool
    log: str
    until_s: float
    orphan: bool
    """The job has left the queue. If that is because it could not be held, only their age ends them."""
    stage: Stage = "kept"
    tried: tuple[str, ...] = ()
    """The hosts that could not reach them at this stage."""

    @property
    def key(self) -> str:
        return "\n".join((self.user, self.saved_on if self.stranded else "", self.job, self.root))


class Chore(Struct, frozen=True):
    """For a clerk to do as `user`: add `text` to the file at `path` or, with no text, delete `path`."""

    key: str
    user: str
    path: str
    text: str = ""


class Receipt(Struct, frozen=True):
    """The watcher's answer to a clerk, whose pace follows the counts."""

    chores: list[Chore] = []
    clerks: int = 0
    busy_clerks: int = 0
    """Those that have lately had reports."""


class Errand(Struct, frozen=True):
    """A job that has left its host, and needs a push from outside to start again soon."""

    job: str
    owner: str
    run: int
    host: str
    step: str
    next_attempt: int
    since_s: float
    pending_s: float = 0
    sent: bool = False
    undo: str | None = None
    """The hosts that its owner had excluded, once ours is added to them."""
    limit: str = ""
    """The limit that killed its runner, once the scheduler has said so."""
    second_opinion: bool = False
    overtaken: bool = False

    @property
    def avoid_s(self) -> float:
        """How long it waits for another host."""
        return SECOND_OPINION_WAIT_S if self.second_opinion else AVOID_HOST_S


class Story(Struct, frozen=True):
    attempts: list[Report]
    files: list[Kept]


class JobView(Struct, frozen=True):
    """A job as the scheduler has it now."""

    job: str
    owner: str
    state: JobState
    detail: str
    standing: Standing
    attempt: int
    watched: bool
    """It has a runner."""
    partitions: tuple[str, ...] = ("",)
    group: str = ""
    note: str = ""
    """What the adapter needs to change it: a Slurm job's comment, or an HTCondor job's count of failures."""
    run: int = 0
    limit: str = ""
    """The limit that it is held for."""
    unlaunched: bool = False
    """The scheduler has failed or held it because its host could not start it."""
