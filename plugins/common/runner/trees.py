"""Walks a job's scratch. It follows no link and enters no mount. It runs as the job's user."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from .removal import FOLDER, MAX_DEPTH, Opened, mount_of, open_up, remove_entry

Visit = Callable[[int, str, str, os.stat_result], bool]
"""Takes an entry's folder, its name, its path in the tree and its status. Returns whether to go into it."""


def size_of(tree: str, locked: dict[str, int] | None = None) -> int:
    """Bytes on disk. Given `locked`, it opens what the owner cannot read, and notes the old modes there."""
    size, seen = 0, set()

    def visit(folder: int, name: str, path: str, status: os.stat_result) -> bool:
        nonlocal size
        if status.st_nlink == 1 or status.st_ino not in seen:
            size += status.st_blocks * 512
        if status.st_nlink > 1:
            seen.add(status.st_ino)
        needs = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
        if locked is not None and status.st_mode & needs != needs and open_up(folder, name, needs):
            locked[path] = stat.S_IMODE(status.st_mode)
        return True

    _walk(tree, visit)
    return size


def lock_again(tree: str, locked: dict[str, int]) -> None:
    for path in sorted(locked, reverse=True):  # a folder after what is in it
        with suppress(OSError):
            os.chmod(os.path.join(tree, path), locked[path])


def remove_matching(tree: str, patterns: Sequence[str]) -> None:
    shapes = [[part for part in pattern.split("/") if part not in ("", ".")] for pattern in patterns]
    anywhere = [pattern.rstrip("/") for pattern in patterns if "/" not in pattern.rstrip("/")]

    def visit(folder: int, name: str, path: str, status: os.stat_result) -> bool:
        parts = path.split("/")
        if path == "." or not (
            any(fnmatchcase(name, pattern) for pattern in anywhere)
            or any(len(shape) == len(parts) and all(map(fnmatchcase, parts, shape)) for shape in shapes)
        ):
            return True
        remove_entry(folder, name)
        return False

    _walk(tree, visit)


def _walk(tree: str, visit: Visit) -> None:
    def step(folder: int, name: str, path: str, depth: int) -> None:
        # A job that still runs may delete anything at any time.
        with suppress(FileNotFoundError, PermissionError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if visit(folder, name, path, status) and stat.S_ISDIR(status.st_mode):
                if depth > MAX_DEPTH:
                    raise OSError(f"folders are nested more than {MAX_DEPTH} deep")
                with Opened(name, FOLDER, folder) as inner:
                    for entry in os.listdir(inner) if mount_of(inner) == mount_of(folder) else ():
                        step(inner, entry, f"{path}/{entry}" if depth else entry, depth + 1)

    with Opened(os.path.dirname(tree), os.O_PATH) as parent:
        step(parent, os.path.basename(tree), ".", 0)
