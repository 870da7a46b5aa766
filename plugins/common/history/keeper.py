"""The watcher's care of retained files: it decides when owners are warned and files go. Clerks do the touching."""

import socket
import threading
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from .. import audit
from ..policy.attempts import WARN_AT_SHARE
from ..runner.link import SPOOL
from ..scheduler import Jobs
from .records import Chore, Kept, Report, Stage
from .store import History

_HOSTS_TO_TRY = 8
"""The controller may not mount users' folders. The host that saved them is tried in any case."""
_CHORES_AT_ONCE = 50
_ANSWER_S = 600
_GIVE_UP_S = 7 * 86400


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
        self._due: dict[str, Kept] = {}
        self._handed_out_s: dict[str, float] = {}

    def note(self, report: Report, sender: str, in_our_queue: bool = True) -> None:
        with self._lock:
            # A run that ends with no files stranded has used or saved those that its host had.
            settled_here = report.attempt and not report.stranded and report.log
            for old in self._history.files_of(report.job, report.owner):
                gone = settled_here and old.saved_on == sender if old.stranded else report.cleared
                if gone and old.user == report.user:
                    self._history.forget(old)
            if report.root:
                place = (report.files, report.root, sender, report.stranded, report.log)
                until_s = self._now() + self._retain_for_s
                orphan = report.next == "end" or not in_our_queue
                self._store(Kept(report.job, report.owner, report.user, *place, until_s, orphan))

    def sweep(self) -> None:
        """A failed query raises, and so deletes nothing."""
        if self._is_paused():
            return
        files = self._history.unsettled_files()
        queued = {kept.job for kept in files if not kept.orphan}
        views = self._jobs.states(queued) if queued else {}
        for kept in files:
            view = None if kept.orphan else views.get(kept.job)
            state = view.state if view else "finished"
            with self._lock:
                if kept not in self._history.files_of(kept.job, kept.owner):
                    continue  # saved again meanwhile
                stage = next_stage(kept, state, self._now(), self._retain_for_s)
                changed = (
                    replace(kept, stage=stage, tried=(), orphan=state == "finished") if stage != kept.stage else kept
                )
                if changed is not kept or stage in ("warning", "removing"):
                    self._store(changed)
            if changed is not kept and stage in ("warning", "removing") and state in ("retained", "held"):
                audit.record("retained", text := notice(changed))
                if state == "retained":
                    self._jobs.annotate(kept.job, text)

    def chores_for(self, host: str, results: Mapping[str, bool]) -> list[Chore]:
        with self._lock:
            for key, done in results.items():
                if (kept := self._due.get(key)) and self._handed_out_s.pop(key, None):
                    after = replace(kept, stage="warned" if kept.stage == "warning" else "removed")
                    # The host that saved them can reach them, so if it finds none they are gone.
                    self._store(after if done or host == kept.saved_on else replace(kept, tried=(*kept.tried, host)))
            if self._is_paused():
                return []
            free = (k for key, k in self._due.items() if self._now() > self._handed_out_s.get(key, 0) + _ANSWER_S)
            picked = [kept for kept in free if _may_try(kept, host)][:_CHORES_AT_ONCE]
            self._handed_out_s |= {kept.key: self._now() for kept in picked}
        return [self._chore(kept) for kept in picked]

    def _store(self, kept: Kept) -> None:
        self._history.keep(kept)
        if kept.stage in ("warning", "removing"):
            self._due[kept.key] = kept
        else:
            self._due.pop(kept.key, None)

    def _chore(self, kept: Kept) -> Chore:
        if kept.stage == "warning":
            return Chore(kept.key, kept.user, kept.log, notice(kept) + "\n")
        if kept.root == SPOOL:
            return Chore(kept.key, kept.owner, self._jobs.spool_file(kept.job))
        return Chore(kept.key, kept.user, kept.root)


def next_stage(kept: Kept, state: str, now_s: float, retain_for_s: float) -> Stage:
    """Files that a queued or running job needs do not age out."""
    resting = state in ("retained", "held", "finished")
    if kept.stage == "removing":
        return "removed" if now_s > kept.until_s + _GIVE_UP_S else "removing" if resting else "warned"
    if state == "finished" and not kept.orphan:
        return "removed" if kept.root == SPOOL else "removing"
    if resting and now_s > kept.until_s:
        return "removing" if kept.stage != "kept" else "warning"
    if resting and kept.stage == "kept" and now_s > kept.until_s - (1 - WARN_AT_SHARE) * retain_for_s:
        return "warning"
    return kept.stage


def notice(kept: Kept) -> str:
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(kept.until_s))
    if kept.stage == "warning":
        return (
            f"mulligan: the files of job {kept.job} will be deleted at {when}. Go on with: mulligan resume {kept.job}"
        )
    return (
        f"mulligan: the files of job {kept.job} were deleted for their age. `mulligan resume {kept.job}` starts afresh"
    )


def _may_try(kept: Kept, host: str) -> bool:
    if host in kept.tried:
        return False
    if kept.root == SPOOL:
        return host == socket.gethostname()
    if kept.stranded and kept.stage == "removing":
        return host == kept.saved_on
    return host in (kept.saved_on, socket.gethostname()) or len(kept.tried) < _HOSTS_TO_TRY
