"""Whether this startd takes new jobs, and how its jobs end."""

import os
import re
import signal
import time
from collections import deque
from contextlib import suppress
from functools import cached_property, partial
from typing import BinaryIO

from ..common.door import Door
from ..common.files import replace_file
from ..common.paths import RUN_DIR, STATE_DIR
from ..common.policy.blame import Strike
from ..common.processes import Process, ProcessTable
from ..common.recent import Recent
from ..common.scheduler import End
from .job_ad import REASON, is_one_of_many, read_ad
from .tools import number, setting
from .worker import CondorWorker

GATE_FILES = (STATE_DIR / "gate.conf", RUN_DIR / "gate.conf")
"""The startd's config includes both. The first outlasts a reboot, and the second works on a full or dying disk."""
_MOST_JOBS = 2000
_NO_TOE_FROM = (24, 8)
"""The release that dropped the "ticket of execution", which says who ended a job."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGKILL)
_BANNER = re.compile(rb"^\*\*\* .*\n", re.MULTILINE)


class CondorGate:
    reaches_any_host = False

    def __init__(self, door: Door) -> None:
        self._door = door
        self._vouched: deque[tuple[str, int]] = deque(maxlen=_MOST_JOBS)
        self._history: BinaryIO | None = None
        self._partial = b""
        self._began_s = time.time()
        self._release = Recent(lambda: tuple(map(number, setting(door, "CONDOR_VERSION").split("."))), kept_s=600)

    @cached_property
    def host(self) -> str:
        return CondorWorker(self._door).identity()[0]

    def reason(self) -> str:
        for file in reversed(GATE_FILES):
            with suppress(FileNotFoundError):
                return file.read_text().partition('"')[2].rpartition('"')[0]
        return ""

    def close(self, reason: str) -> None:
        self._set(re.sub(r"[^\w .,:;()/@+=%'-]", "?", reason, flags=re.ASCII), "give it no new job")

    def open(self) -> None:
        self._set("", "give it jobs again")

    def is_supervisor(self, process: Process, job: str, run: int) -> bool:
        if (starter := process.is_daemon("condor_starter")) and (job, run) not in self._vouched:
            self._vouched.append((job, run))
        return starter

    def ends(self, successes: bool) -> list[End]:
        """From the startd's history, which no job can write."""
        ends = []
        for ad in (read_ad(text.decode(errors="replace")) for text in self._new_ads()):
            job = f"{number(ad.get('clusterid', ''))}.{number(ad.get('procid', ''))}"
            run = number(ad.get("jobcurrentstartdate", ""))
            if (job, run) in self._vouched:
                self._vouched.remove((job, run))
            elif ad.get("jobuniverse") == "5" and ("jobpid" not in ad or self._ended_by_itself(ad)):
                ends.append(_end(ad, job, run))
        return [end for end in ends if end.strike.ended_s >= self._began_s]

    def scratch_folders(self) -> list[str]:
        return sorted(CondorWorker(self._door).execute_folders)

    def _ended_by_itself(self, ad: dict[str, str]) -> bool:
        if "toe" in ad or self._release.get() < _NO_TOE_FROM:
            return "OF_ITS_OWN_ACCORD" in ad.get("toe", "")
        # The starter names most evictions. A hold, a memory limit and an eviction by signal show only as the signal.
        stopped = ad.get("exitbysignal") == "true" and number(ad.get("exitsignal", "")) in _STOP_SIGNALS
        return ad.get("jobstate") == "Exited" and "vacatereasoncode" not in ad and not stopped

    def _set(self, reason: str, why: str) -> None:
        lasting, at_once = GATE_FILES
        text = f'{REASON} = "{reason}"\n'.encode()
        self._door.act(str(at_once), why, lambda: replace_file(at_once, text))
        # A signal needs neither the collector nor a right in the pool, and is handled before the next job's start.
        for startd in ProcessTable().daemons("condor_startd"):
            self._door.act(f"SIGHUP to the startd ({startd.pid})", why, partial(os.kill, startd.pid, signal.SIGHUP))
        with suppress(OSError):
            self._door.act(str(lasting), why, lambda: replace_file(lasting, text))

    @cached_property
    def _history_file(self) -> str:
        return setting(self._door, "STARTD_HISTORY")

    def _new_ads(self) -> list[bytes]:
        status = None
        with suppress(FileNotFoundError):
            status = os.stat(self._history_file)
        # After that look, so that a file which has been rotated is read to its last ad.
        data = self._partial + (self._history.read() if self._history else b"")
        if status and not (self._history and os.path.samestat(status, os.fstat(self._history.fileno()))):
            with suppress(FileNotFoundError):
                old, self._history = self._history, open(self._history_file, "rb")  # noqa: SIM115
                if old:
                    old.close()
                elif status.st_mtime < self._began_s:
                    self._history.seek(0, os.SEEK_END)
                data += self._history.read()
        *ads, self._partial = _BANNER.split(data)
        return ads


def _end(ad: dict[str, str], job: str, run: int) -> End:
    unlaunched, killed = "jobpid" not in ad, ad.get("exitbysignal") == "true"
    # The times are in whole seconds.
    ended_s = min(number(ad.get("completiondate", "")) + 0.999, time.time())
    strike = Strike(
        job=job,
        owner=ad.get("owner", ""),
        ended_s=ended_s,
        code=1 if unlaunched else 128 + number(ad.get("exitsignal", "")) if killed else number(ad.get("exitcode", "")),
        many=is_one_of_many(ad),
        ran_s=0 if unlaunched else number(ad.get("jobduration", "").partition(".")[0]),
        run=run,
        schedd=ad.get("globaljobid", "").partition("#")[0],
    )
    return End(strike, ad.get("iwd", ""), unlaunched)
