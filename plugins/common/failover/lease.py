"""A guard's lease, the terms that it publishes, and the clock that each renewal restarts."""

import logging
import math
import threading
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from .. import audit
from ..calls.watchers import Watchers
from ..errors import KeysRefused, Refused
from ..policy.records import HostRecord, Pace, Stage, Terms, Verdict, Waits
from ..policy.timing import Limits, call_interval_s, next_waits
from ..scheduler import Worker
from .fence import Fence
from .guard_notes import GuardNotes
from .store import Store

_DOUBT_AFTER_S = 15
"""After a silence this long, the scheduler's own timer may have requeued a job."""
_DISARM_AFTER_S = 10
_MEMBERS = 3
_IDENTIFY_WITHIN_S = 60
NO_FREEZER = "it has no cgroup freezer. Mount cgroup v2 (Linux 5.2 or later) or the v1 freezer, and restart mulligan"
UNREACHED = "the watcher has not reached its scheduler daemon yet. Start both, and open the firewall between them"
UNIDENTIFIED = "its guard cannot tell which job some processes belong to. See the log of mulligan there"
PAUSED = "mulligan is paused. To go on: mulligan unpause"
OBSERVING = "it is in observe mode. Set `mode: enforce` there, and run `mulligan install`"


class Lease:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        save: Callable[[], None],
        limits: Limits,
        observe: bool,
        boot_id: str,
        worker: Worker,
        fence: Fence,
        store: Store,
        watcher: Watchers,
        now: Callable[[], float],
    ) -> None:
        self._notes, self._lock, self._save, self._now = notes, lock, save, now
        self._limits, self._observe, self._boot_id = limits, observe, boot_id
        self._worker, self._fence, self._store, self._watcher = worker, fence, store, watcher
        self._id = self._drafted = self._failures = 0
        self._granted = self._ordered = Pace()
        """The pace that the lease was granted for, and the one that the watcher asks for."""
        self._phase_s = zlib.crc32(boot_id.encode()) / 1000
        self._record: HostRecord | None = None
        self._renewed_s = 0.0
        self.introduced = False
        self._keys_refused_s = (-math.inf, -math.inf)
        """When the watcher began to refuse our key, and when it last did."""

    @property
    def pace(self) -> Pace:
        return self._notes.pace

    def retry_s(self) -> float:
        return self._notes.pace.retry_s(self._is_hurried())

    def fresh_for_s(self) -> float:
        return self._renewed_s + self._notes.pace.overdue_s - self._now()

    def is_fresh(self) -> bool:
        return self.fresh_for_s() > 0

    def introduce(self) -> None:
        """Arm only once the watcher has shown that its probe gets an answer from here."""
        if self.introduced:
            return
        host, port = self._worker.identity()
        with self._lock:
            self._notes.host, self._notes.port = host, port
        sent_s = self._now()
        address = self._watcher.introduce(port)
        with self._lock:
            if self._fence.works and not (self._notes.address or self._renewed_s or self._observe):
                # etcd may still hold the terms of the last boot, and the watcher would go by those.
                self._notes.promises.append(Waits(self._limits.at(self.pace).min_wait_s))
                self._notes.clock = self._notes.clock.confirmed(sent_s)
            self._notes.address, self.introduced = address, not self._watcher.unprobed
            self._notes.unprobed = self._watcher.unprobed
            self._save()

    def renew(self) -> float:
        """Renew the lease, or take it again, and publish the terms if they have changed. Returns when to do it next."""
        host = self._notes.host
        if not host:
            return self._notes.pace.renew_s
        sent_s, self._failures = self._now(), self._failures + 1
        self._store.allow(self._ordered.timeout_s(self._is_hurried()))
        held = self._id and self._store.renew_lease(self._id)
        known = self._record if held else None
        revision = (known or self._read(host)).revision
        if not held or self._granted != self._ordered:
            self._id, self._granted = self._store.grant_lease(self._ordered.lease_s), self._ordered
        published = known.terms if known and known.lease == self._id else None
        with self._lock:
            terms, self._drafted = self._draft_terms(published), self._notes.edition
        if terms != published and not self._publish(host, terms, revision, sent_s):
            return self.retry_s()
        # Some etcd releases renew a lease that they have revoked, so only this read counts.
        record, self._record = self._read(host), None
        if record.lease != self._id or record.terms != terms:
            return self.retry_s()
        with self._lock:
            self._record, self._renewed_s, self._failures = record, sent_s, 0
            self._notes.promises = self._notes.promises if terms.unarmed else [terms.waits]
            self._confirm(sent_s, record.verdicts)  # under the old promises, which may have frozen a job
            if terms.unarmed:
                self._notes.promises = []
            if terms.pace == self._ordered:
                self._notes.pace = terms.pace
        if not held:
            audit.record("leased", f"{host} holds its lease")
        if terms.pace != self._ordered or self.is_outdated():
            return 0
        if any(verdict.stage is Stage.DROPPED for verdict in record.verdicts):
            return Pace().renew_s  # it is about to be cleared, and freezes new starts until we hear so
        # Each at a phase of its own, or guards that an outage has brought into step would stay so.
        return terms.pace.renew_s - (self._now() + self._phase_s) % terms.pace.renew_s

    def is_outdated(self) -> bool:
        """Whether the terms have changed. False during a write, after which `renew` asks again."""
        with self._lock:
            published = self._record.terms if self._record else None
            return published is not None and self._draft_terms(published) != published

    def call_watcher(self) -> float:
        """Stand in for a renewal while etcd does not answer. Returns when to do it next."""
        sent_s, pace = self._now(), self._notes.pace
        if not self._notes.promises or self.is_fresh():
            return math.inf
        binding = [waits for job in self._notes.tracked.values() for waits in self._notes.waits(job)]
        early_s = self._notes.clock.restarted_s + call_interval_s(self._notes.promises + binding, pace) - sent_s
        if early_s > 0 and not self._notes.is_fencing():
            return early_s
        try:
            verdicts = self._watcher.acknowledge(self._notes.host, pace.timeout_s())
        except Refused as error:
            with self._lock:
                self._notes.clock = self._notes.clock.refused(sent_s, self._now())
                if isinstance(error, KeysRefused):
                    self._disarm_without_keys(sent_s)
        else:
            with self._lock:
                self._confirm(sent_s, verdicts)
        return math.inf

    def release(self) -> None:
        """In a pause without etcd, take the promises back by telling every watcher."""
        sent_s, pause = self._now(), self._notes.switch
        if not pause.paused:
            return
        verdicts = self._watcher.release(self._notes.host, pause)
        with self._lock:
            if self._notes.switch == pause:  # or later terms may be on their way
                self._confirm(sent_s, verdicts)
                self._notes.promises = []
                self._save()

    def give_up(self) -> None:
        """Take the promises back, and read the verdicts one last time."""
        sent_s = self._now()
        if self._notes.host:
            self._store.allow(Pace().timeout_s())  # `serve` will not wait long
            self._store.leave(self._notes.host)
            verdicts = self._store.read(self._notes.host).verdicts
            with self._lock:
                self._notes.promises = []
                self._confirm(sent_s, verdicts)

    def _read(self, host: str) -> HostRecord:
        record, orders = self._store.read_with_orders(host)
        with self._lock:
            self._ordered = orders.pace
            if orders.pace.renew_s < self._notes.pace.renew_s:
                self._notes.pace = orders.pace
            if self._notes.take_switch(orders.switch):
                self._save()
        return record

    def _publish(self, host: str, terms: Terms, revision: int, sent_s: float) -> bool:
        self._record = None  # a write that fails may still land, so the next renewal must write too
        with self._lock:
            if not self._notes.promises:
                self._notes.clock = self._notes.clock.confirmed(sent_s)  # no one was waiting for us
            if not terms.unarmed and terms.waits not in self._notes.promises:
                self._notes.promises.append(terms.waits)
            self._save()
        return self._store.publish(host, terms, self._id, revision)

    def _draft_waits(self, published: Terms | None) -> Waits:
        if published and self._drafted == self._notes.edition:
            return published.waits
        now_s = self._now()
        runs = {
            job.start.job: job.run and replace(job.run, age_s=now_s - job.run_began_s)
            for job in self._notes.tracked.values()
            if job.start.job and job.asked
        }
        limits = self._limits.at(self._granted)
        return next_waits(published.waits if published else None, runs, self._worker.whole_host, limits)

    def _draft_terms(self, published: Terms | None) -> Terms:
        notes, now_s, waits = self._notes, self._now(), self._draft_waits(published)
        obstacles = {
            NO_FREEZER: not self._fence.works,
            UNREACHED: not notes.address,
            PAUSED: notes.switch.paused,
            OBSERVING: self._observe,
            UNIDENTIFIED: any(
                job.start.job is None and job.asked and now_s - job.start.began_s > _IDENTIFY_WITHIN_S
                for job in notes.tracked.values()
            ),
        }
        unarmed = next((text for text, applies in obstacles.items() if applies), "")
        place = (self._boot_id, notes.address, notes.port)
        return Terms(*place, waits, unarmed, unarmed == OBSERVING, notes.unprobed, notes.switch.serial, self._granted)

    def _confirm(self, sent_s: float, verdicts: tuple[Verdict, ...]) -> None:
        if self._notes.clock.silence_s(sent_s) >= _DOUBT_AFTER_S and self._notes.promises:
            for job in self._notes.tracked.values():
                if job.frozen or sent_s - self._notes.clock.restarted_s > 2 * self._call_interval_s():
                    job.ask_at_s, job.doubted = 0, job.frozen
        self._notes.clock = self._notes.clock.confirmed(sent_s)
        if sent_s >= self._notes.verdicts_as_of_s:
            self._notes.verdicts, self._notes.verdicts_as_of_s = verdicts, sent_s

    def _is_hurried(self) -> bool:
        """Once each member has failed and the watcher stands in, haste would only add to etcd's trouble."""
        return self._failures <= _MEMBERS or self._notes.clock.restarted_s <= self._renewed_s

    def _call_interval_s(self) -> float:
        return call_interval_s(self._notes.promises, self._notes.pace)

    def _disarm_without_keys(self, sent_s: float) -> None:
        """The watcher reaches this host, and so leaves it alone. After a later cut, nothing could thaw a job."""
        first_s, last_s = self._keys_refused_s
        first_s = first_s if sent_s - last_s < 2 + self._call_interval_s() else sent_s
        self._keys_refused_s = (first_s, sent_s)
        if sent_s - first_s > _DISARM_AFTER_S:
            self._notes.promises = []
            audit.record("trouble", "a key has expired or is wrong, so no job here is frozen or moved", logging.ERROR)
