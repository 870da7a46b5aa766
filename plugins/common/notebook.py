"""A small record that outlives the process that keeps it."""

import logging
import os
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from . import audit
from .errors import MulliganError
from .files import replace_file

Notes = TypeVar("Notes")


class Notebook(Generic[Notes]):
    def __init__(self, path: Path, kind: type[Notes]) -> None:
        self._path = path
        self._kind = kind
        self._failing = False

    def load(self, or_afresh: bool = False) -> Notes:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=self._kind)
        except FileNotFoundError:
            return self._kind()
        except (msgspec.DecodeError, OSError) as error:
            if or_afresh:
                audit.record("trouble", f"{self._path} is damaged ({error}), and is begun afresh", logging.WARNING)
                return self._kind()
            raise MulliganError(f"{self._path} is damaged ({error}). Move it away to start without it.") from None

    def save(self, notes: Notes) -> None:
        replace_file(self._path, msgspec.json.encode(notes), 0o600)

    def try_to_save(self, notes: Notes) -> None:
        """For notes that only help after a crash: a full disk must not stop the work itself."""
        try:
            self.save(notes)
            self._failing = False
        except OSError as error:
            if not self._failing:
                audit.record("trouble", f"cannot write {self._path}: {error.strerror}", logging.WARNING)
            self._failing = True


class Scratchpad(Notebook[Notes]):
    """For notes of this boot that one thread at a time writes often. It skips what makes a write outlast a crash."""

    def save(self, notes: Notes) -> None:
        draft = f"{self._path}.draft"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.encode(notes))
        os.replace(draft, self._path)
