"""Drafts the terms that a guard publishes: each job's wait, or why it freezes nothing."""

from collections.abc import Callable

from msgspec.structs import replace

from ..policy.records import Pace, Terms, Waits
from ..policy.timing import Limits, next_waits
from .guard_notes import GuardNotes

_IDENTIFY_WITHIN_S = 60
NO_FREEZER = "it has no cgroup freezer. Mount cgroup v2 (Linux 5.2 or later) or the v1 freezer, and restart mulligan"
UNREACHED = "the watcher has not reached its scheduler daemon yet. Start both, and open the firewall between them"
UNIDENTIFIED = "its guard cannot tell which job some processes belong to. See the log of mulligan there"
PAUSED = "mulligan is paused. To go on: mulligan unpause"
OBSERVING = "it is in observe mode. Set `mode: enforce` there, and run `mulligan install`"


class Drafter:
    def __init__(
        self,
        *,
        notes: GuardNotes,
        limits: Limits,
        observe: bool,
        has_freezer: bool,
        whole_host: bool,
        boot_id: str,
        now: Callable[[], float],
    ) -> None:
        self._notes, self._limits, self._whole_host, self._now = notes, limits, whole_host, now
        self._observe, self._has_freezer, self.boot_id = observe, has_freezer, boot_id
        self._last: tuple[object, Terms] | None = None

    @property
    def can_freeze(self) -> bool:
        return self._has_freezer and not self._observe

    def shortest_waits(self, pace: Pace) -> Waits:
        return Waits(self._limits.at(pace).min_wait_s)

    def draft(self, published: Terms | None, pace: Pace) -> Terms:
        """The caller holds the lock. Time alone changes nothing: each survey of the starts raises the edition."""
        notes = self._notes
        basis = (notes.edition, notes.address, notes.port, notes.unprobed, notes.switch, pace)
        if published and self._last == (basis, published):
            return published
        place, waits, unarmed = (
            (self.boot_id, notes.address, notes.port),
            self._waits(published, pace),
            self._obstacle(),
        )
        terms = Terms(*place, waits, unarmed, unarmed == OBSERVING, notes.unprobed, notes.switch.serial, pace)
        self._last = (basis, terms)
        return terms

    def _waits(self, published: Terms | None, pace: Pace) -> Waits:
        now_s = self._now()
        runs = {
            job.start.job: job.run and replace(job.run, age_s=now_s - job.run_began_s)
            for job in self._notes.tracked.values()
            if job.start.job and job.asked
        }
        return next_waits(published.waits if published else None, runs, self._whole_host, self._limits.at(pace))

    def _obstacle(self) -> str:
        notes, now_s = self._notes, self._now()
        obstacles = {
            NO_FREEZER: not self._has_freezer,
            UNREACHED: not notes.address,
            PAUSED: notes.switch.paused,
            OBSERVING: self._observe,
            UNIDENTIFIED: any(
                job.start.job is None and job.asked and now_s - job.start.began_s > _IDENTIFY_WITHIN_S
                for job in notes.tracked.values()
            ),
        }
        return next((text for text, applies in obstacles.items() if applies), "")
