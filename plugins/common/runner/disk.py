"""The little of `os` and `os.path` that a job that succeeds needs."""

import posix as os
import sys

_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


def encode(text: str) -> bytes:
    return text.encode(*_ENCODING)


def read_text(path: str) -> str:
    """Empty if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(*_ENCODING)
    except OSError:
        return ""


def owner_of(path: str) -> int | None:
    """It follows no link."""
    try:
        return os.lstat(path).st_uid
    except OSError:
        return None


def exists(path: str) -> bool:
    return owner_of(path) is not None
