"""What admins and owners are told about."""

from dataclasses import dataclass

from ..alert_settings import Kind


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
