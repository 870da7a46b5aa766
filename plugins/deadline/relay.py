"""Turns the Workers' marks into alerts, in words of its own. This runs in `mulligan serve`, and is not shipped."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

from ..common import audit
from ..common.alert_settings import Kind
from ..common.alerts.alert import Alert
from ..common.alerts.raising import raise_alert
from ..common.loops import Loop
from .share import Mark, Share, parse, read_marks

MOST_ALERTS_AN_HOUR = 100
_WRITTEN_WITHIN_S = 600
_ALERTS: dict[str, tuple[Kind, str, str]] = {
    "disabled": ("host-disabled", "is disabled", "mulligan host enable {}"),
    "observed": ("host-disabled", "would be disabled, but mulligan only observes", "mulligan host disable {}"),
    "capped": ("too-many-disabled", "would be disabled, but hosts.max_disabled is reached", "mulligan host disable {}"),
    "unreachable": ("unwell", "cannot reach the post-task script", "Mount it on {}, or add a path mapping"),
}


class Relay:
    """Any user may be able to leave one, so each account has its own ration."""

    def __init__(self, shared_dir: str) -> None:
        self._folder, self._hour, self._spent = Share(shared_dir).alerts, 0.0, Counter[int]()

    def take(self) -> Iterator[Alert]:
        if self._hour != (hour := time.monotonic() // 3600):
            self._hour, self._spent = hour, Counter()
        for name in sorted(self._folder.names()):
            marks, status = parse([name]), self._folder.status(name)
            errors, uid = read_marks(self._folder, name) if marks and marks[0].what in _ALERTS else [], status.st_uid
            if not errors:
                if abs(time.time() - status.st_mtime) > _WRITTEN_WITHIN_S:  # or enough of them would hide the rest
                    self._folder.remove(name)
            elif self._folder.remove(name):
                self._spent[uid] += 1
                if self._spent[uid] <= MOST_ALERTS_AN_HOUR:
                    yield _worded(marks[0], errors, uid)
                elif self._spent[uid] == MOST_ALERTS_AN_HOUR + 1:
                    audit.record("undelivered", f"uid {uid} has had this hour's alerts", logging.WARNING)

    def start(self) -> None:
        def relay() -> None:
            for alert in self.take():
                raise_alert(alert)

        Loop("read the Workers' alerts", relay, 1).start()


def _worded(mark: Mark, errors: list[Mark], uid: int) -> Alert:
    kind, text, undo = _ALERTS[mark.what]
    evidence = (*(f"task {error.task} of job {error.job}" for error in errors[-10:]), f"reported by uid {uid}")
    text = f"{mark.worker} {text}: {len(errors)} error(s) in a row"
    return Alert(kind, mark.worker, text, evidence, undo.format(mark.worker))
