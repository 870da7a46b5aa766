"""What waits for each recipient, in bounded room. Pure."""

import re

from msgspec import Struct

from ..alert_settings import Alerts
from .alert import Alert
from .intake import Entry

SLACK = "slack"
JOB_KINDS = frozenset({"out-of-attempts", "job-eaten", "job-held"})
OWNER_KINDS = JOB_KINDS | {"duplicate"}
MOST_IN_FULL, MOST_NAMES, MOST_OWNERS = 10, 100, 10
_OWNER = "owner:"
_ADMIN = "admin:"
_USER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


class Pile(Struct):
    """Alerts of one kind: the first in full, the next by name, and the rest as a number."""

    count: int = 0
    entries: list[Entry] = []
    names: list[str] = []
    owners: dict[str, int] = {}

    @classmethod
    def of(cls, entry: Entry) -> "Pile":
        return cls(1, [entry], [], {entry.alert.owner: 1} if entry.alert.owner else {})

    def absorb(self, later: "Pile") -> None:
        room = MOST_IN_FULL - len(self.entries)
        self.count += later.count
        self.entries += later.entries[:room]
        self.names += [entry.alert.about for entry in later.entries[room:]] + later.names
        del self.names[MOST_NAMES:]
        for owner, count in later.owners.items():
            if owner in self.owners or len(self.owners) < MOST_OWNERS:
                self.owners[owner] = self.owners.get(owner, 0) + count


class Mailbox(Struct):
    """Both are by kind. What is being sent stays until the channel has answered."""

    waiting: dict[str, Pile] = {}
    sending: dict[str, Pile] = {}


def admin_boxes(alerts: Alerts) -> list[str]:
    """Each address has its own, so that one which is deferred holds up and repeats no other."""
    addresses = dict.fromkeys(alerts.email.to if alerts.email else ())
    return [_ADMIN + address for address in addresses] + ([SLACK] if alerts.slack else [])


def boxes_for(alert: Alert, alerts: Alerts) -> list[str]:
    boxes = [] if alert.kind in alerts.muted else admin_boxes(alerts)
    own = _OWNER + alert.owner
    return [*boxes, own] if alert.kind in OWNER_KINDS and address_of(own, alerts) else boxes


def owner_of(box: str) -> str:
    return box.removeprefix(_OWNER) if box.startswith(_OWNER) else ""


def channel_of(box: str) -> str:
    return SLACK if box == SLACK else "email"


def address_of(box: str, alerts: Alerts) -> str:
    """Empty if the config allows no such recipient. An owner's name can pick no domain, route or second address."""
    if owner := owner_of(box):
        domain = alerts.email.owner_domain.lstrip("@") if alerts.email else ""
        return f"{owner}@{domain}" if domain and _USER_NAME.fullmatch(owner) else ""
    return box.removeprefix(_ADMIN) if box in admin_boxes(alerts) else ""
