"""A job that shows where and when it runs. Measurements read what it wrote, never mulligan's own records."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from .lab import wait_for


class Beat(NamedTuple):
    time: float
    host: str
    run: str
    what: str


class Job:
    def __init__(self, id: str, name: str, shared: Path) -> None:
        self.id, self.name, self._shared = id, name, shared

    def runs(self) -> list[list[Beat]]:
        """The lines of each start, earliest start first."""
        file = self._shared / f"{self.name}.beats"
        runs: dict[str, list[Beat]] = {}
        for line in file.read_text().split("\n")[:-1] if file.exists() else ():
            time, host, run, what = line.split()
            runs.setdefault(run, []).append(Beat(float(time), host, run, what))
        return list(runs.values())

    def wait_for_run(self, number: int, timeout_s: float = 90) -> Beat:
        """The first line of the job's nth start, from 1."""
        return wait_for(lambda: self.runs()[number - 1 :], f"start {number} of job {self.id}", timeout_s)[0][0]

    def longest_pause_s(self) -> float:
        times = [beat.time for beat in self.runs()[-1] if beat.what == "main"]
        return max((later - earlier for earlier, later in pairwise(times)), default=0)

    def finish(self) -> None:
        """Lets it exit 0."""
        (self._shared / f"{self.name}.stop").touch()
