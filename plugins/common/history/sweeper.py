"""Deletes the scratch that no Epilog did: too large or awkward for one, or left by a power loss or a cut."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from ..errors import NoAnswer
from ..runner.removal import FOLDER, Opened
from ..scheduler import Jobs
from .chores import do_as

_UNCLAIMED_S = 300
"""An Epilog can leave a folder for a job's next run."""
_ASK_SCHEDULER_S = 600


class Sweeper:
    """A pause stops it, but for trash: an ended job's policy has given that up, and it could fill the disk."""

    def __init__(
        self,
        folder: str,
        retain_for_s: float,
        jobs: Jobs,
        is_paused: Callable[[], bool],
        now: Callable[[], float] = time.time,
    ) -> None:
        self._folder, self._retain_for_s, self._jobs = folder, retain_for_s, jobs
        self._is_paused, self._now = is_paused, now
        self._next_try_s: dict[str, float] = {}

    def sweep(self) -> None:
        entries = []
        with suppress(FileNotFoundError):
            if (status := os.lstat(self._folder)).st_uid == 0 and stat.S_ISDIR(status.st_mode):
                entries = list(os.scandir(self._folder))
        self._next_try_s = {entry.name: self._next_try_s.get(entry.name, 0) for entry in entries}
        for entry in entries:
            if time.monotonic() >= self._next_try_s[entry.name]:
                self._next_try_s[entry.name] = time.monotonic() + _ASK_SCHEDULER_S
                with suppress(OSError, NoAnswer):
                    self._consider(entry)

    def _consider(self, entry: os.DirEntry[str]) -> None:
        status, path = entry.stat(follow_symlinks=False), entry.path
        if entry.name.endswith(".run") and status.st_uid == 0:  # the Prolog's note on a folder
            if not os.path.lexists(path.removesuffix(".run")):
                os.unlink(path)
            return
        if entry.is_symlink() and status.st_uid == 0:  # the Prolog's, for a part of a heterogeneous job
            if not os.path.exists(path) or entry.name.startswith("trash."):
                os.unlink(path)
            return
        if not entry.name.startswith("trash."):
            kept = status.st_mode & stat.S_ISVTX or not entry.name.isdigit()
            # The watcher warns and deletes on time. This is for what it never heard of.
            age_s = 2 * self._retain_for_s if kept and _holds_files(path) else _UNCLAIMED_S
            if self._now() < status.st_ctime + age_s:
                self._next_try_s[entry.name] = 0
                return
            if (entry.name.isdigit() and self._jobs.runs_here(entry.name)) or self._is_paused():
                return
            if os.lstat(path).st_ctime_ns != status.st_ctime_ns:
                return  # a Prolog has made it anew
            os.rename(path, path := f"{self._folder}/trash.{entry.name}.{time.time_ns()}")
        do_as(status.st_uid, path)
        os.rmdir(path)


def _holds_files(path: str) -> bool:
    """Under HTCondor any user can make a name here, so no link is followed."""
    with suppress(NotADirectoryError), Opened(path, FOLDER) as folder:
        return bool(os.listdir(folder))
    return False
