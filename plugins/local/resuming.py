"""Takes over a run that has no runner, here or from another machine."""

import os
import time
from contextlib import suppress
from pathlib import PurePath

from ..common.errors import MulliganError
from ..common.runner.disk import read_text
from ..common.runner.job import parents
from .folder import is_own
from .job import candidates_for
from .run import SILENCE_S, Run


def take_over(run: Run) -> None:
    """Leaves it locked, and read afresh."""
    run.refuse_if_finished()
    with suppress(FileExistsError):
        os.mkdir(run.holder, 0o700)  # its owner may have deleted it
    if not is_own(os.lstat(run.holder), run.folder):
        raise MulliganError(f"{run.holder} belongs to another user.")
    locked = run.lock()
    run.read()
    run.refuse_if_finished()
    if not locked:
        raise MulliganError(f"{run.id} is running.")
    if run.is_heard_elsewhere():
        wait_s = run.record["seen"] + SILENCE_S - time.time()
        raise MulliganError(
            f"{run.id} may still be running on {run.record['host']!a}. If it is not, try again in {wait_s:.0f} s."
        )
    if left := " ".join(str(pid) for pid in parents() if _belongs_to(pid, run)):
        raise MulliganError(f"Processes of {run.id} are still running. Wait for them, or end them: kill {left}")


def place_for(run: Run, here: bool) -> list[str]:
    """Enters its directory. Returns a note on each path that has moved."""
    record, notes = run.record, list[str]()

    def follow(path: str) -> str:
        if (moved := _moved(path, record["folder"], run.folder)) != path:
            notes.append(f"{path} is {moved} here.")
        return moved

    if not here:
        try:
            os.chdir(follow(record["directory"]))
        except OSError as error:
            raise MulliganError(
                f"{run.id} ran in {record['directory']!a}: {error.strerror}. "
                "Add --here to go on in the current directory."
            ) from None
    record["command"] = list(map(follow, record["command"]))
    # The attempt would fail, and if it were the last its files would go.
    if not any(os.path.isfile(file) and os.access(file, os.X_OK) for file in candidates_for(record["command"][0])):
        raise MulliganError(f"{run.id} is unchanged: {record['command'][0]!a} cannot be run here.")
    return notes


def begin_again(run: Run) -> None:
    """The claim settles a tie between two machines whose mount does not share locks. An old claim's maker has died."""
    try:
        os.mkdir(claim := f"{run.holder}/start-{run.record['starts'] + 1}")
    except FileExistsError:
        if time.time() - os.stat(claim).st_mtime < SILENCE_S:
            raise MulliganError(f"{run.id} is being resumed elsewhere.") from None
    try:
        run.begin()
    except OSError as error:
        with suppress(OSError):
            os.rmdir(claim)
        raise MulliganError(f"{run.id} is unchanged: {run.file} cannot be written: {error.strerror}.") from None


def _moved(path: str, old_folder: str, folder: str) -> str:
    """A full path that is missing here, if it is in the same place relative to the folder of runs."""
    if os.path.isabs(path) and _is_missing(path):
        olds, news = ([PurePath(start), *PurePath(start).parents] for start in (old_folder, folder))
        for old, new in zip(olds[:-1], news[:-1], strict=False):
            if PurePath(path).is_relative_to(old) and os.path.lexists(moved := new / PurePath(path).relative_to(old)):
                return str(moved)
    return path


def _is_missing(path: str) -> bool:
    """An empty folder is what a mount leaves on a machine that has it elsewhere."""
    with suppress(OSError), os.scandir(path) as entries:
        return not any(entries)
    return not os.path.lexists(path)


def _belongs_to(pid: int, run: Run) -> bool:
    entries = read_text(f"/proc/{pid}/environ").split("\0") if pid != os.getpid() else []
    return f"MULLIGAN_SCRATCH={run.record['folder']}/{run.id}/scratch" in entries
