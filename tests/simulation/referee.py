"""Judges each freeze, thaw, kill and requeue by what is true at that instant, which guard and watcher cannot see."""

import logging

from mulligan.common.failover.guard import LOOK_S
from mulligan.common.failover.store import Store

from .network import WORKER

REQUEUED_RUNNING = "requeued while it runs"
STALE_THAWED = "a stale copy runs again"
DROPPED_UNSEEN = "requeued before its guard could see it"
DROPPED_UNNAMED = "sent to the host after the last look, and failed with it"
DROPPED_PINNED = "dropped, though it cannot be requeued"
FROZEN_PINNED = "frozen, though it cannot be requeued"
ONLY_COPY_KILLED = "its only copy is killed"
_UNSEEN_S = LOOK_S + 0.01
"""A guard looks for new starts this often."""
_TURN_S = 0.002


class Referee(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world
        self.story = []
        self.fouls = set()
        self.pauses_s = []

    def say(self, text):
        self.story.append(f"{self._world.clock.now_s:8.3f}  {text}")

    def emit(self, record):
        self.say(f"    {record.getMessage()}")

    def record(self):
        return Store(self._world.etcd).read(WORKER)

    def dropping(self, job, is_named):
        self.say(f"job {job.id}.{job.number} is dropped")
        if not is_named:
            if job.pinned or (job.copy and job.copy.alive):
                self._foul(job.id, DROPPED_UNNAMED)
            if job.copy:
                job.copy.unprotected = True
        elif job.pinned:
            self._foul(job.id, DROPPED_PINNED)
        else:
            self._giving_up(job.copy, covered=self._guard_runs())

    def timing_out(self, job):
        self.say(f"the scheduler's timer gives job {job.id}.{job.number} up")
        terms, worker = self.record().terms, self._world.worker
        armed = worker.process and terms and terms.boot_id == worker.boot_id and not terms.unarmed
        if job.pinned and job.copy:
            job.copy.unprotected = True  # it fails, so there is no second copy
        self._giving_up(job.copy, covered=armed and not job.pinned)

    def freezing(self, copy):
        if copy.pinned and copy.learnt:
            self._foul(copy.job, FROZEN_PINNED)

    def thawing(self, copy):
        self.pauses_s.append(self._world.clock.now_s - copy.frozen_s)
        if copy.stale and not copy.unprotected:
            self._foul(copy.job, STALE_THAWED)

    def killing(self, copy):
        if not copy.stale:
            self._foul(copy.job, ONLY_COPY_KILLED)

    def resuming(self):
        """A copy that was given up during the worker's pause may run only until the guard's next turn."""
        worker = self._world.worker

        def check():
            for copy in worker.copies.values():
                if copy.stale and copy.runs and not copy.unprotected and not worker.pause.on:
                    copy.unprotected = True
                    if guard and guard is worker.process:
                        self._foul(copy.job, STALE_THAWED)

        guard = worker.process
        self._world.clock.after(_TURN_S, check)

    def excuse(self, foul):
        """For a test of what holds beyond the promises. Returns whether it was committed."""
        committed = foul in self.fouls
        self.fouls.discard(foul)
        return committed

    def leftovers(self):
        """What should be gone once every fault has healed."""
        world, record = self._world, self.record()
        found = {
            "a copy is frozen": any(not copy.runs for copy in world.worker.copies.values()),
            "a stale copy is alive": any(copy.stale for copy in world.worker.copies.values()),
            "a verdict is left": record.verdicts or world.controller.roster.verdicts(),
            "an intent is left": world.controller.roster.intent(WORKER),
            "the host is kept out": world.scheduler.down or world.scheduler.barred,
            "the guard is not armed": not (record.lease and record.terms and not record.terms.unarmed),
        }
        return [text for text, applies in found.items() if applies]

    def _guard_runs(self):
        """One that has reached no one since its host booted is as good as dead."""
        return self._world.worker.process and self._world.worker.introduced

    def _giving_up(self, copy, covered):
        if not copy or not copy.runs:
            return
        clock, guard = self._world.clock, self._world.worker.process

        def check():
            if copy.runs:
                copy.unprotected = True
                if guard.alive:
                    self._foul(copy.job, REQUEUED_RUNNING)

        if not covered:
            copy.unprotected = True
        elif self._world.worker.pause.on:
            pass  # nothing executes there, and `resuming` judges it
        elif clock.now_s < copy.launched_s + _UNSEEN_S:
            self._foul(copy.job, DROPPED_UNSEEN)
            clock.after(copy.launched_s + _UNSEEN_S - clock.now_s, check)
        else:
            check()

    def _foul(self, job, text):
        self.say(f"FOUL: job {job}: {text}")
        self.fouls.add(text)
