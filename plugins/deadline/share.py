"""What the Workers, house cleaning and the admin's host tell each other through the shared folder.

All of it is marks, as names of files or as their lines. Job owners can forge one, so a mark holds no free text, and
none disables a Worker that has no streak on its own host.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from .folder import Folder

FORMAT = 1
SCRIPT_NAME = "mulligan_post_task.py"
DAY_S, WEEK_S = 86400, 7 * 86400
SLOT, HAND = "slot-", "hand-"
"""How a case's name begins. Only slots count against `hosts.max_disabled`."""
_MARK = re.compile(r"([0-9]{1,10}\.[0-9]{3})\+(\w[\w.-]{0,63})" + r"(?:\+([\w.-]{0,64}))?" * 4)


class Mark(NamedTuple):
    time_s: float
    worker: str
    what: str = ""
    task: str = ""
    host: str = ""
    job: str = ""

    def __str__(self) -> str:
        if not _MARK.fullmatch(text := "+".join((f"{self.time_s:.3f}", *self[1:])).rstrip("+")):
            raise ValueError(f"a name in {text!a} has more than 64 letters, digits and ._-")
        return text


def parse(names: Iterable[str]) -> list[Mark]:
    return [Mark(float(match[1]), *match.groups("")[1:]) for match in map(_MARK.fullmatch, names) if match]


def read_marks(folder: Folder, name: str) -> list[Mark]:
    return parse(folder.read(name).decode(errors="replace").split())


def write_marks(folder: Folder, name: str, marks: Sequence[Mark]) -> bool:
    return folder.create(name, "\n".join(map(str, marks)).encode())


def claim_slot(folder: Folder, errors: Sequence[Mark], most: int) -> str:
    """Empty if there is none. Workers that ask in the same instant all try the same names, and one gets each."""
    taken = {name for name in folder.names() if name.startswith(SLOT)}
    free = (name for number in range(most) if len(taken) < most and (name := f"{SLOT}{number}") not in taken)
    return next((name for name in free if write_marks(folder, name, errors)), "")


class Share:
    def __init__(self, path: str) -> None:
        self.workers = Folder(path, f"workers-{FORMAT}")
        """A mark for each Worker and week."""
        self.evidence = Folder(path, f"evidence-{FORMAT}")
        """A folder for each job that has had an error: a mark for each `error`, and for each task `done` since.

        It also has a slot for each suspect on the job's bad list and, where we count them, a mark for each `attempt`.
        """
        self.out = Folder(path, f"out-{FORMAT}")
        """A case for each Worker that is out, which lists its errors."""
        self.notes = Folder(path, f"notes-{FORMAT}")
        """That a Worker was `enabled`; and, with the time of an order, that it is `obeyed`."""
        self.alerts = Folder(path, f"alerts-{FORMAT}")
        self.orders = Folder(path, f"orders-{FORMAT}")
        """Only the admin writes here. An order holds the reason for disabling, or nothing for enabling."""

    def register(self, now_s: float) -> dict[str, Mark]:
        """The Workers of this week and the last, by name in lower case."""
        return {mark.worker.lower(): mark for mark in parse(self.workers.names()) if now_s - mark.time_s < 2 * WEEK_S}

    def job_folder(self, job: str) -> Folder:
        return self.evidence.make(job, 0o1777)

    def evidence_of(self, job: str) -> list[Mark]:
        with suppress(OSError):  # unknown, which convicts nobody
            return parse(Folder(*self.evidence.parts, job).names())
        return []

    def enabled_s(self, worker: str, now_s: float) -> float:
        """Its errors until then are dealt with. A mark's time is rounded, and one from the future would clear all."""
        notes = (note for note in parse(self.notes.names()) if note.what == "enabled" and note.time_s <= now_s)
        return max((note.time_s + 0.001 for note in notes if note.worker.lower() == worker.lower()), default=0)

    def open_orders(self, now_s: float) -> list[Mark]:
        """Oldest first. One that waits for a day lapses."""
        orders = [order for order in parse(self.orders.names()) if now_s - order.time_s < DAY_S]
        notes = set(parse(self.notes.names())) if orders else set()
        return sorted(order for order in orders if order._replace(what="obeyed") not in notes)

    def sweep(self, now_s: float) -> Iterator[Callable[[], object]]:
        """The removal of each file that is stale."""
        for job in self.evidence.names():
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if now_s - self.evidence.status(job).st_mtime > DAY_S:
                    folder = Folder(*self.evidence.parts, job)
                    yield from (partial(folder.remove, name) for name in folder.names())
                    yield partial(self.evidence.remove, job)
        if self.notes.create(str(Mark(now_s - now_s % DAY_S, "mulligan", "swept"))):
            out = {mark.worker for name in self.out.names() for mark in read_marks(self.out, name)}
            for folder in (self.notes, self.alerts, self.workers):
                old = (mark for mark in parse(folder.names()) if now_s - mark.time_s > 2 * WEEK_S)
                yield from (partial(folder.remove, str(mark)) for mark in old if mark.worker not in out)
