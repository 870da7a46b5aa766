"""Keeps the schedd from starting jobs on silent workers, by a file that its config includes."""

import math
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.files import replace_file
from ..common.rendering import render
from .tools import BAR_FILE, condor_q, query, quote, setting

_BAR_FOR_S = 3600
"""By then the collector has dropped a dead host's ads. It also frees a host if the watcher never comes back."""
_UNPACED_FOR_S = 15
_CONFIRM_S = 5
_ADVERTISE_S = 6
"""A startd takes a few seconds to advertise a freed slot."""
_CLAIM_FAILS_S = 70
"""The schedd calls a dead startd for STARTD_CONTACT_TIMEOUT, 45 s, and gives up some 20 s late at most."""


class Bar:
    """Without it the schedd starts a requeued job on the dead claim, and the negotiator on the dead ad."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._lock = threading.Lock()
        self._barred_at: dict[str, int] | None = None
        """None while the schedd may have another file."""
        self._unpaced, self._unpaced_until = False, 0
        self._offer_at = math.inf
        self._claimed: set[str] = set()
        """The barred hosts that may have had a claim on its way."""
        self._revive_at = math.inf

    def _revive_matched_jobs(self) -> None:
        """The schedd's list of jobs to offer leaves out a matched one, even after its claim has failed or been barred.

        The next rebuild can be 20 minutes away. Writing any job's priority, even unchanged, asks for one
        (catDirtyPrioRec).
        """
        idle = [*condor_q("JobStatus == 1 && isInteger(JobPrio)"), "-limit", "1"]
        with suppress(NoAnswer):
            for row in query(self._door, idle, ["ClusterId", "ProcId", "JobPrio"]):
                cluster, proc, priority = map(int, row)
                same = f"ClusterId == {cluster} && ProcId == {proc} && JobPrio == {priority}"
                argv = ["condor_qedit", "-constraint", same, f"JobPrio={priority}"]
                self._door.change(argv, "have the schedd offer every idle job again")

    def _has_pending_claims(self) -> bool:
        """As of the last reload. In a long queue, a needless rebuild would hold up the next one for seconds."""
        with suppress(NoAnswer, OSError):
            address = Path(setting(self._door, "SCHEDD_ADDRESS_FILE")).read_text().partition("\n")[0]
            return query(self._door, ["condor_status", "-schedd", "-direct", address], ["NumPendingClaims"]) != [["0"]]
        return True

    def keep_to(self, hosts: Collection[str]) -> None:
        """Called every second."""
        with self._lock:
            old, now = self._barred_at, int(time.time())
            if now >= self._revive_at:
                self._revive_at, self._offer_at = math.inf, now
                self._revive_matched_jobs()
            if now >= self._offer_at:
                self._offer_at = math.inf
                self._door.change(["condor_reschedule"], "match the jobs that waited for a silent worker")
            if old is None and not hosts and not BAR_FILE.exists():
                self._barred_at = {}
                return
            if new := set(hosts).difference(old or ()):
                self._unpaced_until = now + _UNPACED_FOR_S  # in the same reload, as a young job moves at once
            barred_at = {host: (old or {}).get(host, now) for host in hosts}
            self._apply(barred_at)
            if new and not self._door.dry_run and self._has_pending_claims():
                self._claimed |= new
            if set(old or ()).difference(hosts):
                self._offer_at = now + _ADVERTISE_S
            ended = {host for host in self._claimed if now >= barred_at.get(host, 0) + _CLAIM_FAILS_S}
            if ended or (old is None and not self._door.dry_run):  # an earlier watcher may have left a bar
                self._claimed -= ended
                self._revive_at = min(self._revive_at, now + _ADVERTISE_S)

    def lift_pacing(self) -> None:
        """For a while. With 100,000 jobs, the schedd would otherwise take 5 s to ask for a negotiation."""
        with self._lock:
            self._unpaced_until = int(time.time()) + _UNPACED_FOR_S
            if self._barred_at:
                self._apply(self._barred_at)

    def _apply(self, barred_at: dict[str, int]) -> None:
        unpaced = bool(barred_at) and time.time() < self._unpaced_until
        if self._door.dry_run or (barred_at, unpaced) == (self._barred_at, self._unpaced):
            return
        self._barred_at, stamp, hosts = None, str(time.time_ns()), sorted(barred_at)
        until = max(barred_at.values(), default=0) + _BAR_FOR_S
        text = render("condor-barred.conf", hosts=quote(",".join(hosts)), until=until, stamp=stamp, unpaced=unpaced)
        replace_file(BAR_FILE, text.encode())
        self._door.change(["condor_reconfig", "-daemon", "schedd"], f"bar {', '.join(hosts) or 'no host'}")
        deadline = time.monotonic() + _CONFIRM_S
        while setting(self._door, "MULLIGAN_BAR_STAMP", "-schedd") != stamp:
            if time.monotonic() > deadline:
                raise NoAnswer(f"the schedd does not read {BAR_FILE}. Run `mulligan install` here")
            time.sleep(0.01)
        self._barred_at, self._unpaced = barred_at, unpaced
