"""What the watcher knows about each worker. Its lock is never held across a call to another host."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct

from .. import audit
from ..notebook import Notebook
from ..policy.records import HostRecord, Run, Verdict
from ..policy.timing import LEASE_S, TOGETHER_S, brake_is_on, silent_since_s
from .losses import Flaps, Losses, LostHosts

NEVER = math.inf
PROBE_AFTER_S = 1.0
"""A guard that calls in place of renewing needs no probe."""
_SAVE_ANSWERS_S = 1
_CALLING_S = 60


class HostNotes(Struct, omit_defaults=True):
    intent: Verdict | None = None
    """A verdict that may or may not have reached etcd."""
    intent_revision: int = 0
    verdicts: tuple[Verdict, ...] = ()
    answered_revision: int = 0
    """Under these terms the host answered while its guard did not."""


class WatcherNotes(Struct):
    """What lets a watcher that restarts without etcd tell a guard the truth."""

    format: int = 1
    hosts: dict[str, HostNotes] = {}
    flaps: Flaps = {}
    lost_hosts: LostHosts = {}


class Silence(Struct):
    """One stretch without word from a guard. Any word from it ends the stretch, and a new object begins."""

    record: HostRecord
    since_s: float
    witnessed: bool
    """This watcher saw the lease go. A host that was silent before it started may have been so for months."""
    probing_since_s: float = NEVER
    next_look_s: float = -NEVER
    looked: bool = False
    """It has had its first look, or a turn for that."""
    said: str = ""
    proof: str = ""
    """That the host is dead."""
    ask_power_s: float = 0

    def prove(self, proof: str) -> None:
        self.proof, self.next_look_s = proof, -NEVER


class Reboot(Struct, frozen=True):
    """A host has come back with a new boot id, and without a clean stop."""

    old_boot_id: str
    runs: tuple[Run, ...]


class _Host(Struct):
    record: HostRecord = HostRecord()
    leased: bool = False
    runs_in_silence: tuple[Run, ...] = ()
    """What the scheduler had there when the host last gave no answer, in this boot."""
    reboot: Reboot | None = None
    lease_gone_s: float = -NEVER
    last_call_s: float = -NEVER
    unanswered_s: float = -NEVER
    """When it last missed a probe."""


class Roster:
    def __init__(self, notebook: Notebook[WatcherNotes], now: Callable[[], float]) -> None:
        """Bind the endpoint first: a guard that is refused counts on every wait starting later."""
        self._notebook, self._now = notebook, now
        self._notes = notebook.load()
        self._started_s = now()
        self._lock = threading.Lock()
        self._hosts = {name: _Host() for name in self._notes.hosts}
        self._silences: dict[str, Silence] = {}
        self._answers_unsaved, self._answers_saved_s = False, -NEVER
        save = partial(notebook.try_to_save, self._notes)
        self.losses = Losses(self._notes.flaps, self._notes.lost_hosts, self._lock, save, now)

    def see(self, records: Mapping[str, HostRecord], complete: bool) -> list[str]:
        """Take in what etcd holds, however stale. Returns the hosts to attend."""
        with self._lock:
            if complete:
                records = dict.fromkeys(self._hosts, HostRecord()) | dict(records)
            for name, record in records.items():
                host = self._hosts.setdefault(name, _Host())
                old, host.record = host.record, record
                if old.terms and record.terms and old.terms.boot_id != record.terms.boot_id:
                    host.reboot = Reboot(old.terms.boot_id, host.runs_in_silence)
                if record.lease:
                    host.leased, host.runs_in_silence = True, ()
                if record.revision != old.revision or bool(record.lease) != bool(old.lease):
                    host.lease_gone_s = self._now()
                    self._restart_wait(name, host)
                    if name in self._silences:
                        audit.record("lease-lost", f"{name} holds no lease", logging.WARNING)
            return list(records)

    def acknowledge(self, name: str) -> tuple[Verdict, ...]:
        """A guard has called in place of renewing. A removed verdict may linger in the answer, but none is missing."""
        with self._lock:
            host, notes = self._hosts.setdefault(name, _Host()), self._notes_of(name)
            host.last_call_s, notes.answered_revision = self._now(), 0
            self._restart_wait(name, host)
            known = (*([notes.intent] if notes.intent else []), *host.record.verdicts, *notes.verdicts)
            return tuple({verdict.id: verdict for verdict in known}.values())

    def wait_afresh(self) -> None:
        """As after a start. A judgement that is under way then comes to nothing."""
        with self._lock:
            self._started_s = self._now()
            for name, host in self._hosts.items():
                self._restart_wait(name, host)

    def record(self, name: str) -> HostRecord:
        return self._hosts.get(name, _Host()).record

    def names(self) -> list[str]:
        with self._lock:
            return list(self._hosts)

    def count_guards(self) -> int:
        """A host that has left still has a name here, but no terms."""
        return sum(host.record.terms is not None for host in list(self._hosts.values()))

    def count_newcomers(self) -> int:
        """Guards whose terms have not been seen, and that are calling in place of a first lease."""
        since_s = self._now() - _CALLING_S
        return sum(not host.record.terms and host.last_call_s > since_s for host in list(self._hosts.values()))

    def count_silent(self) -> int:
        return len(self._silences)

    def silence(self, name: str) -> Silence | None:
        return self._silences.get(name)

    def note_no_answer(self, name: str) -> None:
        self._hosts[name].unanswered_s = self._now()

    def lately_unreachable(self, within_s: float) -> dict[str, float]:
        """By host, how long ago it last missed a probe."""
        with self._lock:
            ago_s = {name: self._now() - host.unanswered_s for name, host in self._hosts.items()}
        return {name: seconds for name, seconds in ago_s.items() if seconds < within_s}

    def noticed_within_s(self) -> float:
        """By this long after a fault its host's lease has expired, and it has been probed."""
        with self._lock:
            leases_s = [host.record.terms.pace.lease_s for host in self._hosts.values() if host.record.terms]
        return max(leases_s, default=LEASE_S) + 1

    def silent_hosts(self) -> list[str]:
        """Those that have missed a probe too."""
        with self._lock:
            return [name for name, silence in self._silences.items() if silence.probing_since_s < NEVER]

    def brake_is_on(self, silence: Silence) -> bool:
        with self._lock:
            # Not only those that have missed a probe: it takes seconds to probe a thousand.
            overdue_s = self._now() - PROBE_AFTER_S
            silent = (other for other in self._silences.values() if other.witnessed and other.since_s <= overdue_s)
            together = sum(abs(other.since_s - silence.since_s) <= TOGETHER_S for other in silent)
            return brake_is_on(together, self.count_guards() - len(self._silences) + together)

    def note_runs(self, name: str, silence: Silence, runs: tuple[Run, ...]) -> None:
        with self._lock:
            if self._silences.get(name) is silence:
                self._hosts[name].runs_in_silence = runs

    def reboot(self, name: str) -> Reboot | None:
        return self._hosts.get(name, _Host()).reboot

    def forget_reboot(self, name: str) -> None:
        self._hosts[name].reboot = None

    def verdicts(self, name: str | None = None) -> list[Verdict]:
        with self._lock:
            notes = [self._notes_of(name)] if name else self._notes.hosts.values()
            return [verdict for entry in notes for verdict in entry.verdicts]

    def note_answer(self, name: str, silence: Silence) -> bool:
        """The host answers though its guard does not, so nothing will freeze its jobs."""
        with self._lock:
            if self._silences.get(name) is not silence:
                return False
            del self._silences[name]
            self._notes.hosts.setdefault(name, HostNotes()).answered_revision = silence.record.revision
            self._answers_unsaved = True
            return True

    def save_answers(self) -> float:
        """Together, because a thousand hosts can come back at once. Returns the seconds until it is to be tried."""
        with self._lock:
            if not self._answers_unsaved:
                return NEVER
            if (early_s := self._answers_saved_s + _SAVE_ANSWERS_S - self._now()) > 0:
                return early_s
            self._answers_unsaved, self._answers_saved_s = False, self._now()
            self._notebook.try_to_save(self._notes)
            return NEVER

    def intend(self, verdict: Verdict, silence: Silence) -> None:
        """Unless the guard has just been heard. From here on, its calls are answered with the verdict."""
        with self._lock:
            if self._silences.get(verdict.host) is not silence:
                return
            notes = self._notes.hosts.setdefault(verdict.host, HostNotes())
            notes.intent, notes.intent_revision = verdict, silence.record.revision
            try:
                self._notebook.save(self._notes)
            except OSError:
                notes.intent = None
                raise

    def intent(self, name: str) -> tuple[Verdict, int] | None:
        notes = self._notes_of(name)
        return (notes.intent, notes.intent_revision) if notes.intent else None

    def settle(self, name: str, verdicts: tuple[Verdict, ...]) -> None:
        """These are the host's verdicts, read from etcd after it gave a definite answer to any intent."""
        with self._lock:
            old = self._notes_of(name)
            new = HostNotes(verdicts=verdicts, answered_revision=old.answered_revision)
            if new != old:
                self._notes.hosts[name] = new
                if new == HostNotes():
                    del self._notes.hosts[name]
                self._notebook.try_to_save(self._notes)

    def _restart_wait(self, name: str, host: _Host) -> None:
        record = host.record
        self._silences.pop(name, None)
        lapsed = record.terms if record.terms and record.terms.address and not record.lease else None
        if lapsed and self._notes_of(name).answered_revision != record.revision:
            since_s = silent_since_s(host.lease_gone_s, host.last_call_s, self._started_s, lapsed.pace)
            self._silences[name] = Silence(record, since_s, host.leased)

    def _notes_of(self, name: str) -> HostNotes:
        return self._notes.hosts.get(name) or HostNotes()
