"""Saves a scratch for another host, and restores it: in a folder on shared storage, or in an archive."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..sizes import show_size
from . import trees
from .disk import read_text
from .removal import remove

_MODES = "modes.json"
"""Beside the scratch: the real modes of what had to be made readable to be copied."""
_COPY_S = 6 * 3600
_RECORDS = "--record-size=256K"
"""tar's usual 10 KiB makes a large file take three times as long."""


def is_empty(holder: str) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return not os.listdir(f"{holder}/scratch")
    return not os.path.isdir(f"{holder}/scratch")


def save_to_folder(holder: str, folder: str, most_bytes: int, number: int = 1) -> str:
    """Returns the path of the copy, which gets at least this number. The last copy stays until this one is whole."""
    with _readable(holder, most_bytes):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        older = _copies(folder)
        draft, copy = f"{folder}/draft", f"{folder}/{max(max(older, default=0) + 1, number)}"
        remove(draft)
        try:
            os.mkdir(draft)
            call("cp", "--archive", "--one-file-system", "--", f"{holder}/scratch", f"{holder}/{_MODES}", draft)
            os.rename(draft, copy)
        except OSError:
            remove(draft if older else folder)
            raise
    for old in older:
        remove(f"{folder}/{old}")
    return f"{copy}/scratch"


def last_copy(folder: str) -> int:
    return max(_copies(folder), default=0) if os.path.lexists(folder) else 0


def restore_from_folder(holder: str, folder: str) -> None:
    if number := last_copy(folder):
        with _replacing(holder):
            call("cp", "--archive", "--no-target-directory", "--", f"{folder}/{number}", holder)
            os.chmod(holder, 0o700)


def save_to_archive(holder: str, archive: str, most_bytes: int) -> None:
    with _readable(holder, most_bytes):
        options = ["--sparse", "--one-file-system", "--format=posix", _RECORDS]
        call("tar", "--create", *options, f"--file={archive}", f"--directory={holder}", "scratch", _MODES)


def restore_from_archive(holder: str, archive: str) -> None:
    with _replacing(holder):
        options = ["--preserve-permissions", "--delay-directory-restore", "--warning=no-timestamp", _RECORDS]
        call("tar", "--extract", *options, f"--file={archive}", f"--directory={holder}")


def call(*argv: str) -> None:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": os.defpath}, timeout=_COPY_S
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{argv[0]} took too long") from None
    if done.returncode:
        raise OSError(os.fsdecode(done.stderr).partition("\n")[0][:300] or f"{argv[0]} was killed")


def _copies(folder: str) -> list[int]:
    # Others can make names in a shared retain_dir.
    if os.path.islink(folder) or os.lstat(folder).st_uid != os.getuid():
        raise OSError(f"{folder} belongs to another user")
    return [int(name) for name in os.listdir(folder) if re.fullmatch("[0-9]+", name)]


@contextmanager
def _readable(holder: str, most_bytes: int) -> Iterator[None]:
    locked: dict[str, int] = {}
    try:
        if (size := trees.size_of(f"{holder}/scratch", locked)) > most_bytes:
            raise OSError(f"{show_size(size)} is over the site's limit of {show_size(most_bytes)}")
        with open(f"{holder}/{_MODES}", "w") as file:
            json.dump(locked, file)
        yield
    finally:
        trees.lock_again(f"{holder}/scratch", locked)


@contextmanager
def _replacing(holder: str) -> Iterator[None]:
    remove(f"{holder}/scratch")
    yield
    trees.lock_again(f"{holder}/scratch", json.loads(read_text(f"{holder}/{_MODES}") or "{}"))
