"""Takes alerts out of a spool. Only root writes there, but a crash can leave a damaged file."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from .. import audit
from ..alert_settings import KINDS
from .alert import Alert
from .spool import COUNTER, FORMAT

_ENTRY = re.compile(r"([a-z-]{1,40})\.([0-9]{1,20})-[0-9a-f]{32}\.(json|draft)")
_ABANDONED_S = 86400


class Entry(Struct, frozen=True):
    time_s: float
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
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in sorted(os.listdir(folder)):
        if (counter := COUNTER.fullmatch(name)) and counter[1] in KINDS:
            with suppress(OSError):  # a writer has just raised it
                (folder / name).unlink()
                haul.dropped[counter[1]] += int(counter[3])
        elif not (match := _ENTRY.fullmatch(name)) or match[1] not in KINDS:
            continue
        elif match[3] == "draft":
            _remove_if_abandoned(folder / name)
        else:
            haul.names.append(name)
            if name in already_read:
                continue
            if entry := _read_entry(folder / name):
                haul.entries.append(entry)
            else:
                damaged += 1
    if damaged:
        audit.record("trouble", f"skipped {damaged} damaged or unreadable file(s) in {folder}", logging.WARNING)
    haul.entries.sort(key=lambda entry: entry.time_s)
    return haul


def remove_read(folder: Path, names: Collection[str]) -> None:
    for name in names:
        with suppress(OSError):
            (folder / name).unlink()


def _read_entry(file: Path) -> Entry | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        entry = msgspec.json.decode(file.read_bytes(), type=Entry)
        return entry if entry.format == FORMAT else None
    return None


def _remove_if_abandoned(file: Path) -> None:
    with suppress(OSError):
        if time.time() - file.stat().st_mtime > _ABANDONED_S:
            file.unlink()
