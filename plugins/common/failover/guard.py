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
from ..errors import Refused
from ..policy.records import HostRecord, Run, Stage, Start, Terms, Verdict, Waits
from ..policy.timing import RENEW_S, GuardClock, Limits, call_interval_s, freeze_after_s, next_waits
from ..policy.verdicts import Fate, fate_of_start
from ..scheduler import Worker
from .endpoint import WatcherClient
from .fence import Fence
from .notebook import Notebook
from .store import Store

OVERDUE_S = 3 * RENEW_S
"""After this long without etcd, the guard calls the watcher."""
_ASK_AFTER_S = RENEW_S
"""A job that is over sooner costs the scheduler no query."""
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


class GuardNotes(Struct):
    """What a guard needs to carry on after a restart."""

    host: str = ""
    port: int = 0
    address: str = ""
    clock: GuardClock = field(default_factory=GuardClock)
    promises: list[Waits] = []
    """The published waits, and any that may have been published since."""
    verdicts: tuple[Verdict, ...] = ()
    verdicts_as_of_s: float = 0
    tracked: dict[str, Tracked] = {}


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
        watcher: WatcherClient,
        notebook: Notebook[GuardNotes],
        now: Callable[[], float],
    ) -> None:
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
                if self._fate(job) is not Fate.RUN or (after_s is not None and silence_s >= after_s):
                    fenced.append(job)
                    fresh += [] if job.frozen else [job]
                elif job.frozen:
                    self._fence.thaw(job.start)
                    job.frozen = False
                    audit.record("thawed", f"thawed {_name(job)}: no verdict names it")
                elif after_s is not None:
                    next_s = min(next_s, after_s - (now_s - self._notes.clock.restarted_s))
            for job in fresh:
                job.frozen = True
            self._notebook.try_to_save(self._notes)
            if self._fence.works and (fresh or (fenced and now_s >= self._refreeze_s)):
                self._refreeze_s = now_s + _REFREEZE_S
                self._fence.freeze([job.start for job in fenced], [job.start for job in self._notes.tracked.values()])
            for job in fresh:
                silence_s = self._notes.clock.silence_s(now_s, job.start.began_s)
                why = "a verdict names it" if self._fate(job) is not Fate.RUN else f"no renewal for {silence_s:.1f} s"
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
        except Refused:
            with self._lock:
                self._notes.clock = self._notes.clock.refused(sent_s, self._now())
        else:
            with self._lock:
                self._confirm(sent_s, verdicts)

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
            self._notes.address, self._introduced = address, True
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
                for job in due:
                    self._note_run(job, runs.get(job.start.job or ""), answered)

    def has_chores(self) -> bool:
        return any(verdict.stage in (Stage.ASKED, Stage.DROPPED) for verdict in self._notes.verdicts)

    def clean_up(self) -> None:
        """Kill the starts that the scheduler has dropped, and tell the watcher."""
        self._vouch_for_reboot()
        with self._lock:
            dropped = [verdict for verdict in self._notes.verdicts if verdict.stage is Stage.DROPPED]
            unsure = (job for job in self._notes.tracked.values() if not job.answered)
            if not dropped or any(self._fate(job) is Fate.FREEZE for job in unsure):
                return
            stale = [job for job in self._notes.tracked.values() if self._fate(job) is Fate.KILL]
            if not all(job.frozen for job in stale):
                return
            for job in stale:
                if not job.killed:
                    self._fence.kill(job.start)
                    job.killed = True
                    audit.record("killed", f"killed the frozen copy of {_name(job)}", logging.WARNING)
        # Even with nothing to kill: the daemon may remember a start whose processes are gone.
        unreleased = {verdict.id for verdict in dropped if verdict.boot_id == self._boot_id} - self._released
        if unreleased or (stale and self._now() >= self._rerelease_s):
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

    def _confirm(self, sent_s: float, verdicts: tuple[Verdict, ...]) -> None:
        self._notes.clock = self._notes.clock.confirmed(sent_s)
        if sent_s >= self._notes.verdicts_as_of_s:
            self._notes.verdicts, self._notes.verdicts_as_of_s = verdicts, sent_s

    def _track(self, starts: list[Start]) -> None:
        # A frozen start stays ours even if the scheduler loses it: its daemonized children may still be there.
        tracked = {
            key: job for key, job in self._notes.tracked.items() if job.frozen and job.start.job and not job.killed
        }
        for start in starts:
            job = self._notes.tracked.get(start.key) or Tracked(start, ask_at_s=start.began_s + _ASK_AFTER_S)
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

    def _note_run(self, job: Tracked, run: Run | None, answered: bool) -> None:
        now_s = self._now()
        age_s = now_s - job.start.began_s
        # A run that began after these processes is a later start of their job. Schedulers count in whole seconds.
        twins = (other.start for other in self._notes.tracked.values() if other.start.job == job.start.job)
        newest = all(twin.began_s <= job.start.began_s for twin in twins)
        if run and (run.number == job.run.number if job.run else newest and run.age_s + 2 >= age_s):
            job.run, job.run_began_s = run, now_s - run.age_s
        job.asked, job.answered = True, job.answered or (answered and job.start.job is not None)
        job.ask_at_s = now_s + (max(age_s, 30 if job.run else 1) if answered else min(max(age_s / 10, 1), 30))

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
        return Terms(self._boot_id, notes.address, notes.port, waits, unarmed, unarmed == OBSERVING)

    def _fate(self, job: Tracked) -> Fate:
        fate = fate_of_start(job.start.job, job.run.number if job.run else None, self._notes.verdicts)
        # Until the scheduler has been heard on it, this may be the job's next start.
        return Fate.FREEZE if fate is Fate.KILL and not job.answered else fate


def _name(job: Tracked) -> str:
    return f"job {job.run.label if job.run else job.start.job or job.start.key}"
