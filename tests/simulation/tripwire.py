"""Inflicts a fault at an exact step of a process, where timing alone would seldom hit."""

from contextlib import contextmanager

from .clock import Killed

CALL, WRITE, FENCE = "outside call", "notebook write", "freeze, thaw or kill"


class Tripwire:
    def __init__(self, clock, counts=lambda: True):
        self._clock, self._counts = clock, counts
        self.disarm()

    def arm(self, kind, skip, action):
        """Each step of this kind has two edges, before it and after it. `action` runs once `skip` have passed."""
        self._kind, self._skip, self.action = kind, skip, action

    def disarm(self):
        self.arm(None, 0, None)

    @contextmanager
    def step(self, kind):
        self._edge(kind)
        yield
        self._edge(kind)

    def _edge(self, kind):
        if kind != self._kind or not self._counts():
            return
        self._skip -= 1
        if self._skip < 0:
            action, process = self.action, self._clock.current.process
            self.disarm()
            action()
            if not process.alive:
                raise Killed
            if process.is_paused:
                self._clock.sleep(0)
