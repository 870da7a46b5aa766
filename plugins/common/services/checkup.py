"""Notices from outside that a part of mulligan is unwell."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..alerts.alert import Alert
from ..alerts.office import Office
from ..alerts.spool import shortened
from ..calls.endpoint import Health, WatcherClient
from ..config import Setup
from ..durations import show_duration
from ..errors import MulliganError
from ..failover.etcd import Etcd
from ..failover.store import member_urls
from ..history.database import FILE_NAME, check_file
from ..keys import etcd_context
from ..paths import STATE_DIR
from ..sizes import show_size
from ..supervisor import CRASH_WINDOW_S, recent_crashes

Troubles = Mapping[str, Sequence[str]]
"""By part, the evidence that it is unwell, which is empty if it is well."""
_MANY_CRASHES = 3
_TIMEOUT_S = 5
_LEAST_FREE_BYTES = 50 * 2**20
_MEANINGS = {
    "scheduler": "mulligan cannot see the scheduler. It moves no job and drains no host on a guess.",
    "etcd": "etcd has lost members. Fast failover needs a majority of them.",
    "disk": "The watcher's disk is failing it. It moves no job whose verdict it cannot write there.",
    "history": "The history cannot be used. Requeued jobs start late, and retained files are not deleted.",
    "watcher": "A watcher is not running well. Without one, only the scheduler's own timers recover jobs.",
}


class Episodes:
    """A trouble begins once it has lasted, and ends once it has stayed away as long, so a flapping one is one alert."""

    def __init__(self, office: Office, after_s: float, now: Callable[[], float] = time.monotonic) -> None:
        self._office, self._after_s, self._now = office, after_s, now
        self._states: dict[str, tuple[bool, float]] = {}

    def note(self, troubles: Troubles) -> None:
        now_s = self._now()
        for part, evidence in troubles.items():
            if part not in self._states or self._states[part][0] != bool(evidence):
                self._states[part] = (bool(evidence), now_s)
            if (lasted_s := now_s - self._states[part][1]) < self._after_s:
                continue
            if evidence:
                text = _MEANINGS.get(part, f"The service `{part}` keeps crashing.")
                lines = (*evidence, f"this has lasted {show_duration(round(lasted_s))}")
                self._office.note_unwell(shortened(Alert("unwell", part, text, lines, "mulligan doctor")))
            else:
                self._office.note_well(part)


class Checkup:
    def __init__(self, setup: Setup, name: str, services: Sequence[str], ask_scheduler: Callable[[], object]) -> None:
        self._setup, self._name, self._services, self._ask_scheduler = setup, name, services, ask_scheduler

    def examine(self) -> Troubles:
        config = self._setup.config
        troubles: dict[str, list[str]] = {part: [] for part in (*_MEANINGS, *self._services)}
        for service in self._services:
            if len(crashes := recent_crashes(service)) >= _MANY_CRASHES:
                times = f"{len(crashes)} times in {show_duration(CRASH_WINDOW_S)}"
                troubles[service].append(f"{service} on {self._name} ended {times}, last with status {crashes[-1]}")
        health, leads = None, True
        if "watcher" in self._services:
            health = self._health(self._name, troubles["watcher"])
            troubles["disk"] += filter(None, [disk_trouble()])
            troubles["history"] += filter(None, [history_trouble()])
            # What the controllers share is left to the first of them that is up.
            earlier = config.controllers[: config.controllers.index(self._name)]
            leads = not any(self._health(name, troubles["watcher"]) for name in reversed(earlier))
        if leads and (urls := member_urls(self._setup)):
            with ThreadPoolExecutor(len(urls)) as pool:
                troubles["etcd"] += filter(None, pool.map(self._member_trouble, urls))
        if leads or config.scheduler == "condor":
            # With failover on, the watcher polls the scheduler anyway.
            trouble = health.scheduler_trouble if health and config.failover.enabled else _trouble(self._ask_scheduler)
            troubles["scheduler"] += [trouble] if trouble else []
        return troubles

    def _health(self, name: str, evidence: list[str]) -> Health | None:
        try:
            return WatcherClient(self._setup, name).health(_TIMEOUT_S)
        except (MulliganError, OSError) as error:
            evidence.append(f"the watcher on {name} does not answer: {error}")
            return None

    def _member_trouble(self, url: str) -> str:
        """A read needs a majority."""
        return _trouble(lambda: Etcd([url], etcd_context(self._setup), _TIMEOUT_S).read_prefix("/mulligan/pulse"))


def disk_trouble(folder: Path = STATE_DIR) -> str:
    """The watcher itself would find out only when a worker is lost."""
    if not folder.is_dir():
        return ""
    room = os.statvfs(folder)
    if room.f_flag & os.ST_RDONLY:
        return f"{folder} is read-only"
    if room.f_files and not room.f_ffree:
        return f"{folder} has no free inode"
    free = room.f_bfree * room.f_frsize  # root may use the reserved blocks
    return f"{folder} has only {show_size(free)} free" if room.f_blocks and free < _LEAST_FREE_BYTES else ""


def history_trouble(folder: Path = STATE_DIR) -> str:
    return _trouble(lambda: check_file(folder / FILE_NAME)) if (folder / FILE_NAME).exists() else ""


def _trouble(question: Callable[[], object]) -> str:
    try:
        question()
    except (MulliganError, OSError) as error:
        return str(error)
    return ""
