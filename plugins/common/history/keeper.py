"""The watcher's care of retained files: it decides when owners are warned and files go. Clerks do the touching."""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain, islice

from msgspec.structs import replace

from .. import audit
from ..calls.reports import Chore, Kept, Outcome, Report, Stage
from ..policy.attempts import WARN_AT_SHARE
from ..runner.link import SPOOL
from ..scheduler import Jobs
from .store import History

_HOSTS_TO_TRY = 8
"""The controller may not mount users' folders. The host that saved them is tried in any case."""
_ANY_HOST = ""
_DUE = ("warning", "removing")
_CHORES_AT_ONCE = 50
_FRESH_S = 10
"""After this long, the scheduler's word that a job rests is too old to act on."""
_ANSWER_S = 600
_RETRY_S = 86400


class Keeper:
    def __init__(
        self,
        history: History,
        jobs: Jobs,
        retain_for_s: float,
        is_paused: Callable[[], bool],
        now: Callable[[], float] = time.time,
    ) -> None:
        self._history, self._jobs, self._retain_for_s, self._now = history, jobs, retain_for_s, now
        self._is_paused, self._lock = is_paused, threading.Lock()
        self._waiting: dict[str, dict[str, Kept]] = defaultdict(dict)
        """By a host that may try, so that a clerk's call costs no more when much is due elsewhere."""
        self._handed_out: dict[str, dict[str, Kept]] = defaultdict(dict)
        self._not_before_s: dict[str, float] = {}

    def note(self, report: Report, sender: str, in_our_queue: bool = True) -> None:
        with self._lock:
            # A run that ends with no files stranded has used or saved those that its host had.
            settled_here = report.attempt and not report.stranded and report.log
            for old in self._history.files_of(report.job, report.owner):
                gone = settled_here and old.saved_on == sender if old.stranded else report.cleared
                if gone and old.user == report.user:
                    self._withdraw(old)
                    self._history.forget(old)
            if report.root:
                place = (report.files, report.root, sender, report.stranded, report.log)
                until_s = self._now() + self._retain_for_s
                orphan = report.root != SPOOL and (report.next == "end" or not in_our_queue)
                self._store(Kept(report.job, report.owner, report.user, *place, until_s, orphan))

    def sweep(self) -> bool:
        """False if it has left some for the next time. A failed query raises, and so deletes nothing."""
        if self._is_paused():
            return True
        files = self._history.unsettled_files()
        queued = {kept.job for kept in files if not kept.orphan}
        views = self._jobs.states(queued) if queued else {}
        stale_s = self._now() + _FRESH_S
        for kept in files:
            view = None if kept.orphan else views.get(kept.job)
            if view and kept.root == SPOOL and view.owner != kept.owner:
                view = None  # a slot's account can name any owner, and the spool is cleared as that one
            state = view.state if view else "finished"
            stage = next_stage(kept, state, self._now(), self._retain_for_s)
            if stage == kept.stage:
                self._offer_again(kept)
                continue
            if self._now() > stale_s or self._is_paused():
                return False
            until_s = deletion_s(kept, self._now(), self._retain_for_s) if stage == "warning" else kept.until_s
            changed = replace(kept, stage=stage, until_s=until_s, tried=(), orphan=state == "finished")
            with self._lock:
                if not self._is_current(kept):
                    continue
                self._store(changed)
            if stage in _DUE and state in ("retained", "held"):
                audit.record("retained", text := notice(changed))
                if state == "retained":
                    self._jobs.annotate(kept.job, text)
        return True

    def chores_for(self, host: str, results: Mapping[str, Outcome]) -> list[Chore]:
        """Only a few at a time: one that waited long on a clerk could outlast a pause, or its job's resuming."""
        with self._lock:
            now_s, handed_out = self._now(), self._handed_out[host]
            for key, outcome in results.items():
                if (kept := handed_out.pop(key, None)) and self._is_current(kept):
                    self._settle(kept, host, outcome)
            if self._is_paused():
                return []
            busy = sum(now_s < self._not_before_s.get(key, 0) for key in handed_out)
            own, anyones = self._waiting[host], self._waiting[_ANY_HOST]
            others = (kept for key, kept in anyones.items() if host not in kept.tried and key not in own)
            picked = list(islice(chain(own.values(), others), max(0, _CHORES_AT_ONCE - busy)))
            for kept in picked:
                self._withdraw(kept)
                handed_out[kept.key], self._not_before_s[kept.key] = kept, now_s + _ANSWER_S
        return [self._chore(kept) for kept in picked]

    def _settle(self, kept: Kept, host: str, outcome: Outcome) -> None:
        """Files count as removed only once they are known to be gone, because their record can then be pruned."""
        if outcome != "done" and host != kept.saved_on and kept.root != SPOOL:
            self._store(replace(kept, tried=(*kept.tried, host)))
        elif kept.stage == "warning":
            self._store(replace(kept, stage="warned"))
        elif outcome == "failed":
            self._not_before_s[kept.key] = self._now() + _RETRY_S
        else:  # the host that had them can reach them, so if it finds none they are gone
            self._store(replace(kept, stage="removed"))

    def _offer_again(self, kept: Kept) -> None:
        """After a restart, or if the clerk that took it has not answered."""
        if kept.stage in _DUE:
            with self._lock:
                left_out = any(kept.key not in self._waiting[host] for host in _who_may_try(kept))
                if left_out and self._now() > self._not_before_s.get(kept.key, 0) and self._is_current(kept):
                    self._offer(kept)

    def _is_current(self, kept: Kept) -> bool:
        """Its job may have saved again since it was read."""
        return kept in self._history.files_of(kept.job, kept.owner)

    def _store(self, kept: Kept) -> None:
        for old in self._history.files_of(kept.job, kept.owner):
            if old.key == kept.key:
                self._withdraw(old)
        self._history.keep(kept)
        if kept.stage in _DUE:
            self._offer(kept)

    def _offer(self, kept: Kept) -> None:
        for host in _who_may_try(kept):
            self._waiting[host][kept.key] = kept

    def _withdraw(self, kept: Kept) -> None:
        self._not_before_s.pop(kept.key, None)
        for host in _who_may_try(kept):
            self._waiting[host].pop(kept.key, None)

    def _chore(self, kept: Kept) -> Chore:
        if kept.stage == "warning":
            return Chore(kept.key, kept.user, kept.log, notice(kept) + "\n")
        if kept.root == SPOOL:
            return Chore(kept.key, kept.owner, self._jobs.spool_file(kept.job))
        return Chore(kept.key, kept.user, kept.root)


def next_stage(kept: Kept, state: str, now_s: float, retain_for_s: float) -> Stage:
    """Files that a queued or running job needs do not age out, and their owner is warned afresh once it rests."""
    if state not in ("retained", "held", "finished"):
        return "kept"
    if kept.stage == "removing":
        return "removing"
    if state == "finished" and not kept.orphan:
        return "removed" if kept.root == SPOOL else "removing"
    if kept.stage == "kept":
        return "warning" if now_s > kept.until_s - (1 - WARN_AT_SHARE) * retain_for_s else "kept"
    return "removing" if now_s > kept.until_s else kept.stage


def deletion_s(kept: Kept, now_s: float, retain_for_s: float) -> float:
    """For a warning. A late one, as after a pause or a long run, still leaves its owner the usual time to act."""
    notice_s = (1 - WARN_AT_SHARE) * retain_for_s
    return kept.until_s if kept.until_s - now_s > notice_s / 2 else now_s + notice_s


def notice(kept: Kept) -> str:
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(kept.until_s))
    if kept.stage == "warning":
        return (
            f"mulligan: the files of job {kept.job} will be deleted at {when}. Go on with: mulligan resume {kept.job}"
        )
    return (
        f"mulligan: the files of job {kept.job} were deleted for their age. `mulligan resume {kept.job}` starts afresh"
    )


def _who_may_try(kept: Kept) -> set[str]:
    if kept.root == SPOOL:
        hosts = {socket.gethostname()}
    elif kept.stranded and kept.stage == "removing":
        hosts = {kept.saved_on}
    else:
        hosts = {kept.saved_on, socket.gethostname(), *[_ANY_HOST] * (len(kept.tried) < _HOSTS_TO_TRY)}
    return hosts.difference(kept.tried)
