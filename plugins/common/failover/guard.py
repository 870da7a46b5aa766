"""The guard: it freezes a worker's jobs before anyone could move them, and kills those that have been moved.

It acts on notes that its parts keep: `lease` and `stand_in` the clock and the verdicts, `tracker` the starts, and
`old_copies` which of those have been replaced. Their steps run in separate threads under one lock, which is never held
across a call to another host, so `enforce` is on time whatever the network does.
"""

import logging
import math
import threading
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from .. import audit
from ..calls.watchers import Watchers
from ..notebook import Notebook
from ..policy.records import Stage
from ..policy.timing import Limits, freeze_after_s
from ..policy.verdicts import Fate
from ..scheduler import Worker
from .fence import Fence
from .guard_notes import GuardNotes, Tracked
from .lease import Lease
from .old_copies import OldCopies
from .stand_in import StandIn
from .standby import Standby
from .store import Store
from .terms import Drafter
from .tracker import Tracker

LOOK_S = 0.3
"""How often a guard looks for new starts. A job that is over sooner costs the scheduler no query."""
_SURVEY_S = 10.0
"""How often a guard at rest reads every start, and drafts their growing waits again."""
_REFREEZE_S = 1.0
_RERELEASE_S = 5.0


class Guard:
    def __init__(
        self,
        *,
        limits: Limits,
        observe: bool,
        boot_id: str,
        worker: Worker,
        fence: Fence,
        store: Store,
        watcher: Watchers,
        notebook: Notebook[GuardNotes],
        now: Callable[[], float],
        ask_after_s: float = LOOK_S,
    ) -> None:
        self._boot_id, self._now = boot_id, now
        self._worker, self._fence, self._store = worker, fence, store
        notes, lock = self._notes, self._lock = notebook.load(), threading.Lock()
        save = self._save = partial(notebook.try_to_save, notes)
        self._surveyed_s = self._saved_s = self._leeway_s = self._refreeze_s = 0.0
        self._rerelease_s = 0.0
        self._released: set[str] = set()
        drafter = Drafter(
            notes=notes,
            limits=limits,
            observe=observe,
            has_freezer=fence.works,
            whole_host=worker.whole_host,
            boot_id=boot_id,
            now=now,
        )
        lease = self.lease = Lease(notes=notes, lock=lock, save=save, drafter=drafter, store=store, now=now)
        self.stand_in = StandIn(
            notes=notes, lock=lock, save=save, drafter=drafter, lease=lease, worker=worker, watcher=watcher, now=now
        )
        self.standby = Standby(notes=notes, lock=lock, save=save, stand_in=self.stand_in, store=store, watcher=watcher)
        self.old_copies = OldCopies(notes=notes, lock=lock, observe=observe, worker=worker, watcher=watcher, now=now)
        self.tracker = Tracker(
            notes=notes,
            lock=lock,
            worker=worker,
            fence=fence,
            watcher=watcher,
            old_copies=self.old_copies,
            standby=self.standby,
            now=now,
            ask_after_s=ask_after_s,
        )

    def is_at_rest(self) -> bool:
        """Then nothing is frozen, and nothing can fall due before the lease is overdue."""
        notes = self._notes
        if notes.verdicts or notes.duplicates or notes.clock.lapsed_s or not self.lease.is_fresh():
            return False
        return not any(job.frozen or job.doubted or job.superseded for job in notes.tracked.values())

    def look(self) -> float:
        """As `enforce`, which it leaves out while that would find nothing to do."""
        now_s = self._now()
        if not self.tracker.may_have_changed() and self.is_at_rest() and now_s < self._surveyed_s + _SURVEY_S:
            # Often enough that a guard which crashes is back before the saved clock would freeze a job.
            if now_s >= self._saved_s + self._leeway_s / 3:
                with self._lock:
                    self._save()
                self._saved_s = now_s
            return self.lease.fresh_for_s()
        next_s = self._leeway_s = self.enforce()
        self._surveyed_s = self._saved_s = now_s
        return min(next_s, fresh_s) if (fresh_s := self.lease.fresh_for_s()) > 0 else next_s

    def enforce(self) -> float:
        """Freeze and thaw. Returns the seconds until the next freeze is due."""
        with self._lock:
            now_s = self._now()
            self.tracker.refresh()
            next_s, fenced, fresh = math.inf, [], []
            for job in self._notes.tracked.values():
                if job.killed:
                    continue
                after_s = freeze_after_s(job.start.job, self._notes.waits(job))
                silence_s = self._notes.clock.silence_s(now_s, job.start.began_s)
                if (
                    self._notes.fate(job) is not Fate.RUN
                    or job.doubted
                    or (after_s is not None and silence_s >= after_s)
                ):
                    fenced.append(job)
                    fresh += [] if job.frozen else [job]
                elif job.frozen:
                    self._fence.thaw(job.start)
                    job.frozen = False
                    audit.record("thawed", f"thawed {job.name}: no verdict names it")
                elif after_s is not None:
                    next_s = min(next_s, after_s - (now_s - self._notes.clock.restarted_s))
            for job in fresh:
                job.frozen, job.frozen_at_s = True, now_s
            self._save()
            if self._fence.works and (fresh or (fenced and now_s >= self._refreeze_s)):
                self._refreeze_s = now_s + _REFREEZE_S
                self._fence.freeze([job.start for job in fenced], [job.start for job in self._notes.tracked.values()])
            for job in fresh:
                audit.record("frozen", f"froze {job.name}: {self._why_frozen(job, now_s)}", logging.WARNING)
            return next_s

    def is_in_doubt(self) -> bool:
        overdue = self._notes.promises and self._now() - self._notes.clock.restarted_s >= self._notes.pace.overdue_s
        return bool(overdue or self._notes.verdicts)

    def has_chores(self) -> bool:
        if self._notes.switch.paused:
            return False
        superseded = any(job.superseded and not job.killed for job in self._notes.tracked.values())
        return superseded or any(verdict.stage in (Stage.ASKED, Stage.DROPPED) for verdict in self._notes.verdicts)

    def is_fencing(self) -> bool:
        return self._notes.is_fencing()

    def do_chores(self) -> None:
        self._clean_up()
        self.old_copies.report()

    def _clean_up(self) -> None:
        """Kill the starts that the scheduler has dropped, and tell the watcher. In a pause they stay frozen."""
        if self.has_chores():
            self.standby.listen()  # a guard that is just back from a cut has not heard yet
        if self._notes.switch.paused:
            return
        self._vouch_for_reboot()
        with self._lock:
            dropped = [verdict for verdict in self._notes.verdicts if verdict.stage is Stage.DROPPED]
            unsure = (job for job in self._notes.tracked.values() if not job.answered)
            stale = [job for job in self._notes.tracked.values() if self._notes.fate(job) is Fate.KILL]
            if not (dropped or stale) or any(self._notes.fate(job) is Fate.FREEZE for job in unsure):
                return
            if not all(job.frozen for job in stale):
                return
            fresh = not all(job.killed for job in stale)
            for job in stale:
                if not job.killed:
                    self._fence.kill(job.start)
                    job.killed = True
                    audit.record("killed", f"killed the frozen copy of {job.name}", logging.WARNING)
        # Even with nothing to kill: the daemon may remember a start whose processes are gone.
        unreleased = {verdict.id for verdict in dropped if verdict.boot_id == self._boot_id} - self._released
        if unreleased or fresh or (stale and self._now() >= self._rerelease_s):
            self._worker.release([job.start for job in stale])
            self._released, self._rerelease_s = self._released | unreleased, self._now() + _RERELEASE_S
        if not stale and self.lease.is_fresh():
            for verdict in dropped:
                self._store.update(replace(verdict, stage=Stage.CLEARED))

    def leave(self) -> None:
        """On a clean stop. Whatever a verdict names stays frozen."""
        self.lease.give_up()
        self.enforce()

    def leave_without_etcd(self) -> None:
        """Failover has been turned off, so what an earlier guard promised no longer holds."""
        self._notes.promises, self._notes.verdicts = [], ()

    def _why_frozen(self, job: Tracked, now_s: float) -> str:
        if job.superseded:
            return "it is an old copy"
        if self._notes.fate(job) is not Fate.RUN:
            return "a verdict names it"
        return f"no renewal for {self._notes.clock.silence_s(now_s, job.start.began_s):.1f} s"

    def _vouch_for_reboot(self) -> None:
        """The watcher cannot tell a job of the last boot from one that began here while we were out of its reach."""
        with self._lock:
            asked = [verdict for verdict in self._notes.verdicts if verdict.stage is Stage.ASKED]
            if asked:
                self.tracker.refresh()
            here = {job.start.job for job in self._notes.tracked.values()}
        for verdict in asked if None not in here else ():
            dead = tuple(run for run in verdict.runs if run.job not in here)
            self._store.update(replace(verdict, runs=dead, stage=Stage.DECIDED))
