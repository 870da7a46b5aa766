"""Measures and deletes what a job has left. It follows no link and enters no mount. It runs as the job's user."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from .job import read_text

_MAX_DEPTH = 200
"""Each level holds a file descriptor."""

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
        if locked is not None and status.st_mode & needs != needs and _open_up(folder, name, needs):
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
        _remove(folder, name)
        return False

    _walk(tree, visit)


def remove(tree: str) -> bool:
    """As much as can be. True if nothing is left."""
    with suppress(OSError), _opened(os.path.dirname(tree), os.O_PATH) as parent:
        _remove(parent, os.path.basename(tree))
    return not os.path.lexists(tree)


def _walk(tree: str, visit: Visit) -> None:
    def step(folder: int, name: str, path: str, depth: int) -> None:
        # A job that still runs may delete anything at any time.
        with suppress(FileNotFoundError, PermissionError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if visit(folder, name, path, status) and stat.S_ISDIR(status.st_mode):
                if depth > _MAX_DEPTH:
                    raise OSError(f"folders are nested more than {_MAX_DEPTH} deep")
                with _opened(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, folder) as inner:
                    for entry in os.listdir(inner) if _mount(inner) == _mount(folder) else ():
                        step(inner, entry, f"{path}/{entry}" if depth else entry, depth + 1)

    with _opened(os.path.dirname(tree), os.O_PATH) as parent:
        step(parent, os.path.basename(tree), ".", 0)


def _remove(parent: int, name: str) -> None:
    top, hoisted = -1, list[str]()

    def step(folder: int, entry: str, depth: int) -> None:
        nonlocal top
        with suppress(OSError):
            os.unlink(entry, dir_fd=folder)
            return
        with suppress(OSError):
            if not _open_up(folder, entry, 0o700, only_folders=True):
                return
            if depth > _MAX_DEPTH:
                hoisted.append(os.urandom(8).hex())
                os.rename(entry, hoisted[-1], src_dir_fd=folder, dst_dir_fd=top)
                return
            with _opened(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, folder) as inner:
                top = top if depth else inner
                for child in os.listdir(inner):
                    step(inner, child, depth + 1)
                while hoisted and not depth:
                    step(inner, hoisted.pop(), 1)
            os.rmdir(entry, dir_fd=folder)

    step(parent, name, 0)


def _open_up(folder: int, name: str, bits: int, only_folders: bool = False) -> bool:
    """False for a link, a mount point, or another user's file that lacks them."""
    with suppress(OSError), _opened(name, os.O_PATH | os.O_NOFOLLOW, folder) as entry:
        mode = os.fstat(entry).st_mode
        if stat.S_ISLNK(mode) or (only_folders and not stat.S_ISDIR(mode)) or _mount(entry) != _mount(folder):
            return False
        if mode & bits != bits:
            os.chmod(f"/proc/self/fd/{entry}", stat.S_IMODE(mode) | bits)
        return True
    return False


def _mount(descriptor: int) -> str:
    """A bind mount from the same disk has the same st_dev, but never the same mount id."""
    if not (found := read_text(f"/proc/self/fdinfo/{descriptor}").partition("mnt_id:")[2].split()):
        raise OSError("/proc does not show the mounts")
    return found[0]


@contextmanager
def _opened(path: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
