"""Finds runs by what a user types."""

import os
import re
from contextlib import suppress

from ..common.errors import MulliganError
from .folder import runs_folder
from .run import Run, note_of_last

_ID = re.compile("run-[0-9a-f]{6}")


def ids_among(names: list[str]) -> list[str]:
    return re.findall(rf"/({_ID.pattern})\.json(?=/)", "/".join(["", *names, ""]))


def all_runs(folder: str, only: list[str] | None = None) -> tuple[list[Run], list[str]]:
    """This user's, by when each was last active, and what is wrong with those that cannot be read."""
    runs, troubles = [], []
    for id in only or ids_among(os.listdir(folder) if os.path.lexists(folder) else []):
        try:
            (run := Run(folder, id, {})).read()
            runs.append(run)
        except (FileNotFoundError, PermissionError):
            continue  # pruned just now, or another user's
        except (OSError, MulliganError) as error:
            troubles.append(str(error))
    return sorted(runs, key=lambda run: run.record["seen"]), troubles


def _may_be_last(folder: str) -> list[Run]:
    """Those that have not finished, which have a folder, and the last that did. Without a note of that one, all."""
    with suppress(OSError), open(note_of_last(folder, os.O_RDONLY), "rb", buffering=0) as note:
        noted = _ID.findall((note.read(64) or b"").decode(errors="replace"))
        if noted and (finished := all_runs(folder, noted)[0]):
            unfinished = [name for name in os.listdir(folder) if not name.endswith(".json") and _ID.fullmatch(name)]
            return all_runs(folder, [finished[0].id, *unfinished])[0]
    return all_runs(folder)[0]


def find_run(typed: str, runs_dir: str | None) -> Run:
    """By its id or `last`, either of them alone or after its folder's path."""
    path, name = os.path.split(typed.strip().rstrip("/"))
    folder, id = runs_folder(path or runs_dir), name.lower().removesuffix(".").removesuffix(".json")
    if id == "last":
        if not (runs := _may_be_last(folder)):
            raise MulliganError(f"You have no runs in {folder!a}.")
        return runs[-1]
    if not _ID.fullmatch(id):
        raise MulliganError(f"{typed!a} is not a run. Write `last`, or an id from `mulligan runs`, such as run-3fa9c2.")
    try:
        (run := Run(folder, id, {})).read()
    except FileNotFoundError:
        raise MulliganError(f"There is no {id} in {folder!a}. Name another folder with --runs-dir.") from None
    return run
