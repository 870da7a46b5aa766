"""Observe mode's record. It follows each run that would have been moved, to see what the scheduler does with it."""

import logging
import threading
import time
from collections.abc import Callable

import msgspec

from .. import audit
from ..alert_settings import Kind
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..calls.reports import JobView
from ..notebook import Notebook
from ..policy.records import HostRecord, Terms, show_jobs
from ..policy.verdicts import Move
from ..scheduler import Jobs, Queue
from .sightings import BadHost, LostRun, Outcome, Sightings

FOLLOW_S = 5
_BACK_FOR_S = 30
"""A host is back before the scheduler has dealt with its runs."""
_MOST_KEPT = 20_000
_SAVE_S = 60


class Observer:
    def __init__(
        self, notebook: Notebook[Sightings], queue: Queue, jobs: Jobs, now: Callable[[], float] = time.time
    ) -> None:
        self._notebook, self._queue, self._jobs, self._now = notebook, queue, jobs, now
        self._lock = threading.Lock()
        self._notes = notebook.load(or_afresh=True)
        self._notes.since_s = self._notes.since_s or now()
        self._back_s: dict[str, float] = {}
        self._out = {bad.host: bad for bad in self._notes.bad_hosts if not bad.over}
        self._save()

    def sightings(self) -> Sightings:
        with self._lock:
            return msgspec.json.decode(msgspec.json.encode(self._notes), type=Sightings)

    def would_move(self, host: str, terms: Terms, move: Move) -> None:
        """Called again and again while the host is silent."""
        with self._lock:
            known = {(lost.run.job, lost.run.number) for lost in self._open()}
            runs = tuple(run for run in move.runs if (run.job, run.number) not in known and not run.ending)
            if not runs:
                return
            self._back_s.pop(host, None)
            fresh = [LostRun(host, terms.boot_id, run, self._now(), self._now()) for run in runs]
            self._notes.lost_runs = [*self._notes.lost_runs, *fresh][-_MOST_KEPT:]
            self._save()
        _announce("host-lost", host, f"{host} is silent: mulligan would have moved {show_jobs(runs)}", move.reason)

    def follow(self, record_of: Callable[[str], HostRecord]) -> None:
        """A failed query raises, and so settles nothing."""
        with self._lock:
            following, now_s = self._open(), self._now()
        if not following:
            return
        views = self._jobs.states({lost.run.label for lost in following})
        back = {lost.host for lost in following if _is_back(lost, record_of(lost.host))}
        back -= self._queue.out_of_touch().keys() if back else set()
        with self._lock:
            self._back_s = {host: self._back_s.get(host, now_s) for host in back}
            for lost in following:
                back_s = now_s - self._back_s[lost.host] if lost.host in back else None
                lost.outcome = outcome_of(lost, views.get(lost.run.label), back_s)
                lost.seen_s = now_s if lost.outcome == "open" else lost.seen_s
            if now_s > self._saved_s + _SAVE_S or any(lost.outcome != "open" for lost in following):
                self._save()

    def would_take_out(self, host: str, disable: bool, reason: str) -> None:
        with self._lock:
            if (bad := self._out.get(host)) and (bad.step == "disable" or not disable):
                return
            if bad:
                bad.step, bad.reason = "disable", reason
            else:
                self._out[host] = BadHost(host, "disable" if disable else "suspect", reason, self._now())
                self._notes.bad_hosts.append(self._out[host])
                del self._notes.bad_hosts[:-_MOST_KEPT]
        what = f"disabled {host}" if disable else f"given {host} no jobs until its failed ones had been tried elsewhere"
        _announce("host-disabled", host, f"mulligan would have {what}", reason)

    def note_end(self, host: str, failed: bool) -> None:
        """A failure that adds to the host's streak, or a success that ends it."""
        with self._lock:
            if bad := self._out.get(host) if failed else self._out.pop(host, None):
                bad.failed_since, bad.over = bad.failed_since + failed, not failed

    def hosts_out(self) -> set[str]:
        with self._lock:
            return set(self._out)

    def save(self) -> None:
        with self._lock:
            self._save()

    def _open(self) -> list[LostRun]:
        return [lost for lost in self._notes.lost_runs if lost.outcome == "open"]

    def _save(self) -> None:
        self._saved_s = self._now()
        self._notebook.try_to_save(self._notes)


def outcome_of(lost: LostRun, view: JobView | None, back_s: float | None) -> Outcome:
    """`back_s` is how long its host has been back, without a reboot."""
    if view and (view.run > lost.run.number or view.state == "queued"):
        return "requeued"
    if view and view.state in ("running", "ending"):
        return "survived" if back_s is not None and back_s >= _BACK_FOR_S else "open"
    return "ended" if back_s is None else "survived"


def _is_back(lost: LostRun, record: HostRecord) -> bool:
    return bool(record.lease and record.terms and record.terms.boot_id == lost.boot_id)


def _announce(kind: Kind, host: str, text: str, evidence: str) -> None:
    audit.record("would", f"{text} ({evidence})", logging.WARNING)
    raise_alert(Alert(kind, host, f"{text}, but it only observes", (evidence,), "mulligan report"))
