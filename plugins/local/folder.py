"""The folder that holds a user's runs."""

import os
import stat
from contextlib import suppress
from functools import cache

from .options import FOLDER_VARIABLE


def runs_folder(named: str | None) -> str:
    if named := named or os.environ.get(FOLDER_VARIABLE):
        return os.path.realpath(os.path.expanduser(named))
    state = os.environ.get("XDG_STATE_HOME", "")
    folder = nearest = os.path.realpath(
        f"{state if os.path.isabs(state) else os.path.expanduser('~/.local/state')}/mulligan/runs"
    )
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    status = os.stat(nearest)
    # Under sudo, HOME can still be the caller's, who could then no longer write there.
    if os.access(nearest, os.W_OK) and stat.S_ISDIR(status.st_mode) and (os.geteuid() or not status.st_uid):
        return folder
    spare = f"{'/var/tmp' if os.access('/var/tmp', os.W_OK) else '/tmp'}/mulligan-runs-{os.geteuid()}"
    with suppress(FileExistsError):
        os.mkdir(spare, 0o700)
    if (status := os.lstat(spare)).st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(13, "it belongs to another user", spare)
    return spare


def make_private(folder: str) -> None:
    """With its parents. A folder that exists keeps its mode."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def is_own(status: os.stat_result, folder: str) -> bool:
    return status.st_uid == os.geteuid() or status.st_uid == _owner_in(folder)


@cache
def _owner_in(folder: str) -> int:
    """Who this user's files belong to there. A mount can map users."""
    from tempfile import NamedTemporaryFile

    with suppress(OSError), NamedTemporaryFile(dir=folder, prefix=".") as file:
        return os.fstat(file.fileno()).st_uid
    return os.geteuid()
