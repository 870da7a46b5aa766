"""Keeps a crowd of callers from becoming a crowd of queries to the scheduler."""

import threading

from .errors import NoAnswer

_AT_ONCE = 4


class QueryLimit:
    """Use it in a `with`. Each kind of caller has its own, so that owners' questions cannot crowd out guards'."""

    def __init__(self, wait_s: float = 2) -> None:
        self._places, self._wait_s = threading.Semaphore(_AT_ONCE), wait_s

    def __enter__(self) -> None:
        if not self._places.acquire(timeout=self._wait_s):
            raise NoAnswer("the watcher is busy")

    def __exit__(self, *_: object) -> None:
        self._places.release()
