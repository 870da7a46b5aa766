"""When the watcher attends to which worker."""

import heapq
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from ..loops import Trouble
from .roster import NEVER

THREADS = 16


class Agenda:
    """Attends each host when it is due, in one thread at a time, so that a slow one delays no other."""

    def __init__(self, attend: Callable[[str], float], threads: int = THREADS) -> None:
        self._attend, self._threads = attend, threads
        self._trouble = Trouble("attend to a worker")
        self._changed = threading.Condition()
        self._heap: list[tuple[float, str]] = []
        self._due_s: dict[str, float] = {}
        self._busy: set[str] = set()

    def add(self, names: Iterable[str], delay_s: float = 0) -> None:
        due_s = time.monotonic() + delay_s
        with self._changed:
            for name in names:
                if due_s < self._due_s.get(name, NEVER):
                    self._due_s[name] = due_s
                    heapq.heappush(self._heap, (due_s, name))
                    self._changed.notify()

    def run(self) -> None:
        with ThreadPoolExecutor(self._threads) as pool, self._changed:
            while True:
                while not self._heap or self._heap[0][0] > time.monotonic():
                    self._changed.wait(self._heap[0][0] - time.monotonic() if self._heap else None)
                due_s, name = heapq.heappop(self._heap)
                if self._due_s.get(name) == due_s and name not in self._busy:
                    del self._due_s[name]
                    self._busy.add(name)
                    pool.submit(self._visit, name)

    def _visit(self, name: str) -> None:
        again_s = self._trouble.attempt(lambda: self._attend(name), retry_s=0.3) or 0
        with self._changed:
            self._busy.remove(name)
            asked_meanwhile = self._due_s.pop(name, None) is not None
            self.add([name], 0 if asked_meanwhile else again_s)
