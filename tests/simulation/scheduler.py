"""The scheduler's queue, with one guarded worker and room to spare elsewhere.

It is the least helpful one that the facts allow: its own kill never reaches a copy that mulligan has to fence.
"""

from dataclasses import dataclass

from mulligan.common.policy.records import Run, Scene

from .network import CONTROLLER, WORKER

ELSEWHERE = "elsewhere"
_PASS_S = 0.25
_PATIENCE_S = 100


@dataclass
class Job:
    id: str
    pinned: str
    returns: bool
    """After a requeue it waits for the same worker."""
    number: int = 0
    host: str | None = None
    since_s: float = 0
    stamp_s: float = 0
    """When it started, by the controller's wall clock."""
    boot_id: str = ""
    """The worker's, as far as the scheduler knew when it sent the job."""
    copy: object = None
    """Its current start's processes on the worker, once the launch has arrived."""


class Scheduler:
    def __init__(self, world, whole_host, timer_s):
        self._world, self._clock = world, world.clock
        self.whole_host, self.timer_s = whole_host, timer_s
        self.jobs = {}
        self.dropped_s = {}
        """When mulligan first forced each job off the worker."""
        self.timed_out = []
        self.delays_s = {}
        """By name, the commands that are slow to take effect."""
        self.down = self.barred = False
        self.ends_old_copies = True
        """Its own kill reaches a copy that no promise covers, as the cut heals."""
        self._heard_s, self._boot_id = 0.0, ""
        self._clock.after(world.rng.uniform(0, _PASS_S), self._pass)

    def submit(self, pinned=False, returns=False, age_s=0):
        job = Job(str(len(self.jobs) + 1), "it may not be requeued" * pinned, returns)
        self.jobs[job.id] = job
        self._start(job, WORKER if self._worker_is_open() else ELSEWHERE, age_s)
        return job

    def describe(self, host, jobs):
        moved = [job for job in self.jobs.values() if job.host != WORKER and job.host not in ("done", "failed")]
        away = [
            Run(j.id, j.number, j.id, int(self._clock.now_s - j.since_s), self.timer_s, elsewhere=ELSEWHERE)
            for j in moved
        ]
        return [run for run in (*self.look(host).runs, *away) if run.job in jobs]

    def look(self, host):
        now_s, jobs = self._world.wall_s(CONTROLLER), self.on_worker()
        ages_s = {job.id: max(0, int(now_s - job.stamp_s)) for job in jobs}
        return Scene(tuple(Run(j.id, j.number, j.id, ages_s[j.id], self.timer_s, j.pinned) for j in jobs))

    def out_of_touch(self):
        runs = list(self.look(WORKER).runs)
        return {WORKER: runs} if runs and self._clock.now_s - self._heard_s >= self.timer_s / 3 else {}

    def keep_away(self, hosts):
        self.barred = WORKER in hosts and not self.whole_host

    def drop(self, verdict, scene):
        if self.whole_host:  # it is drained, and looked at again
            self.down, scene = True, self.look(WORKER)
        named = verdict.still_running(scene)
        fails_host = self.whole_host and len(named) == len(scene.runs)
        for job in self.on_worker():
            is_named = any((run.job, run.number) == (job.id, job.number) for run in named)
            if is_named or fails_host:
                self.dropped_s.setdefault(job.id, self._clock.now_s)
                self._world.referee.dropping(job, is_named)
                self._requeue(job)

    def hasten(self, verdict, since_drop_s):
        return True

    def readmit(self, verdict):
        self.down = self.down and not verdict.forced

    def on_worker(self):
        return [job for job in self.jobs.values() if job.host == WORKER]

    def unheard_s(self):
        return self._clock.now_s - self._heard_s

    def _pass(self):
        self._clock.after(_PASS_S, self._pass)
        now_s = self._clock.now_s
        if self._reaches_worker():
            self._heard_s, self._boot_id = now_s, self._world.worker.boot_id
            self._hear_from_worker()
        elif now_s - self._heard_s >= self.timer_s:
            for job in self.on_worker():
                self.timed_out.append(job.id)
                self._world.referee.timing_out(job)
                self._requeue(job)
        for job in [job for job in self.jobs.values() if job.host is None]:
            if not job.returns or now_s - job.since_s > _PATIENCE_S:
                self._start(job, ELSEWHERE)
            elif self._worker_is_open() and self._reaches_worker():
                self._start(job, WORKER)

    def _hear_from_worker(self):
        for job in self.on_worker():
            if job.copy and job.copy.finished:
                job.host = "done"
            elif job.boot_id != self._boot_id or (job.copy and not job.copy.alive):
                self._requeue(job)
            elif not job.copy:
                self._launch(job)
        self._world.worker.abort(lambda copy: copy.unprotected and self.ends_old_copies)

    def _start(self, job, host, age_s=0):
        job.host, job.since_s, job.boot_id = host, self._clock.now_s - age_s, self._boot_id
        job.stamp_s = self._world.wall_s(CONTROLLER) - age_s
        self._world.referee.say(f"job {job.id}.{job.number} starts: {host}")
        if host == WORKER and self._reaches_worker() and job.boot_id == self._world.worker.boot_id:
            self._launch(job, age_s)

    def _launch(self, job, age_s=0):
        job.copy = self._world.worker.launch(job, age_s)

    def _requeue(self, job):
        if job.copy:
            job.copy.stale = True
        job.host, job.copy = "failed" if job.pinned else None, None
        job.number, job.since_s = job.number + 1, self._clock.now_s

    def _worker_is_open(self):
        return not (self.down or self.barred) and self._clock.now_s - self._heard_s < self.timer_s / 3

    def _reaches_worker(self):
        return self._world.worker.powered and self._world.network.connects(CONTROLLER, WORKER)
