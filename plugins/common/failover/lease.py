"""A guard's lease in etcd. Each renewal publishes its terms if they have changed, and restarts its clock."""

import threading
import zlib
from collections.abc import Callable

from .. import audit
from ..errors import Late, NoAnswer, Silent
from ..policy.records import HostRecord, Pace, Stage, Terms
from ..policy.timing import QUICKEST, back_off_s, lease_to_ask_s, patience_s
from .guard_notes import GuardNotes
from .store import Store
from .terms import Drafter

_MEMBERS = 3
_FIRST_RENEWAL_S = 1.5
"""What a guard expects at first. It may be one of thousands that start together."""


class Lease:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        save: Callable[[], None],
        drafter: Drafter,
        store: Store,
        now: Callable[[], float],
    ) -> None:
        self._notes, self._lock, self._save, self._now = notes, lock, save, now
        self._drafter, self._store = drafter, store
        self._id = self._length_s = self._failures = self._late_calls = 0
        self._took_s, self._rest_until_s = _FIRST_RENEWAL_S, 0.0
        self._granted = self._ordered = notes.pace
        """The pace that the lease was granted for, and the one that the watcher asks for."""
        self._phase_s = zlib.crc32(drafter.boot_id.encode()) / 1000
        self._record: HostRecord | None = None
        self._is_new = not notes.address
        """Nothing that etcd holds is a promise of this boot."""
        self.renewed_s = 0.0

    @property
    def pace(self) -> Pace:
        return self._notes.pace

    def retry_s(self) -> float:
        """Once each member has failed, haste would only add to etcd's trouble, unless a freeze is at stake."""
        at_stake = bool(self._notes.promises) and self._notes.clock.restarted_s <= self.renewed_s
        return self._notes.pace.retry_s(hurried=at_stake or self._failures <= _MEMBERS)

    def fresh_for_s(self) -> float:
        return self.renewed_s + self._notes.pace.overdue_s - self._now()

    def is_fresh(self) -> bool:
        return self.fresh_for_s() > 0

    def renew(self) -> float:
        """Renew the lease, or take it again. Returns when to do it next."""
        if not self._notes.host:
            return self._notes.pace.renew_s
        if (sent_s := self._now()) < self._rest_until_s:
            return self._rest_until_s - sent_s
        self._failures += 1
        self._store.allow(self._ordered.timeout_s(), patience_s(self._ordered, self._took_s, self._late_calls))
        try:
            record = self._renew(self._notes.host, sent_s)
        except NoAnswer as error:
            self._note_failure(error, self._now() - sent_s)
            raise
        self._took_s, self._late_calls = self._now() - sent_s, 0
        if not record:
            return self.retry_s()
        self._failures = 0
        if self._granted != self._ordered or self.is_outdated():
            return 0
        if any(verdict.stage is Stage.DROPPED for verdict in record.verdicts):
            return QUICKEST.renew_s  # it is about to be cleared, and freezes new starts until we hear so
        # Each at a phase of its own, or guards that an outage has brought into step would stay so.
        return self._granted.renew_s - (self._now() + self._phase_s) % self._granted.renew_s

    def is_outdated(self) -> bool:
        """Whether the terms have changed. False during a write, after which `renew` asks again."""
        with self._lock:
            published = self._record.terms if self._record else None
            return published is not None and self._drafter.draft(published, self._granted) != published

    def give_up(self) -> None:
        """Take the promises back, and read the verdicts one last time."""
        sent_s = self._now()
        if self._notes.host:
            self._store.allow(QUICKEST.timeout_s())  # `serve` will not wait long
            self._store.leave(self._notes.host)
            verdicts = self._store.read(self._notes.host).verdicts
            with self._lock:
                self._notes.promises = []
                self._notes.confirm(sent_s, verdicts)

    def _note_failure(self, error: NoAnswer, took_s: float) -> None:
        """etcd is busy if it gave no answer on an open connection, or took long to give up itself."""
        if isinstance(error, Late) or (not isinstance(error, Silent) and took_s > self._ordered.timeout_s()):
            self._late_calls += 1
            self._rest_until_s = self._now() + back_off_s(took_s, self._late_calls) * (1 - self._phase_s % 0.5)

    def _renew(self, host: str, sent_s: float) -> HostRecord | None:
        """Returns the record that confirms it."""
        held = self._id and self._store.renew_lease(self._id)
        known = self._record if held else None
        revision = (known or self._read(host)).revision
        usable_s = self._length_s if held and self._granted == self._ordered else 0
        if (length_s := lease_to_ask_s(self._ordered, self._now() - sent_s, usable_s)) != usable_s:
            self._id, self._length_s, self._granted = self._store.grant_lease(length_s), length_s, self._ordered
        published = known.terms if known and known.lease == self._id else None
        with self._lock:
            terms = self._drafter.draft(published, self._granted)
        if terms != published and not self._publish(host, terms, revision, sent_s):
            return None
        # Some etcd releases renew a lease that they have revoked, so only this read counts.
        record, self._record = self._read(host), None
        if record.lease != self._id or record.terms != terms:
            return None
        with self._lock:
            self._record, self.renewed_s = record, sent_s
            self._notes.promises = self._notes.promises if terms.unarmed else [terms.waits]
            self._notes.confirm(sent_s, record.verdicts)  # under the old promises, which may have frozen a job
            if terms.unarmed:
                self._notes.promises = []
            if terms.pace == self._ordered:
                self._notes.pace = terms.pace
        if not held:
            audit.record("leased", f"{host} holds its lease")
        return record

    def _read(self, host: str) -> HostRecord:
        record, orders = self._store.read_with_orders(host)
        with self._lock:
            self._ordered = orders.pace
            if self._is_new and not record.verdicts and not self._notes.is_fencing():
                self._join_pace(record.terms.pace if record.terms else orders.pace)
            if orders.pace.renew_s < self._notes.pace.renew_s:
                self._notes.pace = orders.pace
            if self._notes.take_switch(orders.switch):
                self._save()
        return record

    def _join_pace(self, last_boots: Pace) -> None:
        """Until now it had to assume the quickest. From here on, a verdict could rest only on the terms just read."""
        pace = self._notes.pace = Pace(min(last_boots.renew_s, self._ordered.renew_s))
        if self._notes.promises:
            self._notes.promises = [self._drafter.shortest_waits(pace)]

    def _publish(self, host: str, terms: Terms, revision: int, sent_s: float) -> bool:
        self._record = None  # a write that fails may still land, so the next renewal must write too
        with self._lock:
            self._is_new = False
            if not self._notes.promises:
                self._notes.clock = self._notes.clock.confirmed(sent_s)  # no one was waiting for us
            if not terms.unarmed and terms.waits not in self._notes.promises:
                self._notes.promises.append(terms.waits)
            self._save()
        return self._store.publish(host, terms, self._id, revision)
