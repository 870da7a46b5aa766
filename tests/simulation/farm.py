"""The real wardens and the real bench, with a queue of short jobs on a virtual clock."""

import heapq
import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from mulligan.common.blame.bench import Bench
from mulligan.common.blame.ledger import Ledger
from mulligan.common.blame.petitions import Petitions
from mulligan.common.blame.warden import LASTING_HERE_S, Warden
from mulligan.common.calls.reports import Report
from mulligan.common.config import Config, Hosts
from mulligan.common.errors import NoAnswer
from mulligan.common.policy.blame import DISABLED, Strike
from mulligan.common.scheduler import End

REQUEUE_S, REPORT_S, TICK_S = 0.6, 0.5, 0.25


@dataclass
class Job:
    id: str
    owner: str
    seconds: float
    fails: float = 0
    """Its chance of failing by itself, at each run."""
    avoids: str = ""
    runs: int = 0
    result: str = ""


@dataclass
class Node:
    """Also its gate."""

    host: str
    free: int
    bad: bool = False
    out: str = ""
    eaten: int = 0
    closings: list = field(default_factory=list)

    def reason(self):
        return self.out

    def close(self, reason):
        self.out = reason
        self.closings.append(reason)

    def open(self):
        self.out = ""


class Farm:
    """Also the scheduler, the history and the network, as the bench and the wardens see them."""

    by_name = ("head",)

    def __init__(self, seed, hosts=3, slots=2, **settings):
        self.random, self.now, self.watcher_up = random.Random(seed), 1000.0, True
        self.nodes = {f"n{number}": Node(f"n{number}", slots) for number in range(1, hosts + 1)}
        self.jobs, self.queue, self.second_opinions = [], deque(), []
        self._events, self._order, self._ids = [], itertools.count(), itertools.count(1)
        self.config = Config("slurm", "head", hosts=Hosts(**settings))
        self.paused, self.listings = False, 0
        self.restart_watcher()
        self.wardens = {name: self.new_warden(name, Ledger()) for name in self.nodes}

    def restart_watcher(self):
        self.bench = Bench(self.config, self, self, None, lambda: self.now, lambda: self.paused)

    def new_warden(self, name, ledger):
        return Warden(
            self.config.hosts, self.nodes[name], Petitions(self, name), lambda _: "", ledger, lambda: self.now
        )

    def submit(self, tasks, owner="user1", seconds=2, fails=lambda task: 0):
        id = next(self._ids)
        jobs = [Job(f"{id}_{task}" if tasks > 1 else str(id), owner, seconds, fails(task)) for task in range(tasks)]
        self.jobs += jobs
        self.queue += jobs

    def at(self, delay_s, action):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action))

    def run(self, then_s=5):
        """Returns the seconds that the queue took."""
        began = self.now
        while (self.queue or self.second_opinions or self._events) and self.now < began + 20_000:
            self._tick()
        took_s = self.now - began
        for _ in range(int(then_s / TICK_S)):
            self._tick()
        return took_s

    @property
    def disabled(self):
        return [name for name, node in self.nodes.items() if node.out.startswith(DISABLED)]

    @property
    def results(self):
        return Counter(job.result for job in self.jobs)

    @property
    def extra_runs(self):
        return sum(job.runs - 1 for job in self.jobs)

    def ask(self, schedd, question):
        return question(self)

    def call(self, path, request, kind, timeout_s):
        if not self.watcher_up:
            raise NoAnswer("refused")
        return self.bench.routes[path](request, "")

    def is_ours(self, schedd):
        return True

    def reasons(self):
        return {name: node.out for name, node in self.nodes.items()}

    def can_run_elsewhere(self, job, host):
        self.listings += 1
        return len(self.nodes) > 1

    def blame_eaten(self, strike, why):
        return False

    def _tick(self):
        until = self.now + TICK_S
        self._schedule()
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
            self._schedule()
        self.now = until
        for warden in self.wardens.values():
            warden.probe()
            try:
                warden.step()
            except NoAnswer:
                continue

    def _schedule(self):
        for node in self.nodes.values():
            while node.free and not node.out:
                job = next((job for job in self.second_opinions if job.avoids != node.host), None)
                if not (job or self.queue):
                    break
                self.second_opinions.remove(job) if job else None
                self._start(job or self.queue.popleft(), node)

    def _start(self, job, node):
        node.free, job.runs, node.eaten = node.free - 1, job.runs + 1, node.eaten + node.bad
        result = "eaten" if node.bad else "failed" if self.random.random() < job.fails else "done"
        ran_s = (0 if node.bad else job.seconds if result == "done" else min(job.seconds, 2)) + self.random.uniform(
            0.05, 0.2
        )
        began = self.now
        self._report(job, node, began, 0.01)
        if ran_s > LASTING_HERE_S:
            self.at(LASTING_HERE_S, lambda: self.wardens[node.host].note_lasting(began))
        self.at(ran_s, lambda: self._end(job, node, began, result))

    def _end(self, job, node, began, result):
        warden, again = self.wardens[node.host], False
        if result == "done":
            warden.note_success(began, self.now)
        else:
            strike = Strike(job.id, job.owner, self.now, 1, "_" in job.id, self.now - began)
            try:
                again = warden.hear(End(strike), may_rerun=True).why
            except NoAnswer:
                again = False
        self._report(job, node, began, REPORT_S, ended=self.now, code=int(result != "done"), next="end")
        node.free += 1
        job.avoids, job.result = node.host, "" if again else result
        if again:
            self.at(REQUEUE_S, lambda: self.second_opinions.append(job))

    def _report(self, job, node, began, delay_s, **end):
        report = Report(job.id, node.host, job.owner, attempt=1, began=began, many="_" in job.id, vouched=True, **end)
        self.at(delay_s, lambda: self.bench.note(node.host, [report]))
