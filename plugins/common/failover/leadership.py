"""Which of a Slurm cluster's watchers acts. The others follow along, so that one can take over at once."""

from collections.abc import Callable

from .. import audit
from ..policy.timing import LEASE_S
from .store import Store


class Leadership:
    """A watcher that has lost it may finish one step. That is safe: every step can be repeated."""

    def __init__(self, store: Store, now: Callable[[], float], on_gain: Callable[[], None]) -> None:
        self._store, self._now, self._on_gain = store, now, on_gain
        self._lease = 0
        self._until_s = 0.0

    def held(self) -> bool:
        return self._now() < self._until_s

    def renew(self) -> None:
        sent_s = self._now()
        if not (self._lease and self._store.renew_lease(self._lease)):
            self._lease = self._store.grant_lease(LEASE_S)
        if self._store.lead(self._lease):
            had, self._until_s = self.held(), sent_s + LEASE_S
            if not had:
                audit.record("leading", "this watcher leads")
                self._on_gain()
