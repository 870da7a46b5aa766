"""Whether a failed job has another host to try. Each answer lists the workers, and a whole array can ask at once."""

import math
from collections.abc import Callable

from ..policy.job_ids import family_of
from ..query_limit import QueryLimit

_KEPT_S = 10
_PLENTY = 8
"""A submission with a choice on so many hosts runs on all of those, and so has a choice on any other."""


class Choices:
    def __init__(self, can_run_elsewhere: Callable[[str, str], bool], queries: QueryLimit, now: Callable[[], float]):
        self._can_run_elsewhere, self._queries, self._now = can_run_elsewhere, queries, now
        self._families: dict[str, tuple[set[str], set[str]]] = {}
        """The workers on which it has a choice, and those on which it has none."""
        self._stale_s = -math.inf

    def has_one(self, job: str, worker: str) -> bool:
        if self._now() > self._stale_s:
            self._families, self._stale_s = {}, self._now() + _KEPT_S
        free, bound = self._families.setdefault(family_of(job), (set(), set()))

        def is_known() -> bool:
            return worker in free or worker in bound or (len(free) >= _PLENTY and not bound)

        if not is_known():
            with self._queries:
                if not is_known():  # others have asked meanwhile
                    (free if self._can_run_elsewhere(job, worker) else bound).add(worker)
        return worker not in bound
