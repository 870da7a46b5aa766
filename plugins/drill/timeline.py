"""Tells what happens after a fault, as it happens."""

import time
from collections.abc import Callable

from .cluster import Cluster
from .jobs import Job

Show = Callable[[float, str, str], None]
"""Takes the seconds since the fault, who, and what."""

_TOLD = {"lease-lost", "waiting", "frozen", "thawed", "verdict", "requeued", "killed", "returned", "leased"}
_TOLD |= {"duplicate", "flapping"}
_SETTLE_S = 0.15
"""Lines come from several files, so each is held back this long to get them in order."""


class Timeline:
    def __init__(self, cluster: Cluster, job: Job, fault_at: float, limit_s: float, show: Show) -> None:
        self._cluster, self._job, self._show = cluster, job, show
        self.fault_at, self._limit_s = fault_at, limit_s
        self._state = "running"
        self._notes: set[tuple[float, str, str]] = set()
        self._told: set[tuple[float, str, str]] = set()

    def note(self, text: str, at: float | None = None) -> None:
        self._notes.add((at or time.time(), "drill", text))

    def watch(self, until: Callable[[], object], at_most_s: float = float("inf")) -> bool:
        """False if the time ran out first."""
        deadline = min(self.fault_at + self._limit_s, time.time() + at_most_s)
        while not (met := bool(until())) and time.time() < deadline:
            self._follow_stock()
            self._tell(time.time() - _SETTLE_S)
            # A stock recovery takes many minutes, and its job's file grows long.
            time.sleep(0.1 if time.time() - self.fault_at < 60 else 1)
        time.sleep(_SETTLE_S)
        self._tell(time.time())
        return met

    def _follow_stock(self) -> None:
        """With no audit record to read, ask the scheduler."""
        if not self._cluster.installed and self._cluster.head.holder:
            state = self._cluster.job_state(self._job)
            if state != self._state:
                self._state = state
                self.note(f"{self._cluster.title} has job {self._job.id} as {state}")

    def _tell(self, up_to: float) -> None:
        events = [event for event in self._cluster.events() if event.kind in _TOLD]
        lines = self._notes | {(event.time, f"{event.host} {event.role}", event.text) for event in events}
        for run in self._job.runs()[1:]:
            lines.add((run[0].time, f"{run[0].host} job", f"job {self._job.id} runs again"))
        for line in sorted(lines - self._told):
            if self.fault_at <= line[0] <= up_to:
                self._told.add(line)
                self._show(line[0] - self.fault_at, line[1], line[2])
