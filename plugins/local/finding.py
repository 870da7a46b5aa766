"""Finds runs by what a user types."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from ..common.errors import MulliganError
from ..common.runner.removal import Opened
from .folder import runs_folder
from .run import Run

_ID = re.compile("run-[0-9a-f]{6}")
_LATEST_READ = 20


def ids_among(names: list[str]) -> list[str]:
    return re.findall(rf"/({_ID.pattern})\.json(?=/)", "/".join(["", *names, ""]))


def written_at(folder: str, names: list[str]) -> dict[str, float]:
    """By id, when each record's file was written. That is far cheaper than reading them."""
    written_s = {}
    with Opened(folder, os.O_PATH) as opened:
        for id in ids_among(names):
            try:
                written_s[id] = os.lstat(f"{id}.json", dir_fd=opened).st_mtime
            except FileNotFoundError:
                continue
    return written_s


def all_runs(folder: str) -> tuple[list[Run], list[str]]:
    """This user's, by when each was last active, and what is wrong with those that cannot be read."""
    ids, troubles = ids_among(os.listdir(folder) if os.path.lexists(folder) else []), list[str]()
    return sorted(_read(folder, ids, troubles), key=lambda run: run.record["seen"]), troubles


def _last_run(folder: str) -> Run | None:
    """A copy of the folder may have lost its files' times, so every run that has not finished is read."""
    if not os.path.lexists(folder):
        return None
    written_s = written_at(folder, names := os.listdir(folder))
    latest = islice(_read(folder, sorted(written_s, key=written_s.__getitem__, reverse=True), []), _LATEST_READ)
    unfinished = _read(folder, written_s.keys() & names, [])
    return max((*latest, *unfinished), key=lambda run: run.record["seen"], default=None)


def _read(folder: str, ids: Iterable[str], troubles: list[str]) -> Iterator[Run]:
    for id in ids:
        try:
            (run := Run(folder, id, {})).read()
            yield run
        except (FileNotFoundError, PermissionError):
            continue  # pruned just now, or another user's
        except (OSError, MulliganError) as error:
            troubles.append(str(error))


def find_run(typed: str, runs_dir: str | None) -> Run:
    """By its id or `last`, either of them alone or after its folder's path."""
    path, name = os.path.split(typed.strip().rstrip("/"))
    folder, id = runs_folder(path or runs_dir), name.lower().removesuffix(".").removesuffix(".json")
    if id == "last":
        if not (last := _last_run(folder)):
            raise MulliganError(f"You have no runs in {folder!a}.")
        return last
    if not _ID.fullmatch(id):
        raise MulliganError(f"{typed!a} is not a run. Write `last`, or an id from `mulligan runs`, such as run-3fa9c2.")
    try:
        (run := Run(folder, id, {})).read()
    except FileNotFoundError:
        raise MulliganError(f"There is no {id} in {folder!a}. Name another folder with --runs-dir.") from None
    return run
