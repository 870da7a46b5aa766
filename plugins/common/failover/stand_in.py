"""A guard's line to the watchers, whose acknowledgements stand in for the lease while etcd does not answer."""

import logging
import math
import threading
from collections.abc import Callable

from .. import audit
from ..calls.watchers import Watchers
from ..errors import KeysRefused, Refused
from ..policy.timing import call_interval_s
from ..scheduler import Worker
from .guard_notes import GuardNotes
from .lease import Lease
from .terms import Drafter

_DISARM_AFTER_S = 10


class StandIn:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        save: Callable[[], None],
        drafter: Drafter,
        lease: Lease,
        worker: Worker,
        watcher: Watchers,
        now: Callable[[], float],
    ) -> None:
        self._notes, self._lock, self._save, self._now = notes, lock, save, now
        self._drafter, self._lease, self._worker, self._watcher = drafter, lease, worker, watcher
        self.introduced = False
        self._keys_refused_s = (-math.inf, -math.inf)
        """When the watcher began to refuse our key, and when it last did."""

    def introduce(self) -> None:
        """Arm only once the watcher has shown that its probe gets an answer from here."""
        host, port = self._worker.identity()
        with self._lock:
            self._notes.host, self._notes.port = host, port
        sent_s = self._now()
        address = self._watcher.introduce(port)
        with self._lock:
            if self._drafter.can_freeze and not (self._notes.address or self._lease.renewed_s):
                # etcd may still hold the terms of the last boot, and the watcher would go by those.
                self._notes.promises.append(self._drafter.shortest_waits(self._notes.pace))
                self._notes.clock = self._notes.clock.confirmed(sent_s)
            self._notes.address, self.introduced = address, not self._watcher.unprobed
            self._notes.unprobed = self._watcher.unprobed
            self._save()

    def is_needed(self) -> bool:
        return bool(self._notes.address) and not self._lease.is_fresh()

    def keep_open(self) -> None:
        """Or an outage of etcd would begin with every guard's handshake, and each has only seconds for it."""
        if self._notes.promises and self._lease.is_fresh():
            self._watcher.keep_open()

    def call(self) -> float:
        """In place of a renewal. Returns when to do it next."""
        sent_s, pace = self._now(), self._notes.pace
        if not self._notes.promises or self._lease.is_fresh():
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
                self._notes.confirm(sent_s, verdicts)
        return math.inf

    def release(self) -> None:
        """In a pause without etcd, take the promises back by telling every watcher."""
        sent_s, pause = self._now(), self._notes.switch
        if not (pause.paused and self._notes.promises) or self._lease.is_fresh():
            return
        verdicts = self._watcher.release(self._notes.host, pause)
        with self._lock:
            if self._notes.switch == pause:  # or later terms may be on their way
                self._notes.confirm(sent_s, verdicts)
                self._notes.promises = []
                self._save()

    def _disarm_without_keys(self, sent_s: float) -> None:
        """The watcher reaches this host, and so leaves it alone. After a later cut, nothing could thaw a job."""
        first_s, last_s = self._keys_refused_s
        first_s = first_s if sent_s - last_s < 2 + call_interval_s(self._notes.promises, self._notes.pace) else sent_s
        self._keys_refused_s = (first_s, sent_s)
        if sent_s - first_s > _DISARM_AFTER_S:
            self._notes.promises = []
            audit.record("trouble", "a key has expired or is wrong, so no job here is frozen or moved", logging.ERROR)
