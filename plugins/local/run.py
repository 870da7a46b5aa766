"""A run on disk: its record in `ID.json` and, until it finishes, its lock, changes and scratch in `ID/`.

Only the holder of the lock writes the record. The record has nothing from the environment.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from shlex import quote
from typing import Any

from ..common.errors import MulliganError
from ..common.runner.disk import read_text
from ..common.runner.removal import remove
from .checking import FORMAT, checked_record
from .folder import is_own, make_private, runs_folder
from .options import SETTINGS

KEEP_S = 30 * 86400
SILENCE_S = 150
"""A runner writes its record every minute. That is how other machines see it where a mount does not share locks."""


class Run:
    def __init__(self, folder: str, id: str, record: dict[str, Any]) -> None:
        self.folder, self.id, self.record = folder, id, record
        self.holder = f"{folder}/{id}"
        self.file, self.scratch = f"{self.holder}.json", f"{self.holder}/scratch"
        self._lock: int | None = None

    @classmethod
    def create(cls, folder: str, command: list[str], settings: dict[str, str]) -> Run:
        make_private(folder)
        record = {"mulligan_run": FORMAT, "command": command, "settings": settings, "began": time.time()}
        record |= {"attempt": 1, "attempts": [], "starts": 0}
        while True:
            run = cls(folder, f"run-{os.urandom(3).hex()}", record)
            with suppress(FileExistsError):
                if not os.path.lexists(run.file):
                    os.mkdir(run.holder, 0o700)
                    run.lock()
                    return run

    @property
    def label(self) -> str:
        """What names it in a command, as this user's shell is set up now."""
        return self.id if self.folder == runs_folder(None) else quote(self.holder)

    def lock(self) -> bool:
        """Until this process ends. Its children do not inherit the lock."""
        self._lock = os.open(f"{self.holder}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.lockf(self._lock, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def begin(self) -> None:
        """Makes it this process's, in the current directory."""
        try:
            directory = os.getcwd()
        except FileNotFoundError:
            directory = ""
        self.record |= {"state": "running", "detail": "", "starts": self.record["starts"] + 1}
        self.record |= {"directory": directory, "folder": self.folder, "host": os.uname().nodename, "boot": _boot()}
        self.write()

    def write(self, durable: bool = False) -> None:
        self.record["seen"] = time.time()
        draft = f"{self.holder}/draft"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(json.dumps(self.record).encode())
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, self.file)

    def finish(self, detail: str = "") -> bool:
        """True if its files are gone."""
        self.record |= {"state": "finished", "detail": detail}
        try:
            self.write()
        except OSError:  # a full disk, which its files may have filled
            remove(self.scratch)
            self.write()
        with suppress(OSError), open(note_of_last(self.folder, os.O_WRONLY | os.O_CREAT), "wb") as note:
            note.write(self.id.encode())
        self.unlock()  # NFS cannot delete a folder that has an open file
        return remove(self.holder)

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def state(self) -> str:
        """Not for the holder of the lock, which would lose it."""
        if self.record["state"] != "running" or self._is_locked() or self.is_heard_elsewhere():
            return str(self.record["state"])
        seen = self.record["seen"]
        self.read()  # it may have ended just now
        return "lost" if self.record["seen"] == seen else str(self.record["state"])

    def is_heard_elsewhere(self) -> bool:
        record = self.record
        elsewhere = record["boot"] != _boot() and record["host"] != os.uname().nodename
        return bool(record["state"] == "running" and elsewhere and time.time() - record["seen"] < SILENCE_S)

    def read(self) -> None:
        """Its command will be run, so it must be this user's own."""
        with open(os.open(self.file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            if not is_own(os.fstat(file.fileno()), self.folder):
                raise PermissionError(13, "it belongs to another user", self.file)
            content = file.read()
        self.record = checked_record(content, self.file)

    def refuse_if_finished(self) -> None:
        if self.record["state"] == "finished":
            raise MulliganError(f"{self.id} has finished. `mulligan explain {self.label}` shows how it ended.")

    def settings(self) -> dict[str, str]:
        settings: dict[str, str] = dict(self.record["settings"])
        for line in read_text(f"{self.holder}/changes").splitlines():
            name, _, value = line.partition("=")
            with suppress(KeyError, ValueError):
                settings[name] = SETTINGS[name].read(value)
        return settings

    def change(self, settings: dict[str, str]) -> None:
        """One append, so that it needs no lock."""
        with open(f"{self.holder}/changes", "a") as file:
            file.write("".join(f"{name}={value}\n" for name, value in settings.items()))

    def has_files(self) -> bool:
        from ..common.runner.saving import is_empty

        return not is_empty(self.holder)

    def _is_locked(self) -> bool:
        with suppress(FileNotFoundError), open(f"{self.holder}/lock", "rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return True
        return False


def note_of_last(folder: str, flags: int) -> int:
    """Opens the file with the id of this user's last run to finish. All ids are as long, so each covers the last."""
    descriptor = os.open(f"{folder}/.last-{os.geteuid()}", flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    if not is_own(os.fstat(descriptor), folder):
        os.close(descriptor)
        raise PermissionError(13, "it belongs to another user", folder)
    return descriptor


def _boot() -> str:
    return read_text("/proc/sys/kernel/random/boot_id").strip()
