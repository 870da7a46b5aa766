"""The schedd's running jobs. An answer is kept until the schedd's log shows a change that bears on it."""

import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..common.door import Door
from ..common.policy.attributes import lost_after_s, valid_settings
from ..common.policy.records import Run
from .queue_log import QueueLog, untouched
from .tools import GLOBAL_ID, condor_q, job_identity, number, one_of, query, quote

_HOST = "splitSlotName(RemoteHost)[1]"
_COLUMNS = (
    f"string({_HOST})",
    GLOBAL_ID,
    'strcat(ClusterId, ".", ProcId)',
    "int(JobCurrentStartDate)",  # NumShadowStarts also grows when the schedd restarts
    "int(JobLeaseDuration)",
    'string(lost_after ?: "")',
    "string(Owner)",
)
_ON_A_HOST = "RemoteHost =!= undefined && (JobStatus == 2 || JobStatus == 6 || JobStatus == 7)"
"""In this order, a waiting job costs the scan least."""
_DISCONNECTED = "JobDisconnectedDate"


class Placed(NamedTuple):
    host: str
    run: Run


class Runs:
    def __init__(self, door: Door, log: QueueLog, pinned_column: Callable[[], str]) -> None:
        self._door, self._log, self._pinned_column = door, log, pinned_column
        self._lock = threading.Lock()
        self._known: dict[str, Placed] = {}
        self._known_by = ""
        """The column with which they were read."""
        self._scanned_s = math.inf
        self._may_be_disconnected = True

    def on(self, host: str) -> list[Run]:
        """Verdicts rest on this, so it is read afresh and waits for no other question."""
        return [run for _, run in self._scan(f"{_HOST} == {quote(host)}")]

    def among(self, labels: Sequence[str]) -> list[Placed]:
        with self._lock:
            self._catch_up()
            if unknown := [label for label in labels if label not in self._known]:
                # Other guards are about to ask for the jobs that have started since the last scan.
                now_s = time.time()
                lately = f"JobCurrentStartDate >= {int(min(self._scanned_s, now_s)) - 1}"
                self._known |= {placed.run.label: placed for placed in self._scan(f"{lately} || {one_of(unknown)}")}
                self._scanned_s = now_s
            found = [self._known[label] for label in labels if label in self._known]
        return [Placed(host, replace(run, age_s=_age_s(run.number))) for host, run in found]

    def disconnected(self) -> list[Placed]:
        """Those whose shadow has lost its starter."""
        with self._lock:
            self._catch_up()
            found = self._scan(f"{_DISCONNECTED} >= JobCurrentStartDate") if self._may_be_disconnected else []
            self._may_be_disconnected = bool(found)
            return found

    def _catch_up(self) -> None:
        """Ahead of a scan, so that a change during it is seen the next time."""
        column = self._pinned_column()
        changes = self._log.changes()
        if changes is None or column != self._known_by:
            self._known, self._known_by, self._may_be_disconnected = {}, column, True
            return
        unquoted = re.sub(r'"(?:\\.|[^"\\])*"', "", " ".join([_ON_A_HOST, *_COLUMNS, column]))
        names = {"", *re.findall(r"\w+", unquoted.lower())}
        if stale := {change.id for change in changes if change.name in names}:
            self._known = untouched(self._known, stale)
        self._may_be_disconnected |= _DISCONNECTED.lower() in {change.name for change in changes}

    def _scan(self, constraint: str) -> list[Placed]:
        found = []
        for host, global_id, label, began, lease, lost_after, owner, pinned in query(
            self._door, condor_q(f"{_ON_A_HOST} && ({constraint})"), [*_COLUMNS, self._pinned_column()]
        ):
            wait_s = lost_after_s(valid_settings({"lost_after": lost_after}))
            job = job_identity(global_id, label)
            run = Run(job, number(began), label, _age_s(number(began)), number(lease, 2400), pinned)
            found.append(Placed(host.lower(), replace(run, lost_after_s=wait_s, owner=owner)))
        return found


def _age_s(began_s: int) -> float:
    return max(0, time.time() - began_s)
