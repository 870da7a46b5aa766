"""The switch that `pause` and `unpause` throw. Each watcher and etcd keep a copy, and the latest one counts."""

import logging
import threading
from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from .. import audit
from ..errors import NoAnswer
from ..notebook import Notebook
from ..paths import STATE_DIR
from ..policy.records import Terms

SWITCH_FILE = STATE_DIR / "pause.json"


class Switch(Struct, frozen=True):
    serial: int = 0
    paused: bool = False
    note: str = ""
    """Who threw it, when and why."""
    format: int = 1


class SwitchNotes(Struct, frozen=True):
    format: int = 1
    switch: Switch = field(default_factory=Switch)
    released: int = 0
    """The last pause in which a guard took its promises back without etcd, where its old terms still stand."""


class Switchboard:
    """A watcher's copy."""

    def __init__(self, notebook: Notebook[SwitchNotes]) -> None:
        self._notebook = notebook
        self._notes = self._saved = notebook.load()
        self._lock = threading.Lock()
        self.on_change: Callable[[], None] = lambda: None

    @property
    def switch(self) -> Switch:
        return self._notes.switch

    @property
    def pause_note(self) -> str:
        switch = self.switch
        return switch.note if switch.paused else ""

    def is_paused(self) -> bool:
        return self._notes.switch.paused

    def adopt(self, switch: Switch | None, release: bool = False) -> Switch:
        """Returns the latest, once that is on disk. On a full disk it raises, but holds until a restart."""
        with self._lock:
            if switch and release:
                self._notes = replace(self._notes, released=max(self._notes.released, switch.serial))
            if switch and switch.serial > self.switch.serial:
                self._notes = replace(self._notes, switch=switch)
                self.on_change()
                announce(switch)
            if switch and self._notes != self._saved:
                try:
                    self._notebook.save(self._notes)
                except OSError as error:
                    raise NoAnswer(f"the watcher cannot write {SWITCH_FILE}: {error.strerror}") from None
                self._saved = self._notes
            return self.switch

    def doubts(self, terms: Terms) -> bool:
        """Whether the guard may have stopped promising what these terms say."""
        return terms.serial < self._notes.released


def announce(switch: Switch) -> None:
    word = "paused" if switch.paused else "unpaused"
    audit.record(word, f"{word} {switch.note}", logging.WARNING)
