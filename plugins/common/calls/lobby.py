"""Where the endpoint's connections wait for their callers, with no thread for each."""

import resource
import select
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

_SPARE_THREADS = 8


class Line(Protocol):
    def fileno(self) -> int: ...

    def close(self) -> None: ...


class Lobby:
    def __init__(self, idle_s: float, share_of_files: float) -> None:
        self._idle_s = idle_s
        self._room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * share_of_files
        self._lock, self._arrivals = threading.Lock(), select.epoll()
        self._waiting: OrderedDict[int, tuple[Line, Callable[[], None], float]] = OrderedDict()
        self._free_threads = 0
        self._add_thread()

    def admit(self, line: Line, answer: Callable[[], None]) -> None:
        """`answer` takes the line over once something has arrived on it, and may block.

        Those that have waited longest make room, so that the process never runs out of files.
        """
        with self._lock:
            now_s = time.monotonic()
            self._arrivals.register(line.fileno(), select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLONESHOT)
            self._waiting[line.fileno()] = (line, answer, now_s)
            while self._waiting:
                number, (oldest, _, since_s) = next(iter(self._waiting.items()))
                if len(self._waiting) <= self._room and now_s - since_s < self._idle_s:
                    break
                del self._waiting[number]
                self._arrivals.unregister(number)
                oldest.close()

    def _attend(self) -> None:
        """One thread is always free, so that a slow answer holds up no other."""
        while True:
            with self._lock:
                if self._free_threads >= _SPARE_THREADS:
                    return
                self._free_threads += 1
            ((number, events),) = self._arrivals.poll(maxevents=1)
            with self._lock:
                self._free_threads -= 1
                entry, is_last = self._waiting.pop(number, None), not self._free_threads
                if entry:
                    self._arrivals.unregister(number)
            if entry and events & select.EPOLLRDHUP:
                entry[0].close()  # in an overload, work for callers who have given up would keep the others waiting
            elif entry:
                if is_last:
                    self._add_thread()
                entry[1]()

    def _add_thread(self) -> None:
        threading.Thread(target=self._attend, name="answer calls", daemon=True).start()
