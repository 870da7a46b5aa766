"""Which jobs have changed, by the end of the schedd's job_queue.log.

Any condor_q scans the queue, even by id: the lookup is a TODO in command_query_job_ads, up to 25.13.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.recent import Recent

Answer = TypeVar("Answer")
_PATH_KEPT_S = 5
"""Asking for it again is also how a schedd that is down gets noticed."""
_MOST_BYTES = 4 << 20
"""More than this takes longer to read than a scan does."""
_ENTRY = re.compile(r"^10[234] 0*(\d+\.-?\d+) ?(\S*) ?(.*)", re.MULTILINE)
"""The removal of an ad, and the setting or removal of an attribute."""


class Change(NamedTuple):
    id: str
    """`7.-1` is cluster 7."""
    name: str
    """In lower case. Empty where the ad is gone."""
    value: str
    """Empty where the attribute is gone."""


class QueueLog:
    def __init__(self, path: Callable[[], str]) -> None:
        self._path = path
        self._heading: tuple[int, bytes] | None = None
        self._offset = 0

    def changes(self) -> list[Change] | None:
        """Since the last call, in order. None if anything may have changed."""
        path = self._path()
        known, self._heading = self._heading, None
        try:
            with open(path, "rb") as file:
                # The schedd replaces the file to compact it. The first line counts those, as an inode can be reused.
                status = os.fstat(file.fileno())
                self._heading = (status.st_ino, file.readline())
                follows = known == self._heading and 0 <= status.st_size - self._offset <= _MOST_BYTES
                begin = file.seek(self._offset if follows else max(0, status.st_size - _MOST_BYTES))
                text = file.read(status.st_size - begin)
        except OSError:
            self._heading = None
            return None
        whole = text.rfind(b"\n") + 1
        self._offset = begin + whole
        if not follows:
            return None
        return [Change(id, name.lower(), rest) for id, name, rest in _ENTRY.findall(text.decode("latin-1"), 0, whole)]


def open_log(door: Door) -> QueueLog:
    def read_path() -> str:
        """Empty if the file may lag behind the queue."""
        with suppress(NoAnswer):
            knobs = ["SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY", "JOB_QUEUE_LOG"]
            delay_s, _, path = door.read(["condor_config_val", "-schedd", *knobs]).partition("\n")
            return path.strip() if delay_s == "0" else ""
        return ""

    return QueueLog(Recent(read_path, _PATH_KEPT_S).get)


def untouched(answers: Mapping[str, Answer], ids: Collection[str]) -> dict[str, Answer]:
    """The answers, by job, that no change to these jobs or clusters bears on."""
    return {job: it for job, it in answers.items() if job not in ids and f"{job.partition('.')[0]}.-1" not in ids}
