"""Finds runs by what a user types."""

import os
import re

from ..common.errors import MulliganError
from .folder import runs_folder
from .run import Run

_ID = re.compile("run-[0-9a-f]{6}")


def ids_among(names: list[str]) -> list[str]:
    return re.findall(rf"/({_ID.pattern})\.json(?=/)", "/".join(["", *names, ""]))


def all_runs(folder: str) -> tuple[list[Run], list[str]]:
    """This user's, by when each was last active, and what is wrong with those that cannot be read."""
    runs, troubles = [], []
    for id in ids_among(os.listdir(folder) if os.path.lexists(folder) else []):
        try:
            (run := Run(folder, id, {})).read()
            runs.append(run)
        except (FileNotFoundError, PermissionError):
            continue  # pruned just now, or another user's
        except (OSError, MulliganError) as error:
            troubles.append(str(error))
    return sorted(runs, key=lambda run: run.record["seen"]), troubles


def find_run(typed: str, runs_dir: str | None) -> Run:
    """By its id or `last`, either of them alone or after its folder's path."""
    path, name = os.path.split(typed.strip().rstrip("/"))
    folder, id = runs_folder(path or runs_dir), name.lower().removesuffix(".").removesuffix(".json")
    if id == "last":
        if not (runs := all_runs(folder)[0]):
            raise MulliganError(f"You have no runs in {folder!a}.")
        return runs[-1]
    if not _ID.fullmatch(id):
        raise MulliganError(f"{typed!a} is not a run. Write `last`, or an id from `mulligan runs`, such as run-3fa9c2.")
    try:
        (run := Run(folder, id, {})).read()
    except FileNotFoundError:
        raise MulliganError(f"There is no {id} in {folder!a}. Name another folder with --runs-dir.") from None
    return run
