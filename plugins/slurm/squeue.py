"""Runs squeue. The runner uses it too."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.marked_rows import Row, new_mark, parse_rows

ACTIVE = ("RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING")
FINISHED = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
}
LAUNCH_FAILED = "0:53"
"""The exit code of a job that slurmstepd could not start, mostly for want of its output file."""
_EXCLUDED_HAS_A_NAME_FROM = (24, 5)
_release: list[int] = []


def list_jobs(door: Door, fields: Sequence[str], *filters: str) -> list[Row]:
    """By field name. A field that is not set is empty."""
    if "ExcNodes" in fields and installed_release(door) < _EXCLUDED_HAS_A_NAME_FROM:
        return _list_with_excluded(door, fields, filters)
    mark = new_mark()
    rows = _squeue(door, f"--Format={','.join(f'{name}:{mark}' for name in fields)}", filters, fields, mark)
    return [row | {"exit_code": parse_exit(row["exit_code"])} for row in rows] if "exit_code" in fields else rows


def count_jobs(door: Door) -> int:
    """As slurmctld last counted them, which it does every 30 s. 0 if that is unknown."""
    with suppress(NoAnswer):
        return sum(map(int, re.findall(r"^Jobs (?:pending|running): *(\d+)", door.read(["sdiag"]), re.MULTILINE)))
    return 0


def installed_release(door: Door) -> tuple[int, ...]:
    """(24, 11) for 24.11.5. It is asked once: what works on one release works on the next."""
    if not _release:
        _release[:] = parse_release(door.read(["scontrol", "--version"]))
    return tuple(_release)


def parse_release(text: str) -> tuple[int, ...]:
    if not (match := re.search(r"(\d+)\.(\d+)", text)):
        raise NoAnswer(f"{text!r} is not a version of Slurm")
    return int(match[1]), int(match[2])


def parse_exit(text: str) -> str:
    """As `code:signal`. Slurm 22.05 prints a wait status, which is negative where there is none."""
    if not text.isdigit():
        return text if ":" in text else ""
    status = int(text) & 0xFFFF
    return f"0:{os.WTERMSIG(status)}" if os.WIFSIGNALED(status) else f"{os.WEXITSTATUS(status)}:0"


def parse_elapsed(text: str) -> int:
    """[[days-]hours:]minutes:seconds. INVALID, after a clock step or past a limit, is 0."""
    parts = reversed(re.findall(r"\d+", text))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _list_with_excluded(door: Door, fields: Sequence[str], filters: Sequence[str]) -> list[Row]:
    """Only the short format has that field, and it lacks others. A job that is gone by the second call is left out."""
    rows = list_jobs(door, list({"JobArrayID", *fields} - {"ExcNodes"}), *filters)
    mark = new_mark()
    short = _squeue(door, f"--format=%i{mark}%x{mark}", filters, ("id", "nodes"), mark) if rows else []
    excluded = {row["id"]: row["nodes"] for row in short}
    return [row | {"ExcNodes": excluded[row["JobArrayID"]]} for row in rows if row["JobArrayID"] in excluded]


def _squeue(door: Door, layout: str, filters: Sequence[str], fields: Sequence[str], mark: str) -> list[Row]:
    text = door.read(["squeue", "--noheader", "--all", "--local", layout, *filters], nothing="Invalid job id")
    return parse_rows(text.replace(f"{mark}(null)", mark), fields, mark)
