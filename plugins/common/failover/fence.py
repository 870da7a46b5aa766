"""Freezes, thaws and kills starts. It touches no job until the guard asks for a freeze."""

import logging
import os
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from .. import audit
from ..errors import NoAnswer
from ..notebook import Notebook
from ..policy.records import Start
from ..processes import ProcessTable, kill
from .cgroups import V1_FREEZER, V2, Cgroup, Hierarchies

_OWN_PREFIX = "mulligan-job-"
_PASSES = 8
_KILL_S = 0.1
"""Short, because other jobs cannot be frozen meanwhile."""


class Pen(Struct):
    """The cgroups that hold one frozen start."""

    own: set[Cgroup] = set()
    """Ours, each a child of the cgroup that its processes came from, so that their limits still hold."""
    native: set[Cgroup] = set()
    """The scheduler's, frozen in place: a process moved out of one would leave its tracking."""
    suspended: set[Cgroup] = set()
    """Those native ones that the scheduler had frozen itself."""
    siblings: set[Cgroup] = set()
    """The scheduler's, for other v1 controllers."""


class Pens(Struct):
    by_key: dict[str, Pen] = {}


class Fence:
    def __init__(self, notebook: Notebook[Pens]) -> None:
        self._notebook = notebook
        self._pens = notebook.load()
        self._hierarchies = Hierarchies()
        self._freezer = self._hierarchies.usable_freezer()

    @property
    def works(self) -> bool:
        return self._freezer is not None

    def freeze(self, starts: Collection[Start], everyone: Collection[Start]) -> None:
        """Repeat it to catch new steps. A child forked during one pass is caught by the next."""
        keys = {start.key for start in starts}
        for _ in range(_PASSES):
            table = ProcessTable()
            caught = [self._catch(start, table.members(start)) for start in starts]
            # Last, because reading another process's environment can block.
            strays = table.strays(everyone, keys)
            caught += [self._catch(start, strays[start.key]) for start in starts if start.key in strays]
            if not any(caught):
                return

    def thaw(self, start: Start) -> None:
        pen = self._pens.by_key.get(start.key, Pen())
        for group in pen.native - pen.suspended:
            group.thaw()
        for group in pen.own:
            # Leaving thaws each one. Those still inside cannot fork, so one pass empties it.
            for pid in group.pids():
                with suppress(OSError):
                    Cgroup(os.path.dirname(group.path)).adopt(pid)
            group.thaw()
            group.remove()
        self._forget(start)

    def kill(self, start: Start) -> None:
        """While it is frozen, so that no handler runs. Raises NoAnswer while any of it is left."""
        pen = self._pens.by_key.get(start.key, Pen())
        groups = pen.own | pen.native
        # With no freezer, the supervisors go first, so that they report nothing.
        for pid in _pids(groups) if self.works else sorted(ProcessTable().members(start)):
            kill(pid)
        # v1 holds SIGKILL back until the thaw, and a frozen v2 folder left behind would stop the job's next run here.
        for member in (member for group in groups for member in group.family()):
            member.thaw()
        # A supervisor that lives on removes the scheduler's cgroups itself.
        ours = groups if start.freeze_supervisors else pen.own
        deadline = time.monotonic() + _KILL_S
        while not _remove(ours) or _pids(groups):
            if time.monotonic() > deadline:
                raise NoAnswer(f"job {start.label} is killed, but has not ended yet")
            time.sleep(0.005)
        _remove(pen.siblings if start.freeze_supervisors else ())
        self._forget(start)

    def _catch(self, start: Start, pids: Iterable[int]) -> bool:
        """Whether any of them was still free."""
        pen = self._pens.by_key.setdefault(start.key, Pen())
        for group in pen.native | pen.own:
            group.freeze()  # again: an HTCondor "continue" writes the same file
        penned, caught = _pids(pen.native | pen.own), False
        for pid in sorted(pids):
            try:
                if pid not in penned and (paths := self._hierarchies.paths_of(pid)):
                    caught = True
                    if native := self._freeze_in_place(start, pen, paths):
                        penned |= native.pids()
                    else:
                        self._move_in(start, pen, pid, paths)
            except OSError as error:
                audit.record("trouble", f"cannot freeze process {pid} of job {start.label}: {error}", logging.ERROR)
        return caught

    def _freeze_in_place(self, start: Start, pen: Pen, paths: dict[str, str]) -> Cgroup | None:
        matches = {name: re.match(start.cgroup, path) for name, path in paths.items()}
        groups = {name: self._hierarchies.group(name, match[0]) for name, match in matches.items() if match}
        native = next((groups[name] for name in (V1_FREEZER, V2) if name in groups and groups[name].can_freeze), None)
        if native and native not in pen.native:
            pen.native.add(native)
            pen.siblings |= set(groups.values()) - {native}
            if native.frozen:
                pen.suspended.add(native)
            self._notebook.try_to_save(self._pens)
            native.freeze()
        return native

    def _move_in(self, start: Start, pen: Pen, pid: int, paths: dict[str, str]) -> None:
        assert self._freezer is not None
        home = self._hierarchies.group(self._freezer, paths[self._freezer])
        if os.path.basename(home.path).startswith(_OWN_PREFIX):
            return  # already frozen, with another job of its owner
        own = Cgroup(f"{home.path}/{_OWN_PREFIX}{start.key}")
        if own not in pen.own:
            pen.own.add(own)
            self._notebook.try_to_save(self._pens)
        Path(own.path).mkdir(exist_ok=True)
        own.freeze()
        own.adopt(pid)

    def _forget(self, start: Start) -> None:
        if self._pens.by_key.pop(start.key, None):
            self._notebook.try_to_save(self._pens)


def _remove(groups: Collection[Cgroup]) -> bool:
    for group in groups:
        group.remove()
    return not any(os.path.exists(group.path) for group in groups)


def _pids(groups: Iterable[Cgroup]) -> set[int]:
    return {pid for group in groups for pid in group.pids()}
