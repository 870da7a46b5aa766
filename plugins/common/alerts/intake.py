"""Takes alerts out of a spool. Others may write to that folder, so nothing in it is trusted."""

import logging
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from .. import audit
from .alert import Alert
from .settings import KINDS
from .spool import COUNTER, FORMAT, MOST_BYTES, MOST_OF_A_KIND, shortened

_ENTRY = re.compile(r"([a-z-]{1,40})\.([0-9]{1,20})-[0-9a-f]{32}\.(json|draft)")
_MOST_NAMES = 5 * len(KINDS) * MOST_OF_A_KIND
_ABANDONED_S = 86400


class Entry(Struct, frozen=True):
    time_s: Annotated[float, Meta(ge=0, le=2**33)]
    alert: Alert
    format: int = FORMAT


class Haul(Struct):
    entries: list[Entry] = []
    dropped: Counter[str] = msgspec.field(default_factory=Counter)
    """By kind, those that are known only as a number."""
    names: list[str] = []
    """The files that have been read, now or before. Remove them once the entries are safe."""


def read_spool(folder: Path, already_read: Collection[str]) -> Haul:
    haul, damaged = Haul(), 0
    with _opened(folder) as descriptor:
        with os.scandir(descriptor) as listing:
            names = sorted(item.name for item in islice(listing, _MOST_NAMES))
        read: Counter[str] = Counter()
        for name in names:
            if (counter := COUNTER.fullmatch(name)) and counter[1] in KINDS:
                with suppress(OSError):  # a writer has just raised it
                    os.unlink(name, dir_fd=descriptor)
                    haul.dropped[counter[1]] += int(counter[3])
            elif not (match := _ENTRY.fullmatch(name)) or match[1] not in KINDS:
                continue
            elif match[3] == "draft":
                _remove_if_abandoned(name, descriptor)
            elif name in already_read:
                haul.names.append(name)
            elif read[match[1]] < MOST_OF_A_KIND:
                read[match[1]] += 1
                haul.names.append(name)
                if entry := _read_entry(name, descriptor):
                    haul.entries.append(entry)
                else:
                    damaged += 1
    if damaged:
        audit.record("trouble", f"skipped {damaged} damaged or unreadable file(s) in {folder}", logging.WARNING)
    haul.entries.sort(key=lambda entry: entry.time_s)
    return haul


def remove_read(folder: Path, names: Collection[str]) -> None:
    with _opened(folder) as descriptor:
        for name in names:
            with suppress(OSError):
                os.unlink(name, dir_fd=descriptor)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_entry(name: str, folder: int) -> Entry | None:
    def open_in_folder(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)

    with (
        suppress(OSError, ValueError, msgspec.DecodeError, RecursionError),
        open(name, "rb", opener=open_in_folder) as file,
    ):
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size <= MOST_BYTES:
            entry = msgspec.json.decode(file.read(MOST_BYTES), type=Entry)
            return Entry(entry.time_s, shortened(entry.alert)) if entry.format == FORMAT else None
    return None


def _remove_if_abandoned(name: str, folder: int) -> None:
    with suppress(OSError):
        if time.time() - os.lstat(name, dir_fd=folder).st_mtime > _ABANDONED_S:
            os.unlink(name, dir_fd=folder)
