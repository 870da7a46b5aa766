"""Reads back what audit.py wrote: every role's files, rotated ones too, as one sequence in time."""

import heapq
import json
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice, pairwise
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec import Struct

_FILE_NAME = re.compile(r"([\w-]+)\.jsonl(?:\.(\d+))?")
_BLOCK_BYTES = 1 << 17
_TIME = attrgetter("time")


class Entry(Struct, gc=False):
    time: float
    event: str
    text: str
    level: str = "info"
    role: str = ""


_decode = msgspec.json.Decoder(Entry).decode


class Sieve:
    """Passes the entries that have all these words in their role, event or text, and name this host."""

    def __init__(self, since_s: float = 0, words: Sequence[str] = (), host: str = "") -> None:
        self.since_s = since_s
        self._words = [word.lower() for word in words]
        host = host.strip().lower()
        self._host = host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]
        self._named = re.compile(rf"(?<![\w.-]){re.escape(self._host)}(?![\w-])")

    def may_pass(self, block: bytes, role: str) -> bool:
        """Spares most of the decoding. A file holds text as JSON spells it, in ASCII."""
        wanted = [word for word in (*self._words, self._host) if word.isascii() and word not in role]
        lowered = block.lower() if wanted else b""
        return all(json.dumps(word)[1:-1].encode() in lowered for word in wanted)

    def passes(self, entry: Entry) -> bool:
        if entry.time < self.since_s:
            return False
        text = entry.text.lower()
        if self._host and not (self._host in text and self._named.search(text)):
            return False
        return all(word in text or word in entry.event or word in entry.role for word in self._words)


class _File:
    """It stays open, so it is followed through a rotation, and no new file gets its inode."""

    def __init__(self, path: Path, role: str) -> None:
        self.role, self.stream, self.read_to = role, path.open("rb"), 0

    def new_spans(self) -> list[tuple[int, int]]:
        """The blocks of whole lines that were added since the last call."""
        size = os.fstat(self.stream.fileno()).st_size
        cuts = [self.read_to if self.read_to <= size else 0]
        while cuts[-1] + _BLOCK_BYTES < size:
            self.stream.seek(cuts[-1] + _BLOCK_BYTES)
            if not self.stream.readline().endswith(b"\n"):
                break
            cuts.append(self.stream.tell())
        cuts.append(cuts[-1] + self.read(cuts[-1], max(size, cuts[-1])).rfind(b"\n") + 1)
        self.read_to = cuts[-1]
        return [(start, end) for start, end in pairwise(cuts) if start < end]

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self.stream.fileno(), end - start, start)


class Trail:
    def __init__(self, folder: Path, sieve: Sieve) -> None:
        self._folder, self._sieve = folder, sieve
        self._files: dict[int, _File] = {}
        self.damaged = 0
        """How many lines it has had to skip."""

    def read(self, last: int | None = None) -> Iterator[Entry]:
        """What is new since the call before, oldest first. With `last`, only so many of the newest."""
        self._open_new_files()
        backwards = last is not None
        step = -1 if backwards else 1
        roles = []
        for _, files in groupby(sorted(self._files.values(), key=attrgetter("role")), attrgetter("role")):
            spans = [(file, span) for file in files for span in file.new_spans()]
            roles.append(chain.from_iterable(self._entries(file, *span)[::step] for file, span in spans[::step]))
        merged = heapq.merge(*roles, key=_TIME, reverse=backwards)
        yield from reversed(deque(islice(merged, last))) if backwards else merged
        for inode, file in list(self._files.items()):
            if not os.fstat(file.stream.fileno()).st_nlink:
                self._files.pop(inode).stream.close()

    def close(self) -> None:
        for file in self._files.values():
            file.stream.close()

    def _open_new_files(self) -> None:
        """Each role's oldest comes first."""
        names = filter(None, (_FILE_NAME.fullmatch(path.name) for path in self._folder.glob("*.jsonl*")))
        for name in sorted(names, key=lambda name: -int(name[2] or 0)):
            with suppress(FileNotFoundError):  # it has just been rotated
                file = _File(self._folder / name[0], name[1])
                if self._files.setdefault(os.fstat(file.stream.fileno()).st_ino, file) is not file:
                    file.stream.close()

    def _entries(self, file: _File, start: int, end: int) -> list[Entry]:
        if self._sieve.since_s and self._is_too_old(file, start, end):
            return []
        if not self._sieve.may_pass(block := file.read(start, end), file.role):
            return []
        entries = []
        for line in filter(None, block.splitlines()):
            if not (entry := _parse(line)):
                self.damaged += 1
                continue
            entry.role = file.role
            if self._sieve.passes(entry):
                entries.append(entry)
        return entries

    def _is_too_old(self, file: _File, start: int, end: int) -> bool:
        """By both ends, because the clock may have been set back in between."""
        first = file.read(start, min(end, start + 2000)).partition(b"\n")[0]
        last = file.read(max(start, end - 2000), end - 1).rpartition(b"\n")[2]
        return all((entry := _parse(line)) and entry.time < self._sieve.since_s for line in (first, last))


def _parse(line: bytes) -> Entry | None:
    try:
        return _decode(line)
    except ValueError:
        pass
    # After a power loss, the next entry follows a torn one on its line. And only json takes a lone surrogate.
    try:
        return msgspec.convert(json.loads(line[max(0, line.rfind(b'{"time"')) :]), Entry)
    except (ValueError, RecursionError):
        return None
