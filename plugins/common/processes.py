"""Which processes belong to a start, where the scheduler does not track them in a cgroup."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL

from msgspec import Struct

from .policy.records import Start

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def uptime_s() -> float:
    """The guard's clock. It counts a suspend, and no one can set it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Process(Struct, frozen=True):
    pid: int
    parent: int
    began_s: float

    @property
    def uid(self) -> int | None:
        """The real one."""
        match = re.search(rb"\nUid:\s+(\d+)", _read(self.pid, "status"))
        return int(match[1]) if match else None

    def is_daemon(self, program: str) -> bool:
        """By its executable: any user can take a name. Debian's slurmd is slurmd-wlm."""
        with suppress(OSError):
            path = os.readlink(f"/proc/{self.pid}/exe").removesuffix(" (deleted)")
            return os.path.basename(path).partition("-")[0] == program and self.uid == 0
        return False

    def catches(self, signal: int) -> bool:
        """Or blocks it, to take it with sigwait."""
        masks = re.findall(rb"\nSig(?:Cgt|Blk):\s+(\w+)", _read(self.pid, "status"))
        return any(int(mask, 16) >> (signal - 1) & 1 for mask in masks)

    @property
    def environment(self) -> dict[str, str]:
        entries = (entry.partition("=") for entry in os.fsdecode(_read(self.pid, "environ")).split("\0"))
        return {name: value for name, _, value in entries}

    @property
    def arguments(self) -> list[str]:
        return os.fsdecode(_read(self.pid, "cmdline")).split("\0")


def read_process(pid: int) -> Process | None:
    """None if it has ended."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    # A zombie with threads is a live process whose first thread has ended.
    if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
        return None
    return Process(pid, int(fields[1]), int(fields[19]) / _TICKS_PER_S)


def kill(pid: int) -> None:
    """It may have ended already."""
    with suppress(ProcessLookupError):
        os.kill(pid, SIGKILL)


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


class ProcessTable:
    """One reading of /proc."""

    def __init__(self) -> None:
        found = (read_process(int(name)) for name in os.listdir("/proc") if name.isdigit())
        self.by_pid = {process.pid: process for process in found if process}
        self.children: dict[int, list[int]] = defaultdict(list)
        for process in self.by_pid.values():
            self.children[process.parent].append(process.pid)

    def daemons(self, name: str) -> list[Process]:
        return [process for process in self.by_pid.values() if process.is_daemon(name)]

    def below(self, pids: Iterable[int]) -> set[int]:
        found: set[int] = set()
        pending = list(pids)
        while pending:
            fresh = set(self.children.get(pending.pop(), ())) - found
            found |= fresh
            pending += fresh
        return found

    def supervisors(self, start: Start) -> set[int]:
        """Those that still run. A process id can be reused."""
        return {pid for pid, began_s in start.supervisors if pid in self.by_pid and self.by_pid[pid].began_s == began_s}

    def members(self, start: Start) -> set[int]:
        supervisors = self.supervisors(start)
        return self.below(supervisors) | (supervisors if start.freeze_supervisors else set())

    def strays(self, starts: Collection[Start], fenced: Collection[str]) -> dict[str, set[int]]:
        """The daemonized children of the starts with these keys."""
        trees = {start.key: self.below(self.supervisors(start)) for start in starts}
        uids = {key: {self.by_pid[pid].uid for pid in tree} - {0, None} for key, tree in trees.items()}
        claimed = set().union(*trees.values(), *map(self.supervisors, starts))
        first_s = min(start.began_s for start in starts)
        strays: dict[str, set[int]] = defaultdict(set)
        for process in self.by_pid.values():
            if process.pid in claimed or process.began_s < first_s or not (uid := process.uid):
                continue
            # A start whose own processes have all ended no longer shows whose it is.
            suspects = [s for s in starts if s.began_s <= process.began_s and (uid in uids[s.key] or not uids[s.key])]
            owners = self._marked_by(process, suspects)
            if owners is None:
                owners = [s for s in suspects if uids[s.key] and self._shares_service(process, s)]
            if owners and all(owner.key in fenced for owner in owners):
                strays[owners[0].key] |= {process.pid} | self.below([process.pid])
        return strays

    def _marked_by(self, process: Process, suspects: list[Start]) -> list[Start] | None:
        """None if its environment names no job at all."""
        if not suspects:
            return []
        environment = b"\0" + _read(process.pid, "environ")
        if b"\0" + suspects[0].any_mark.encode() not in environment:
            return None
        return [start for start in suspects if re.search(b"\0" + start.mark.encode(), environment)]

    def _shares_service(self, process: Process, start: Start) -> bool:
        """Only the scheduler's daemons put a user's process in their own service's cgroup."""
        service = _service(process.pid)
        return bool(service) and any(_service(pid) == service for pid in self.supervisors(start))


def _service(pid: int) -> bytes:
    match = re.search(rb"^\d+:(?:name=systemd)?:(/.*?\.service)(?:/|$)", _read(pid, "cgroup"), re.MULTILINE)
    return match[1] if match else b""
