"""Noticing that files change, and replacing one so that a reader, or a crash, sees the old content or the new."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .errors import MulliganError


def changed_at(paths: Iterable[str]) -> list[int]:
    """Of those that exist."""
    return [os.stat(path).st_mtime_ns for path in paths if os.access(path, os.F_OK)]


def claim_folder(folder: Path, mode: int = 0o755) -> None:
    """For root to write in. One that is there already could hold a user's links."""
    folder.mkdir(mode, parents=True, exist_ok=True)
    status = folder.lstat()
    if folder.is_symlink() or status.st_uid != 0 or status.st_mode & 0o022:
        raise MulliganError(f"{folder} is a link, or others than root can write to it. Name a new folder.")


def replace_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write durably, through symlinks. A file that exists keeps its owner, mode, ACL and SELinux label."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides it from HTCondor, which reads every other file in its config folder.
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                old = path.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                shutil.copystat(path, draft)
            else:
                os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
