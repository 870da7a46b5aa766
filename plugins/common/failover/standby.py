"""How a guard follows `pause` and `unpause`."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ..calls.switch import Switch
from ..calls.watchers import Watchers
from ..errors import NoAnswer
from .guard_notes import GuardNotes
from .stand_in import StandIn
from .store import Store


class Standby:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        lock: threading.Lock,
        save: Callable[[], None],
        stand_in: StandIn,
        store: Store,
        watcher: Watchers,
    ) -> None:
        self._notes, self._lock, self._save = notes, lock, save
        self._stand_in, self._store, self._watcher = stand_in, store, watcher

    def is_paused(self) -> bool:
        return self._notes.switch.paused

    def listen(self) -> None:
        """Now. Each renewal brings the switch too, and publishes what it does to the terms."""
        try:
            self._adopt(self._store.read_orders().switch)
        except NoAnswer:
            self.listen_to_watcher()

    def listen_to_watcher(self) -> None:
        """Without etcd, the watchers are told what a pause does to the terms."""
        if self._notes.tracked and self.ask():
            self._stand_in.release()

    def ask(self) -> bool:
        """Whether mulligan is paused: by the watcher's word or, failing that, by the last that was heard."""
        with suppress(NoAnswer):
            self._adopt(self._watcher.switch())
        return self.is_paused()

    def _adopt(self, switch: Switch) -> None:
        with self._lock:
            if self._notes.take_switch(switch):
                self._save()
