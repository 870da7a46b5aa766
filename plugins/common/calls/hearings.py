"""What a worker's warden and the watcher's bench exchange."""

from typing import Literal

from msgspec import Struct

from ..policy.blame import Strike
from ..policy.opinions import Standing

Step = Literal["serve", "suspect", "disable"]


class Hearing(Struct, frozen=True):
    """A job has just failed."""

    worker: str
    """The scheduler's name for its host."""
    strike: Strike
    in_a_row: int
    standing: Standing
    may_rerun: bool
    unlaunched: bool = False


class Opinion(Struct, frozen=True):
    why: str = ""
    """Why the job is to try another host, if it is."""
    note: str = ""
    """For its owner."""
    counts: bool = True


class Conviction(Struct, frozen=True):
    worker: str
    reason: str
    """Empty when it is let back on probation."""
    eaten: tuple[Strike, ...]
    disabled: bool = True
    """False if too many hosts are out already."""


class Order(Struct, frozen=True):
    """An admin's, for a worker that only its own warden can disable."""

    id: str
    reason: str = ""
    """Empty enables it."""
    result: str = ""
    failed: bool = False


class Orders(Struct, frozen=True):
    order: Order | None
    call_again_s: float
