"""Puts an alert in a folder, for the sender. intake.py takes it out.

It imports only the standard library and alert.py, and takes no lock: writers on many hosts, Windows among them, may
share the folder. An alert is a file `KIND.TIME-ID.json`. Past the limit it is only counted, in the name of an empty
file `KIND.ID.COUNT.dropped`, because a rename is atomic on a network share and an append is not.
"""

from __future__ import annotations

import json
import os
import random
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path

from .alert import Alert

FORMAT = 1
MOST_OF_A_KIND = 1000
"""Each kind has its own room, so a flood of one pushes out no other. Writers at the same instant may add one each."""
MOST_BYTES = 128 * 1024
LONGEST_NAME, LONGEST_LINE, MOST_EVIDENCE = 200, 600, 12
COUNTER = re.compile(r"([a-z-]{1,40})\.([0-9a-f]{32})\.([0-9]{1,9})\.dropped")
_MOST_COUNTERS = 64
_TRIES = 5


def spool_alert(folder: Path, alert: Alert, time_s: float | None = None) -> bool:
    """False if there was no room, and it was only counted. Raises OSError. A missing folder is made private."""
    if not room_for(folder, alert.kind):
        count_dropped(folder, alert.kind)
        return False
    write_alert(folder, alert, time.time() if time_s is None else time_s)
    return True


def room_for(folder: Path, kind: str) -> int:
    """It lists the folder, so a writer with many alerts asks once."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return max(0, MOST_OF_A_KIND - len(_names(folder, kind, ".json")))


def write_alert(folder: Path, alert: Alert, time_s: float) -> None:
    name = f"{alert.kind}.{int(time_s * 1e6):017}-{uuid.uuid4().hex}"
    draft = folder / f"{name}.draft"
    try:
        with draft.open("xb") as file:
            file.write(json.dumps({"format": FORMAT, "time_s": time_s, "alert": vars(shortened(alert))}).encode())
        os.replace(draft, folder / f"{name}.json")
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def count_dropped(folder: Path, kind: str, count: int = 1) -> None:
    for _ in range(_TRIES):
        counters = [match for match in map(COUNTER.fullmatch, _names(folder, kind, ".dropped")) if match]
        for counter in random.sample(counters, len(counters)):
            with suppress(OSError):  # another writer, or the sender, was first
                total = min(int(counter[3]) + count, 999_999_999)
                os.rename(folder / counter[0], folder / f"{kind}.{counter[2]}.{total}.dropped")
                return
        if len(counters) < _MOST_COUNTERS:
            (folder / f"{kind}.{uuid.uuid4().hex}.{count}.dropped").touch(exist_ok=False)
            return


def shortened(alert: Alert) -> Alert:
    evidence = [cut(line, LONGEST_LINE) for line in alert.evidence[:MOST_EVIDENCE]]
    if len(alert.evidence) > MOST_EVIDENCE:
        evidence[-1] = f"and {len(alert.evidence) - MOST_EVIDENCE + 1} more"
    about, owner = cut(alert.about, LONGEST_NAME), cut(alert.owner, LONGEST_NAME)
    text, undo = cut(alert.text, LONGEST_LINE), cut(alert.undo, LONGEST_LINE)
    return Alert(alert.kind, about, text, tuple(evidence), undo, owner)


def cut(text: str, length: int) -> str:
    """It also spells out the stray surrogates that a name in another encoding leaves."""
    text = text[: length + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= length else text[: length - 3] + "..."


def _names(folder: Path, kind: str, ending: str) -> list[str]:
    start = f"{kind}."
    return [name for name in os.listdir(folder) if name.startswith(start) and name.endswith(ending)]
