"""Virtual time. Each loop has a real thread, so that it can block mid-step, but only one thread ever runs."""

import heapq
import itertools
import threading
from functools import partial

from mulligan.common.errors import NoAnswer
from mulligan.common.loops import seconds

_STUCK_S = 120


class Killed(BaseException):
    """Unwinds a thread whose process has ended."""


class Clock:
    def __init__(self):
        self.now_s = 0.0
        self._agenda = []
        self._order = itertools.count()
        self._test = self.current = Task()
        self._error = None

    def after(self, delay_s, action):
        """`action` must not block."""
        heapq.heappush(self._agenda, (self.now_s + max(0, delay_s), next(self._order), action))

    def sleep(self, delay_s):
        task = self.current
        self.resume_after(delay_s, task)
        if self.pass_on() is not task and not task.turn.acquire(timeout=_STUCK_S if task is self._test else -1):
            raise AssertionError("a thread is stuck: is a lock held across a call to another host?")
        if self._error and task is self._test:
            error, self._error = self._error, None
            raise error
        if task.process and not task.process.alive:
            raise Killed

    def resume_after(self, delay_s, task):
        """Replaces any earlier appointment."""
        task.ticket = next(self._order)
        heapq.heappush(self._agenda, (self.now_s + max(0, delay_s), task.ticket, task))

    def pass_on(self):
        """Run what is due until it is some thread's turn."""
        while True:
            self.now_s, ticket, entry = heapq.heappop(self._agenda)
            if not isinstance(entry, Task):
                try:
                    entry()
                except Exception as error:
                    self.fail(error)
            elif entry.ticket == ticket and entry.process and entry.process.is_paused:
                entry.process.pause.backlog.append(partial(self._resume_if_still_due, entry, ticket))
            elif entry.ticket == ticket:
                previous, self.current = self.current, entry
                if entry is not previous:
                    entry.turn.release()
                return entry

    def fail(self, error):
        self._error = error
        self.resume_after(0, self._test)

    def _resume_if_still_due(self, task, ticket):
        if task.ticket == ticket:
            self.resume_after(0, task)


class Pause:
    """While it is on, its processes get no turn. Counted, because faults overlap."""

    def __init__(self):
        self.on = 0
        self.backlog = []

    def begin(self):
        self.on += 1

    def end(self):
        self.on -= 1
        while self.backlog and not self.on:
            self.backlog.pop(0)()


class Task:
    def __init__(self, process=None):
        self.process = process
        self.ticket = None
        self.turn = threading.Lock()
        self.turn.acquire()


class Process:
    def __init__(self, clock, host, pause):
        self.clock, self.host, self.pause = clock, host, pause
        self.alive = True
        self.loops = []

    @property
    def is_paused(self):
        return self.alive and self.pause.on

    def kill(self):
        self.alive = False
        for loop in self.loops:
            if not loop.ended:
                self.clock.resume_after(0, loop)


class Loop(Task):
    """Keeps the pace of the product's Loop. Unlike that one, it lets an unexpected error fail the test."""

    def __init__(self, process, step, period_s, retry_s=None):
        super().__init__(process)
        self._clock, self._step, self._period_s, self._retry_s = process.clock, step, period_s, retry_s or period_s
        self._woken = self.resting = self.ended = self.stopping = False
        process.loops.append(self)
        self._clock.resume_after(0, self)
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self):
        self._woken = True
        if self.resting:
            self._clock.resume_after(0, self)

    def _run(self):
        self.turn.acquire()
        try:
            while self.process.alive and not self.stopping:
                self._cycle()
        except Killed:
            pass
        except Exception as error:
            self._clock.fail(error)
        self.ended, self.resting, self.ticket = True, False, None
        self._clock.pass_on()

    def _cycle(self):
        began_s, self._woken = self._clock.now_s, False
        try:
            sooner_s = self._step()
        except NoAnswer:
            sooner_s = seconds(self._retry_s)
        rest_s = began_s + seconds(self._period_s) - self._clock.now_s
        self.resting = True
        self._clock.sleep(0.001 if self._woken else max(0.001, rest_s if sooner_s is None else min(rest_s, sooner_s)))
        self.resting = False
