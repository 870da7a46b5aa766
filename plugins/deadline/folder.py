"""A folder on the share. Users may write there, so no link is followed; and its server may hang, so no call does."""

import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice
from typing import TypeVar

PATIENCE_S = 5
_MOST_NAMES = 50_000
Result = TypeVar("Result")
_PLAINLY = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_overdue: list[threading.Thread] = []


def patiently(call: Callable[[], Result]) -> Result:
    """While an earlier call still hangs, it fails at once."""
    results: list[Result] = []
    errors: list[OSError] = []

    def run() -> None:
        try:
            results.append(call())
        except OSError as error:
            errors.append(error)

    if not any(thread.is_alive() for thread in _overdue):
        (thread := threading.Thread(target=run, daemon=True)).start()
        thread.join(PATIENCE_S)
        _overdue[:] = [thread] if thread.is_alive() else _overdue
    if not results:
        raise errors[0] if errors else TimeoutError(f"the shared folder did not answer in {PATIENCE_S} s")
    return results[0]


class Folder:
    def __init__(self, *parts: str) -> None:
        """A full path, and then the names below it."""
        self.parts, self.path = parts, os.path.normpath(os.path.join(*parts))

    def names(self) -> list[str]:
        def listed(path: str, folder: int | None) -> list[str]:
            with os.scandir(path if folder is None else folder) as entries:
                return [entry.name for entry in islice(entries, _MOST_NAMES)]

        return self.at("", listed)

    def read(self, name: str, most_bytes: int = 16384) -> bytes:
        """Empty unless it is a plain file that can be read."""

        def content(path: str, folder: int | None) -> bytes:
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, file := os.open(path, os.O_RDONLY | _PLAINLY, dir_fd=folder))
                return os.read(file, most_bytes) if stat.S_ISREG(os.fstat(file).st_mode) else b""
            return b""

        return self.at(name, content)

    def create(self, name: str, content: bytes = b"") -> bool:
        """False if the name is taken."""

        def created(path: str, folder: int | None) -> bool:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _PLAINLY
            with suppress(FileExistsError), open(os.open(path, flags, 0o644, dir_fd=folder), "wb") as file:
                _set_mode(file.fileno(), 0o644)
                return file.write(content) == len(content)
            return False

        return self.at(name, created)

    def make(self, name: str, mode: int) -> "Folder":
        """One that exists keeps its mode."""
        inner = Folder(*self.parts, name)
        with suppress(FileExistsError):
            self.at(name, lambda path, folder: os.mkdir(path, mode, dir_fd=folder))
            inner.at("", lambda _, folder: _set_mode(folder, mode))
        return inner

    def remove(self, name: str) -> bool:
        """A file, or an empty folder. False if it is gone, or is another account's."""

        def removed(path: str, folder: int | None) -> bool:
            for remove in (os.unlink, os.rmdir):
                with suppress(OSError):
                    remove(path, dir_fd=folder)
                    return True
            return False

        return self.at(name, removed)

    def status(self, name: str) -> os.stat_result:
        return self.at(name, lambda path, folder: os.lstat(path, dir_fd=folder))

    def at(self, name: str, call: Callable[[str, int | None], Result]) -> Result:
        """Calls with a path, and the descriptor that it is relative to. Windows has none."""

        def run() -> Result:
            if sys.platform == "win32":
                return call(os.path.join(self.path, name), None)
            with ExitStack() as stack:
                folder = None
                for part in self.parts:
                    try:
                        folder = os.open(part, os.O_DIRECTORY | _PLAINLY, dir_fd=folder)
                    except OSError as error:
                        raise OSError(error.errno, error.strerror, self.path) from None
                    stack.callback(os.close, folder)
                return call(name, folder)

        return patiently(run)


def _set_mode(descriptor: int | None, mode: int) -> None:
    """Whatever the umask. Some shares have no modes."""
    if sys.platform != "win32" and descriptor is not None:
        with suppress(OSError):
            os.fchmod(descriptor, mode)
