"""The worker: its jobs' processes, its freezer, and a guard."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

from mulligan.common.errors import NoAnswer
from mulligan.common.failover.guard import Guard
from mulligan.common.failover.guard_loops import GuardLoops
from mulligan.common.failover.guard_notes import GuardNotes
from mulligan.common.failover.store import Store
from mulligan.common.policy.records import Start
from mulligan.common.policy.timing import CLOCK_DRIFT, QUICKEST

from .clock import Loop, Pause, Process
from .controller import WatcherClient
from .etcd import EtcdClient
from .network import WORKER
from .notebook import Notebook
from .tripwire import CALL, FENCE, Tripwire


@dataclass
class Copy:
    job: str
    number: int
    pinned: bool
    start: Start
    launched_s: float
    alive: bool = True
    finished: bool = False
    frozen_s: float | None = None
    learnt: bool = False
    """The scheduler has described it to the guard, and etcd has since confirmed terms drafted with that."""
    stale: bool = False
    """The scheduler has given this start up."""
    unprotected: bool = False
    """It was given up in a way that no promise covers."""

    @property
    def runs(self):
        return self.alive and self.frozen_s is None


class _WatchedStore(Store):
    """Notes whether the guard's last read showed its last write."""

    confirmed = False
    _written = None

    def publish(self, host, terms, lease, revision):
        self.confirmed, self._written = False, (terms, lease)
        return super().publish(host, terms, lease, revision)

    def read_with_orders(self, host):
        record, orders = super().read_with_orders(host)
        self.confirmed = (record.terms, record.lease) == self._written
        return record, orders


class Worker:
    """Also the guard's Worker and Fence."""

    works = True

    def __init__(self, world, whole_host):
        self._world, self._clock = world, world.clock
        self.whole_host = whole_host
        self.has_freeze = True
        self.copies, self.looks = {}, 0
        self.powered, self.process = False, None
        self.pause, self.tripwire = Pause(), Tripwire(self._clock)
        self._serial = itertools.count(1)
        self._rate = 1 + world.rng.choice([-1, 1]) * CLOCK_DRIFT / 2
        self.boot(uptime_s=world.rng.uniform(1e4, 1e6))

    def uptime_s(self):
        return (self._clock.now_s - self._booted_s) * self._rate

    def boot(self, uptime_s=20):
        if not self.powered:
            self.powered, self.boot_id = True, f"boot-{next(self._serial)}"
            self._booted_s = self._clock.now_s - uptime_s
            self._notebook, self.introduced = Notebook(GuardNotes, self.tripwire), False
            self.start_guard()

    def power_off(self):
        self.powered = False
        self.kill_guard()
        self.abort(lambda copy: True)

    def resume(self, unnoticed_s):
        """Ends a pause, of which the uptime misses this much."""
        self._booted_s += unnoticed_s
        self.pause.end()
        if not self.pause.on:
            self._world.referee.resuming()

    def call(self, receiver, timeout_s, serve, patience_s):
        with self.tripwire.step(CALL):
            return self._world.network.call(WORKER, receiver, timeout_s, serve, patience_s)

    def launch(self, job, age_s):
        key = f"start-{next(self._serial)}"
        # Only Slurm's processes show which job they are.
        start = Start(key, job.id if self.whole_host else None, self.uptime_s() - age_s, (), False, "", "", "")
        self.copies[key] = Copy(job.id, job.number, bool(job.pinned), start, self._clock.now_s)
        return self.copies[key]

    def finish(self, job):
        if (copy := job.copy) and copy.runs and not self.pause.on:
            copy.finished = True
            self.abort(lambda other: other is copy)

    def abort(self, doomed):
        for copy in list(filter(doomed, self.copies.values())):
            copy.alive = False
            del self.copies[copy.start.key]

    def identity(self):
        return WORKER, 6818

    def starts(self):
        return [copy.start for copy in self.copies.values()]

    def glance(self):
        return list(self.copies)

    def identify(self, starts):
        self._clock.sleep(0.05)
        return {start.key: self.copies[start.key].job for start in starts if start.key in self.copies}

    def release(self, killed):
        self._clock.sleep(0.01)

    def freeze(self, starts, everyone):
        for copy in self._copies_of(starts):
            if copy.runs and self.has_freeze:
                with self.tripwire.step(FENCE):
                    self._world.referee.freezing(copy)
                    copy.frozen_s = self._clock.now_s

    def thaw(self, start):
        for copy in self._copies_of([start]):
            if not copy.runs:
                with self.tripwire.step(FENCE):
                    self._world.referee.thawing(copy)
                    copy.frozen_s = None

    def kill(self, start):
        with self.tripwire.step(FENCE):
            for copy in self._copies_of([start]):
                self._world.referee.killing(copy)
            self.abort(lambda copy: copy.start.key == start.key)

    def start_guard(self):
        if self.process or not self.powered:
            return
        world = self._world
        process = self.process = Process(self._clock, WORKER, self.pause)
        store, watcher = _WatchedStore(EtcdClient(world, WORKER, self.call, QUICKEST.timeout_s())), WatcherClient(world)
        self.store = store
        guard = self._guard = Guard(
            limits=world.limits,
            observe=False,
            boot_id=self.boot_id,
            worker=self,
            fence=self,
            store=store,
            watcher=watcher,
            notebook=self._notebook,
            now=self.uptime_s,
        )

        renew = guard.lease.renew

        def renew_and_note():
            described, store.confirmed = set(watcher.described), False
            next_s = renew()
            for copy in self.copies.values():
                copy.learnt |= store.confirmed and copy.job in described
            return next_s

        def loop(doing, step, period_s, retry_s=None, urgent=False):
            return Loop(process, step, period_s, retry_s)

        guard.lease.renew = renew_and_note
        self._renewing = GuardLoops(guard, self._count_look, loop).renewing

    def kill_guard(self):
        if self.process:
            self.process.kill()
            self.process = None

    def restart_guard(self):
        """As `systemctl restart` does it."""
        if not self.process or self._renewing.stopping:
            return
        guard, renewing = self._guard, self._renewing
        renewing.stopping = True

        def leave():
            if not renewing.ended:
                return
            for _ in range(3):
                with suppress(NoAnswer):
                    guard.leave()
                    break
            self.kill_guard()
            self._clock.after(0.5, self.start_guard)

        Loop(self.process, leave, 0.05)

    def _count_look(self):
        self.looks += 1

    def _copies_of(self, starts):
        return [self.copies[start.key] for start in starts if start.key in self.copies]
