"""Where the endpoint's connections wait between calls, with no thread for each."""

import resource
import select
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from ..http_messages import Connection

_SPARE_THREADS = 8
Caller = tuple[Connection, str]
"""With its address."""


class Lobby:
    def __init__(self, answer: Callable[[Connection, str], None], idle_s: float) -> None:
        """`answer` takes over a connection on which something has arrived. It may block."""
        self._answer, self._idle_s = answer, idle_s
        self._room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        self._lock, self._arrivals = threading.Lock(), select.epoll()
        self._waiting: OrderedDict[int, tuple[Caller, float]] = OrderedDict()
        self._free_threads = 0
        self._add_thread()

    def admit(self, connection: Connection, address: str) -> None:
        """Those that have waited longest make room, so that the process never runs out of files."""
        with self._lock:
            now_s = time.monotonic()
            self._arrivals.register(connection.socket, select.EPOLLIN | select.EPOLLONESHOT)
            self._waiting[connection.socket.fileno()] = ((connection, address), now_s)
            while self._waiting:
                oldest, (_, since_s) = next(iter(self._waiting.items()))
                if len(self._waiting) <= self._room and now_s - since_s < self._idle_s:
                    break
                self._take(oldest)[0].close()

    def _attend(self) -> None:
        """One thread is always free, so that a slow answer holds up no other."""
        while True:
            with self._lock:
                if self._free_threads >= _SPARE_THREADS:
                    return
                self._free_threads += 1
            ((number, _),) = self._arrivals.poll(maxevents=1)
            with self._lock:
                self._free_threads -= 1
                if number not in self._waiting:
                    continue
                caller, is_last = self._take(number), not self._free_threads
            if is_last:
                self._add_thread()
            self._answer(*caller)

    def _take(self, number: int) -> Caller:
        self._arrivals.unregister(number)
        return self._waiting.pop(number)[0]

    def _add_thread(self) -> None:
        threading.Thread(target=self._attend, name="answer calls", daemon=True).start()
