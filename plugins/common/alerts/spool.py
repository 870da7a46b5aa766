"""Puts an alert in a folder, for the sender. intake.py takes it out.

Several of root's services on this host write there, with no lock. An alert is a file `KIND.TIME-ID.json`. Past the
limit it is only counted, in the name of an empty file `KIND.ID.COUNT.dropped`, which a rename raises atomically.
"""

import json
import os
import re
import uuid
from contextlib import suppress
from pathlib import Path

from .alert import Alert

FORMAT = 1
MOST_OF_A_KIND = 1000
"""Each kind has its own room, so a flood of one pushes out no other. Writers at the same instant may add one each."""
LONGEST_NAME, LONGEST_LINE, MOST_EVIDENCE = 200, 600, 12
COUNTER = re.compile(r"([a-z-]{1,40})\.([0-9a-f]{32})\.([0-9]+)\.dropped")


def room_for(folder: Path, kind: str) -> int:
    """It lists the folder, so a writer with many alerts asks once. A missing folder is made private."""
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
    for counter in filter(None, map(COUNTER.fullmatch, _names(folder, kind, ".dropped"))):
        with suppress(FileNotFoundError):  # another writer, or the sender, was first
            os.rename(folder / counter[0], folder / f"{kind}.{counter[2]}.{int(counter[3]) + count}.dropped")
            return
    (folder / f"{kind}.{uuid.uuid4().hex}.{count}.dropped").touch()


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
