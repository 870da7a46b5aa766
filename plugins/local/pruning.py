"""Deletes old runs. There is no daemon, so a run does it as it ends, once an hour at most."""

import os
import time
from contextlib import suppress

from ..common.errors import MulliganError
from ..common.runner.removal import Opened, remove
from .finding import ids_among
from .run import KEEP_S, Run

MOST_FINISHED = 10_000
_EVERY_S = 3600
_DELETING_S = 0.2
"""What is left then falls to the next run."""


def prune_if_due(folder: str) -> None:
    stamp = f"{folder}/.pruned-{os.geteuid()}"
    with suppress(FileNotFoundError):
        if abs(time.time() - os.lstat(stamp).st_mtime) < _EVERY_S:
            return
    if prune(folder, MOST_FINISHED):
        os.close(os.open(stamp, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))


def prune(folder: str, most_finished: int) -> bool:
    """False if it ran out of time."""
    names, written_s, old_s = os.listdir(folder), {}, time.time() - KEEP_S
    with Opened(folder, os.O_PATH) as opened:
        for id in ids_among(names):
            try:
                written_s[id] = os.lstat(f"{id}.json", dir_fd=opened).st_mtime
            except FileNotFoundError:
                continue
    finished = sorted(written_s.keys() - names, key=written_s.__getitem__)  # they have no folder
    due = {*finished[:-most_finished], *(id for id, at_s in written_s.items() if at_s < old_s)}
    deadline_s = time.monotonic() + _DELETING_S
    for id in due:
        run = Run(folder, id, {})
        with suppress(OSError, MulliganError):
            _delete(run, deadline_s)
        run.unlock()
        if time.monotonic() > deadline_s:
            return False
    return True


def _delete(run: Run, deadline_s: float) -> None:
    """Only what reads as this user's own record is deleted: the folder may hold anything else."""
    run.read()
    if os.path.lexists(run.holder):
        if not run.lock():
            return
        run.read()
        if run.record["state"] != "finished":
            if time.time() - run.record["seen"] <= KEEP_S:
                return
            # Finished first, so that nothing resumes from half of its files, and still due if time runs out.
            status = os.stat(run.file)
            run.record |= {"state": "finished", "detail": "its files were deleted for their age"}
            run.write()
            os.utime(run.file, (status.st_atime, status.st_mtime))
        run.unlock()
    if remove(run.holder, deadline_s - time.monotonic()):
        os.unlink(run.file)
