"""A run's start on this machine. Its scratch is in the folder of runs all along, so keeping it takes no copy."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from ..common.durations import parse_duration, show_duration
from ..common.policy.attributes import POLICIES
from ..common.runner.disk import read_text
from ..common.runner.seat import Seat, say
from .checking import REPORTED
from .pruning import prune_if_due
from .run import KEEP_S, Run

if TYPE_CHECKING:
    from ..common.policy.rules import Rules, Snapshot
    from ..common.runner.link import Link

RULES: Rules = {"runner": True, "attempts_cap": 9999, "allowed_policies": list(POLICIES)}


class LocalSeat(Seat):
    rules = RULES
    broadcasts = True

    def __init__(self, stored: Run, stop_signals: frozenset[int]) -> None:
        site = cast("Snapshot", {"rules": RULES, "retain_for_s": KEEP_S, "own_process_group": False})
        super().__init__(site, _environment(stored.record["directory"]))
        self.stored, self.stop_signals, self.label, self.holder = stored, stop_signals, stored.label, stored.holder
        self.host, self.run, self.attempt = (stored.record[name] for name in ("host", "starts", "attempt"))
        self.timed_out = self._unwritable = False
        self._last_step = ""

    def make_scratch(self) -> None:
        """Each attempt's time starts here."""
        super().make_scratch()
        limit = self.stored.settings().get("time_limit", "none")
        self.timed_out, self.limit_at_s = False, None if limit == "none" else time.time() + parse_duration(limit)

    def tell(self, **fields: object) -> None:
        attempts = self.stored.record["attempts"]
        if attempts and attempts[-1]["began"] == fields["began"]:
            attempts.pop()
        if fields.get("blame") == "scheduler":  # here that is whoever sent a signal
            fields["blame"] = ""
        attempts.append({"host": self.host} | {name: fields[name] for name in REPORTED if name in fields})
        self._last_step = str(fields.get("next", ""))
        if self._last_step != "end":
            self.write()

    def write(self, durable: bool = False) -> None:
        """The command goes on without its record."""
        try:
            self.stored.write(durable)
        except OSError as error:
            if not self._unwritable:
                say(f"the record of {self.stored.id} cannot be written: {error.strerror}")
            self._unwritable = True

    def leave(self) -> None:
        if self._last_step == "retain":
            self._retain("")
        elif self._last_step != "end" and self._has_progress():
            self._retain("it was stopped")
            kept = f"Its files are kept in {self.scratch} for {show_duration(KEEP_S)}"
            say(f"it was stopped. {kept}. Go on with: mulligan resume {self.label}")
        else:
            with suppress(OSError):
                self.stored.finish("" if self._last_step == "end" else "it was stopped")
        with suppress(OSError):
            prune_if_due(self.stored.folder)

    def link(self) -> Link:
        from .link import LocalLink

        return LocalLink(self)

    def _retain(self, detail: str) -> None:
        self.stored.record |= {"state": "retained", "detail": detail}
        self.write(durable=True)
        self.stored.unlock()

    def _has_progress(self) -> bool:
        """A machine's shutdown looks like Ctrl-C, and neither should cost files that a failure would have kept."""
        from ..common.policy.attempts import Standing, may_keep_files, settings_in_force

        wanted = self.run > 1 or may_keep_files(settings_in_force(Standing(self.stored.settings()), RULES))
        return wanted and self.stored.has_files()


def _environment(directory: str) -> dict[str, str]:
    """As it was before Python added a locale to it."""
    entries = (entry.partition("=") for entry in read_text("/proc/self/environ").split("\0"))
    environment = {name: value for name, equals, value in entries if name and equals} or dict(os.environ)
    if directory and os.path.realpath(environment.get("PWD", directory)) != directory:
        environment["PWD"] = directory
    return environment
