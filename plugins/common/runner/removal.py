"""Deletes what a job has left, as the job's user. It follows no link and enters no mount. Most jobs load this."""

from __future__ import annotations

import posix as os
import stat
import time

from .disk import exists, read_text

MAX_DEPTH = 200
"""Each level holds a file descriptor."""
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Opened:
    def __init__(self, path: str, flags: int, folder: int | None = None) -> None:
        self._descriptor = os.open(path, flags, dir_fd=folder)

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def remove(tree: str, within_s: float = float("inf")) -> bool:
    """As much as can be. True if nothing is left."""
    folder, slash, name = tree.rpartition("/")
    try:
        with Opened(folder + slash, os.O_PATH) as parent:
            remove_entry(parent, name, time.monotonic() + within_s)
    except OSError:
        pass
    return not exists(tree)


def remove_entry(parent: int, name: str, deadline_s: float = float("inf")) -> None:
    top, hoisted = -1, list[str]()

    def step(folder: int, entry: str, depth: int) -> None:
        try:
            try:
                os.unlink(entry, dir_fd=folder)
            except (IsADirectoryError, PermissionError):  # the second is for a folder that we may only empty
                if stat.S_ISDIR(os.lstat(entry, dir_fd=folder).st_mode) and open_up(folder, entry, 0o700):
                    empty(folder, entry, depth)
        except OSError:
            return

    def empty(folder: int, entry: str, depth: int) -> None:
        nonlocal top
        if depth > MAX_DEPTH:
            hoisted.append(os.urandom(8).hex())
            os.rename(entry, hoisted[-1], src_dir_fd=folder, dst_dir_fd=top)
            return
        with Opened(entry, FOLDER, folder) as inner:
            top = top if depth else inner
            for child in os.listdir(inner):
                if time.monotonic() < deadline_s:
                    step(inner, child, depth + 1)
            while hoisted and not depth:
                step(inner, hoisted.pop(), 1)
        os.rmdir(entry, dir_fd=folder)

    step(parent, name, 0)


def open_up(folder: int, name: str, bits: int) -> bool:
    """False for a link, a mount point, or another user's file that lacks them."""
    try:
        with Opened(name, os.O_PATH | os.O_NOFOLLOW, folder) as entry:
            mode = os.fstat(entry).st_mode
            if stat.S_ISLNK(mode) or mount_of(entry) != mount_of(folder):
                return False
            if mode & bits != bits:
                os.chmod(f"/proc/self/fd/{entry}", stat.S_IMODE(mode) | bits)
    except OSError:
        return False
    return True


def mount_of(descriptor: int) -> str:
    """A bind mount from the same disk has the same st_dev, but never the same mount id."""
    if not (found := read_text(f"/proc/self/fdinfo/{descriptor}").partition("mnt_id:")[2].split()):
        raise OSError("/proc does not show the mounts")
    return found[0]
