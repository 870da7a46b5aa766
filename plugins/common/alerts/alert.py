"""What admins and owners are told about. It imports only the standard library."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "host-disabled", "too-many-disabled", "host-lost", "host-back", "duplicate", "out-of-attempts", "job-eaten",
    "job-held", "brake", "unwell",
]  # fmt: skip


@dataclass(frozen=True)
class Alert:
    kind: Kind
    about: str
    """A host, a job's id, or a part of mulligan."""
    text: str
    """What happened, in a sentence."""
    evidence: tuple[str, ...] = ()
    undo: str = ""
    """The command that undoes it, or the next step."""
    owner: str = ""
    """The user whose job it is about."""
