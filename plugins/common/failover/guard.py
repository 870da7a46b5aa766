"""The guard: it holds a worker's lease, and freezes the jobs before anyone could move them.

Each public method is one step of one loop. They run in separate threads, and the lock is never held across a call
to another host, so `enforce` is on time whatever the network does.
"""

import logging
import math
import threading
from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from .. import audit
from ..errors import KeysRefused, NoAnswer, Refused
from ..policy.records import Duplicate, HostRecord, Run, Stage, Start, Terms, Verdict, Waits
from ..policy.timing import RENEW_S, GuardClock, Limits, call_interval_s, freeze_after_s, next_waits
from ..policy.verdicts import Fate, fate_of_start, is_superseded
from ..scheduler import Worker
from .fence import Fence
from .notebook import Notebook
from .store import Store
from .watchers import Watchers

OVERDUE_S = 3 * RENEW_S
"""After this long without etcd, the guard calls the watcher."""
_ASK_AFTER_S = RENEW_S
"""A job that is over sooner costs the scheduler no query."""
_DOUBT_AFTER_S = 15
"""After a silence this long, the scheduler's own timer may have requeued a job."""
_DISARM_AFTER_S = 10
_REFREEZE_S = 1.0
_RERELEASE_S = 5.0
_IDENTIFY_WITHIN_S = 60
NO_FREEZER = "it has no cgroup freezer. Mount cgroup v2 (Linux 5.2 or later) or the v1 freezer, and restart mulligan"
UNREACHED = "the watcher has not reached its scheduler daemon yet. Start both, and open the firewall between them"
UNIDENTIFIED = "its guard cannot tell which job some processes belong to. See the log of mulligan there"
OBSERVING = "it is in observe mode. Set `mode: enforce` there, and run `mulligan install`"


class Tracked(Struct):
    start: Start
    run: Run | None = None
    """As the scheduler last described it."""
    run_began_s: float = 0
    ask_at_s: float = 0
    asked: bool = False
    answered: bool = False
    frozen: bool = False
    killed: bool = False
    frozen_at_s: float = 0
    doubted: bool = False
    """It stays frozen until the scheduler has been asked."""
    superseded: bool = False
    away: bool = False
    """The scheduler last had the job elsewhere."""


class GuardNotes(Struct):
    """What a guard needs to carry on after a restart."""

    host: str = ""
    port: int = 0
    address: str = ""
    unprobed: tuple[str, ...] = ()
    recognised: bool = False
    """The scheduler has had a job on `host`, so "elsewhere" does not come from its knowing us by another name."""
    clock: GuardClock = field(default_factory=GuardClock)
    promises: list[Waits] = []
    """The published waits, and any that may have been published since."""
    verdicts: tuple[Verdict, ...] = ()
    verdicts_as_of_s: float = 0
    tracked: dict[str, Tracked] = {}
    duplicates: list[Duplicate] = []
    """Not yet reported."""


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
        ask_after_s: float = _ASK_AFTER_S,
    ) -> None:
        self._ask_after_s = ask_after_s
        self._limits, self._observe, self._boot_id = limits, observe, boot_id
        self._worker, self._fence, self._store, self._watcher = worker, fence, store, watcher
        self._notebook, self._now = notebook, now
        self._notes = notebook.load()
        self._lock = threading.Lock()
        self._lease = 0
        self._record: HostRecord | None = None
        self._renewed_s = 0.0
        self._refreeze_s = 0.0
        self._rerelease_s = 0.0
        self._released: set[str] = set()
        self._introduced = False
        self._out_of_touch = False
        self._keys_refused_s = (-math.inf, -math.inf)
        """When the watcher began to refuse our key, and when it last did."""

    def enforce(self) -> float:
        """Freeze and thaw. Returns the seconds until the next freeze is due."""
        with self._lock:
            now_s = self._now()
            self._track(self._worker.starts())
            next_s, fenced, fresh = math.inf, [], []
            for job in self._notes.tracked.values():
                if job.killed:
                    continue
                after_s = freeze_after_s(job.start.job, self._notes.promises)
                silence_s = self._notes.clock.silence_s(now_s, job.start.began_s)
                if self._fate(job) is not Fate.RUN or job.doubted or (after_s is not None and silence_s >= after_s):
                    fenced.append(job)
                    fresh += [] if job.frozen else [job]
                elif job.frozen:
                    self._fence.thaw(job.start)
                    job.frozen = False
                    audit.record("thawed", f"thawed {_name(job)}: no verdict names it")
                elif after_s is not None:
                    next_s = min(next_s, after_s - (now_s - self._notes.clock.restarted_s))
            for job in fresh:
                job.frozen, job.frozen_at_s = True, now_s
            self._notebook.try_to_save(self._notes)
            if self._fence.works and (fresh or (fenced and now_s >= self._refreeze_s)):
                self._refreeze_s = now_s + _REFREEZE_S
                self._fence.freeze([job.start for job in fenced], [job.start for job in self._notes.tracked.values()])
            for job in fresh:
                silence_s = self._notes.clock.silence_s(now_s, job.start.began_s)
                why = "a verdict names it" if self._fate(job) is not Fate.RUN else f"no renewal for {silence_s:.1f} s"
                why = "it is an old copy" if job.superseded else why
                audit.record("frozen", f"froze {_name(job)}: {why}", logging.WARNING)
            return next_s

    def renew(self) -> None:
        """Renew the lease, or take it again, and publish the waits if they have changed."""
        host = self._notes.host
        if not host:
            return
        sent_s = self._now()
        held, record = self._lease and self._store.renew_lease(self._lease), self._record
        self._record = None  # until the read below: a write that fails may still land
        if not held:
            self._lease = self._store.grant_lease()
        with self._lock:
            published = record.terms if record and record.lease == self._lease else None
            terms = self._draft_terms(published)
        if terms != published:
            revision = (record if record and published else self._store.read(host)).revision
            with self._lock:
                if not self._notes.promises:
                    self._notes.clock = self._notes.clock.confirmed(sent_s)  # no one was waiting for us
                if not terms.unarmed and terms.waits not in self._notes.promises:
                    self._notes.promises.append(terms.waits)
                self._notebook.try_to_save(self._notes)
            if not self._store.publish(host, terms, self._lease, revision):
                return
        # Some etcd releases renew a lease that they have revoked, so only this read counts.
        record = self._store.read(host)
        if record.lease != self._lease or record.terms != terms:
            return
        with self._lock:
            self._record, self._renewed_s = record, sent_s
            self._notes.promises = [] if terms.unarmed else [terms.waits]
            self._confirm(sent_s, record.verdicts)
        if not held:
            audit.record("leased", f"{host} holds its lease")

    def call_watcher(self) -> None:
        """Stand in for a renewal while etcd does not answer."""
        sent_s = self._now()
        if not self._notes.promises or sent_s - self._renewed_s < OVERDUE_S:
            return
        if sent_s - self._notes.clock.restarted_s < call_interval_s(self._notes.promises) and not self._is_fencing():
            return
        try:
            verdicts = self._watcher.acknowledge(self._notes.host)
        except Refused as error:
            with self._lock:
                self._notes.clock = self._notes.clock.refused(sent_s, self._now())
                if isinstance(error, KeysRefused):
                    self._disarm_without_keys(sent_s)
        else:
            with self._lock:
                self._confirm(sent_s, verdicts)

    def keep_in_touch(self) -> None:
        """In place of `renew` and `introduce` where there is no etcd. It only notices the end of a cut."""
        if not self._notes.host:
            self._notes.host, self._notes.port = self._worker.identity()
        try:
            if self._notes.tracked:
                self._watcher.ping()
        except Refused:
            return
        except NoAnswer:
            self._out_of_touch = True
            raise
        if self._out_of_touch:
            with self._lock:
                self._out_of_touch = False
                for job in self._notes.tracked.values():
                    job.ask_at_s = 0

    def introduce(self) -> None:
        """Arm only once the watcher has shown that its probe gets an answer from here."""
        if self._introduced:
            return
        host, port = self._worker.identity()
        with self._lock:
            self._notes.host, self._notes.port = host, port
        sent_s = self._now()
        address = self._watcher.introduce(port)
        with self._lock:
            if self._fence.works and not (self._notes.address or self._renewed_s or self._observe):
                # etcd may still hold the terms of the last boot, and the watcher would go by those.
                self._notes.promises.append(Waits(self._limits.min_wait_s))
                self._notes.clock = self._notes.clock.confirmed(sent_s)
            self._notes.address, self._introduced = address, not self._watcher.unprobed
            self._notes.unprobed = self._watcher.unprobed
            self._notebook.try_to_save(self._notes)

    def learn(self) -> None:
        """Ask which new jobs can be requeued. Owners can change that, so ask again each time a job's age doubles."""
        with self._lock:
            now_s = self._now()
            due = [job for job in self._notes.tracked.values() if now_s >= job.ask_at_s and not job.killed]
        if not due or not self._notes.host:
            return
        runs: dict[str, Run] = {}
        answered = False
        try:
            self._identify(due)
            jobs = [job.start.job for job in due if job.start.job]
            runs = {run.job: run for run in self._watcher.describe(self._notes.host, jobs)} if jobs else {}
            answered = True
        finally:
            with self._lock:
                if any(run.elsewhere for run in runs.values()):
                    self._track(self._worker.starts())  # a start that has ended meanwhile is no old copy
                for job in (job for job in due if job.start.key in self._notes.tracked):
                    self._note_run(job, runs.get(job.start.job or ""), answered, now_s)

    def has_chores(self) -> bool:
        superseded = any(job.superseded and not job.killed for job in self._notes.tracked.values())
        return superseded or any(verdict.stage in (Stage.ASKED, Stage.DROPPED) for verdict in self._notes.verdicts)

    def is_in_doubt(self) -> bool:
        overdue = self._notes.promises and self._now() - self._notes.clock.restarted_s >= OVERDUE_S
        return bool(overdue or self._notes.verdicts)

    def has_questions(self) -> bool:
        return any(not job.ask_at_s and not job.killed for job in self._notes.tracked.values())

    def report_duplicates(self) -> None:
        while self._notes.duplicates:
            self._watcher.report_duplicate(self._notes.duplicates[0])
            with self._lock:
                del self._notes.duplicates[0]

    def clean_up(self) -> None:
        """Kill the starts that the scheduler has dropped, and tell the watcher."""
        self._vouch_for_reboot()
        with self._lock:
            dropped = [verdict for verdict in self._notes.verdicts if verdict.stage is Stage.DROPPED]
            unsure = (job for job in self._notes.tracked.values() if not job.answered)
            stale = [job for job in self._notes.tracked.values() if self._fate(job) is Fate.KILL]
            if not (dropped or stale) or any(self._fate(job) is Fate.FREEZE for job in unsure):
                return
            if not all(job.frozen for job in stale):
                return
            fresh = not all(job.killed for job in stale)
            for job in stale:
                if not job.killed:
                    self._fence.kill(job.start)
                    job.killed = True
                    audit.record("killed", f"killed the frozen copy of {_name(job)}", logging.WARNING)
        # Even with nothing to kill: the daemon may remember a start whose processes are gone.
        unreleased = {verdict.id for verdict in dropped if verdict.boot_id == self._boot_id} - self._released
        if unreleased or fresh or (stale and self._now() >= self._rerelease_s):
            self._worker.release([job.start for job in stale])
            self._released, self._rerelease_s = self._released | unreleased, self._now() + _RERELEASE_S
        if not stale and self._now() - self._renewed_s < OVERDUE_S:
            for verdict in dropped:
                self._store.update(replace(verdict, stage=Stage.CLEARED))

    def leave(self) -> None:
        """On a clean stop, take the promises back. Whatever a verdict names stays frozen."""
        sent_s = self._now()
        if self._notes.host:
            self._store.leave(self._notes.host)
            verdicts = self._store.read(self._notes.host).verdicts
            with self._lock:
                self._notes.promises = []
                self._confirm(sent_s, verdicts)
        self.enforce()

    def leave_without_etcd(self) -> None:
        """Failover has been turned off, so what an earlier guard promised no longer holds."""
        self._notes.promises, self._notes.verdicts = [], ()

    def _vouch_for_reboot(self) -> None:
        """The watcher cannot tell a job of the last boot from one that began here while we were out of its reach."""
        with self._lock:
            asked = [verdict for verdict in self._notes.verdicts if verdict.stage is Stage.ASKED]
            if asked:
                self._track(self._worker.starts())
            here = {job.start.job for job in self._notes.tracked.values()}
        for verdict in asked if None not in here else ():
            dead = tuple(run for run in verdict.runs if run.job not in here)
            self._store.update(replace(verdict, runs=dead, stage=Stage.DECIDED))

    def _is_fencing(self) -> bool:
        return bool(self._notes.verdicts) or any(job.frozen for job in self._notes.tracked.values())

    def _disarm_without_keys(self, sent_s: float) -> None:
        """The watcher reaches this host, and so leaves it alone. After a later cut, nothing could thaw a job."""
        first_s, last_s = self._keys_refused_s
        first_s = first_s if sent_s - last_s < 2 + call_interval_s(self._notes.promises) else sent_s
        self._keys_refused_s = (first_s, sent_s)
        if sent_s - first_s > _DISARM_AFTER_S:
            self._notes.promises = []
            audit.record("trouble", "a key has expired or is wrong, so no job here is frozen or moved", logging.ERROR)

    def _confirm(self, sent_s: float, verdicts: tuple[Verdict, ...]) -> None:
        if self._notes.clock.silence_s(sent_s) >= _DOUBT_AFTER_S and self._notes.promises:
            for job in self._notes.tracked.values():
                if job.frozen or sent_s - self._notes.clock.restarted_s > 2 * call_interval_s(self._notes.promises):
                    job.ask_at_s, job.doubted = 0, job.frozen
        self._notes.clock = self._notes.clock.confirmed(sent_s)
        if sent_s >= self._notes.verdicts_as_of_s:
            self._notes.verdicts, self._notes.verdicts_as_of_s = verdicts, sent_s

    def _track(self, starts: list[Start]) -> None:
        # A frozen start stays ours even if the scheduler loses it: its daemonized children may still be there.
        tracked = {
            key: job for key, job in self._notes.tracked.items() if job.frozen and job.start.job and not job.killed
        }
        for start in starts:
            job = self._notes.tracked.get(start.key) or Tracked(start, ask_at_s=start.began_s + self._ask_after_s)
            job.start = replace(start, job=job.start.job, began_s=job.start.began_s)
            tracked[start.key] = job
        for key, job in self._notes.tracked.items():
            if key not in tracked and job.frozen:
                self._fence.thaw(job.start)
        self._notes.tracked = tracked

    def _identify(self, jobs: list[Tracked]) -> None:
        unknown = [job.start for job in jobs if job.start.job is None]
        ids = self._worker.identify(unknown) if unknown else {}
        with self._lock:
            for job in jobs:
                job.start = replace(job.start, job=job.start.job or ids.get(job.start.key))

    def _note_run(self, job: Tracked, run: Run | None, answered: bool, asked_s: float) -> None:
        now_s = self._now()
        age_s = now_s - job.start.began_s
        # A run that began after these processes is a later start of their job. Schedulers count in whole seconds.
        twins = (other.start for other in self._notes.tracked.values() if other.start.job == job.start.job)
        newest = all(twin.began_s <= job.start.began_s for twin in twins)
        self._notes.recognised |= bool(run and not run.elsewhere)
        if run and self._notes.recognised and is_superseded(job.run, asked_s - job.start.began_s, run, not newest):
            self._note_duplicate(job, run)
        elif (
            run
            and not run.elsewhere
            and (run.number == job.run.number if job.run else newest and run.age_s + 2 >= age_s)
        ):
            job.run, job.run_began_s = run, now_s - run.age_s
        job.doubted, job.away = False, bool(run and run.elsewhere)
        job.asked, job.answered = True, job.answered or (answered and job.start.job is not None)
        job.ask_at_s = now_s + (max(age_s, 30 if job.run else 1) if answered else min(max(age_s / 10, 1), 30))

    def _note_duplicate(self, job: Tracked, later: Run) -> None:
        if job.superseded or self._fate(job) is not Fate.RUN:
            return  # a verdict deals with it
        overlap_s = max(0, later.age_s - (self._now() - job.frozen_at_s if job.frozen else 0))
        duplicate = Duplicate(later.job, self._notes.host, job.run.number if job.run else None, later, overlap_s)
        audit.record("duplicate", f"job {later.label}: {duplicate.text}", logging.WARNING)
        if not self._observe:
            job.superseded = True
            self._notes.duplicates.append(duplicate)

    def _draft_terms(self, published: Terms | None) -> Terms:
        notes, now_s = self._notes, self._now()
        runs = {
            job.start.job: job.run and replace(job.run, age_s=now_s - job.run_began_s)
            for job in notes.tracked.values()
            if job.start.job and job.asked
        }
        waits = next_waits(published.waits if published else None, runs, self._worker.whole_host, self._limits)
        obstacles = {
            NO_FREEZER: not self._fence.works,
            UNREACHED: not notes.address,
            OBSERVING: self._observe,
            UNIDENTIFIED: any(
                job.start.job is None and job.asked and now_s - job.start.began_s > _IDENTIFY_WITHIN_S
                for job in notes.tracked.values()
            ),
        }
        unarmed = next((text for text, applies in obstacles.items() if applies), "")
        return Terms(self._boot_id, notes.address, notes.port, waits, unarmed, unarmed == OBSERVING, notes.unprobed)

    def _fate(self, job: Tracked) -> Fate:
        if job.superseded:
            return Fate.KILL
        fate = fate_of_start(job.start.job, job.run.number if job.run else None, self._notes.verdicts)
        # Until the scheduler has been heard on it, this may be the job's next start.
        cleared = all(verdict.stage is Stage.CLEARED for verdict in self._notes.verdicts)
        sure = job.answered and (job.run or job.away or not cleared)
        return Fate.FREEZE if fate is Fate.KILL and not sure else fate


def _name(job: Tracked) -> str:
    return f"job {job.run.label if job.run else job.start.job or job.start.key}"
