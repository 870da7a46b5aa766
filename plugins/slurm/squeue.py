"""Runs squeue. The runner uses it too."""

import re
from collections.abc import Sequence

from ..common.door import Door
from ..common.marked_rows import Row, new_mark, parse_rows

ACTIVE = ("RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING")
FINISHED = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
}
LAUNCH_FAILED = "0:53"
"""The exit code of a job that slurmstepd could not start, mostly for want of its output file."""


def list_jobs(door: Door, fields: Sequence[str], *filters: str) -> list[Row]:
    """By field name. A field that is not set is empty."""
    mark = new_mark()
    argv = ["squeue", "--noheader", "--all", "--local", f"--Format={','.join(f'{name}:{mark}' for name in fields)}"]
    text = door.read([*argv, *filters], nothing="Invalid job id")
    return parse_rows(text.replace(f"{mark}(null)", mark), fields, mark)


def parse_elapsed(text: str) -> int:
    """[[days-]hours:]minutes:seconds. INVALID, after a clock step or past a limit, is 0."""
    parts = reversed(re.findall(r"\d+", text))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
