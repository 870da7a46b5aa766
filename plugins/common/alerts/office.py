"""Sorts alerts into a mailbox for each recipient, and decides what each channel sends next."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from .. import audit
from ..alert_settings import Alerts
from ..notebook import Notebook
from .alert import Alert
from .backlog import JOB_KINDS, Mailbox, Pile, address_of, admin_boxes, boxes_for, channel_of, owner_of
from .channel import Channel, Deferred, Rejected, within_deadline
from .intake import Entry, read_spool, remove_read
from .pacing import Backoff, Pace

MOST_BOXES = 500
REPORT_OUTAGE_AFTER_S = 900
GIVE_UP_AFTER_S = 5 * 86400
_AFTER_DEFERRAL_S = 1


class Notes(Struct):
    format: int = 1
    boxes: dict[str, Mailbox] = {}
    read: list[str] = []
    """Spool files that are in the boxes already, in case a crash leaves them behind."""
    failing: set[str] = set()
    """The boxes whose trouble the admins have been told of."""
    unwell: set[str] = set()
    """Likewise, the parts of mulligan."""


class Office:
    """Each channel calls `deliver` from its own thread. The lock is free while a channel or the spool answers."""

    def __init__(
        self, alerts: Alerts, channels: Mapping[str, Channel], file: Path, now: Callable[[], float] = time.monotonic
    ) -> None:
        self._alerts, self._channels, self._now = alerts, channels, now
        self._notebook = Notebook(file, Notes)
        self._notes = self._notebook.load(or_afresh=True)
        self._notes.boxes = {box: mail for box, mail in self._notes.boxes.items() if address_of(box, alerts)}
        self._lock = threading.RLock()
        self._paces: dict[tuple[str, str], Pace] = {}
        self._channel_backoffs = {(name, owners): Backoff() for name in channels for owners in (False, True)}
        self._box_backoffs: dict[str, Backoff] = defaultdict(Backoff)

    def collect(self, spool: Path) -> None:
        haul = read_spool(spool, set(self._notes.read))
        if haul.entries or haul.dropped or haul.names != self._notes.read:
            with self._lock:
                unsorted = sum(
                    not self._add(box, entry.alert.kind, Pile.of(entry))
                    for entry in haul.entries
                    for box in boxes_for(entry.alert, self._alerts)
                )
                for kind, count in haul.dropped.items():
                    for box in admin_boxes(self._alerts) if count and kind not in self._alerts.muted else ():
                        self._add(box, kind, Pile(count))
                self._notes.read = haul.names
                self._save()
            if unsorted:
                _warn("undelivered", f"{unsorted} alert(s) for owners dropped: {MOST_BOXES} recipients wait already")
        if haul.names:
            remove_read(spool, haul.names)

    def note_unwell(self, alert: Alert) -> None:
        """Once, until `note_well`. It skips the spool, so a full disk does not stop it."""
        with self._lock:
            if alert.about not in self._notes.unwell:
                self._notes.unwell.add(alert.about)
                _warn("alert", alert.text)
                self._tell_admins(alert)
                self._save()

    def note_well(self, part: str) -> None:
        with self._lock:
            if part in self._notes.unwell:
                self._notes.unwell.remove(part)
                audit.record("well", f"{part} is well again")
                self._save()

    def deliver(self, channel: str) -> bool:
        """Tries one message, if one is due."""
        with self._lock:
            if not (box := self._pick(channel)):
                return False
            piles = self._notes.boxes[box].sending
        address = address_of(box, self._alerts)
        what = f"{sum(pile.count for pile in piles.values())} alert(s) for {address}"
        send = partial(self._channels[channel].send, dict(piles), address, owner_of(box))
        try:
            answer = within_deadline(send, self._channels[channel].deadline_s)
        except Deferred as error:
            self._defer(box, what, error)
        except Rejected as error:
            _warn("undelivered", f"{what} refused, and not tried again: {error}")
            self._finish(box, f"{address} refuses alerts, so they are dropped: {error}")
        else:
            audit.record("sent", f"{what}: {answer}")
            self._finish(box)
        return True

    def _add(self, box: str, kind: str, pile: Pile) -> bool:
        boxes = self._notes.boxes
        if owner_of(box) and box not in boxes and len(boxes) >= MOST_BOXES:
            return False
        waiting = boxes.setdefault(box, Mailbox()).waiting
        if kind not in waiting:
            self._pace(box, kind).waiting_since_s = self._now()
        waiting.setdefault(kind, Pile()).absorb(pile)
        return True

    def _pace(self, box: str, kind: str) -> Pace:
        if (box, kind) not in self._paces:
            self._paces[box, kind] = Pace(kind, bool(owner_of(box)), self._alerts.job_digest)
        return self._paces[box, kind]

    def _channel_backoff(self, box: str) -> Backoff:
        """Owners have their own, so that mail of theirs which the server keeps deferring delays no admin's."""
        return self._channel_backoffs[channel_of(box), bool(owner_of(box))]

    def _pick(self, channel: str) -> str | None:
        now_s = self._now()
        boxes = [
            box
            for box in self._notes.boxes
            if channel_of(box) == channel and now_s >= self._channel_backoff(box).until_s
        ]
        for box in sorted(boxes, key=lambda box: (bool(owner_of(box)), self._box_backoffs[box].until_s)):
            mailbox = self._notes.boxes[box]
            due = [kind for kind in mailbox.waiting if self._pace(box, kind).is_due(now_s)]
            if (due or mailbox.sending) and now_s >= self._box_backoffs[box].until_s:
                # All that waits goes along, but for the admins' slow digest of jobs.
                for kind in list(mailbox.waiting):
                    if kind in due or kind in mailbox.sending or kind not in JOB_KINDS or owner_of(box):
                        mailbox.sending.setdefault(kind, Pile()).absorb(mailbox.waiting.pop(kind))
                return box
        return None

    def _defer(self, box: str, what: str, error: Deferred) -> None:
        with self._lock:
            now_s, channel = self._now(), self._channel_backoff(box)
            failing_s = self._box_backoffs[box].note_failure(now_s, error.retry_after_s)
            if error.only_recipient:
                channel.note_answer(now_s, _AFTER_DEFERRAL_S)
            else:
                channel.note_failure(now_s, error.retry_after_s)
            _warn("deferred", f"{what} must wait: {error}")
            trouble = f"Alerts for {address_of(box, self._alerts)} do not get through: {error}"
            if failing_s > GIVE_UP_AFTER_S:
                _warn("undelivered", f"{what} given up")
                self._finish(box, trouble)
            elif failing_s > REPORT_OUTAGE_AFTER_S:
                self._report(box, trouble)
                self._save()

    def _finish(self, box: str, trouble: str = "") -> None:
        with self._lock:
            now_s, channel, boxes = self._now(), channel_of(box), self._notes.boxes
            self._channel_backoff(box).note_answer(now_s, self._channels[channel].rest_s)
            self._box_backoffs.pop(box, None)
            for kind in boxes[box].sending:
                self._pace(box, kind).note_sent(now_s)
            boxes[box].sending = {}
            if not boxes[box].waiting:
                del boxes[box]
            self._paces = {
                key: pace for key, pace in self._paces.items() if key[0] in boxes or not pace.is_rested(now_s)
            }
            if trouble:
                self._report(box, trouble)
            else:
                self._notes.failing.discard(box)
            self._save()

    def _report(self, box: str, trouble: str) -> None:
        """Once until it works again, or two broken channels would report each other for ever."""
        if not owner_of(box) and box not in self._notes.failing:
            self._notes.failing.add(box)
            self._tell_admins(Alert("unwell", channel_of(box), trouble, undo="mulligan alert test"), but=box)

    def _tell_admins(self, alert: Alert, but: str = "") -> None:
        for box in boxes_for(alert, self._alerts):
            if box != but:
                self._add(box, alert.kind, Pile.of(Entry(time.time(), alert)))

    def _save(self) -> None:
        self._notebook.try_to_save(self._notes)


def _warn(event: str, text: str) -> None:
    audit.record(event, text, logging.WARNING)
