"""The format of a run's record."""

import json
from typing import Any

from ..common.errors import MulliganError
from .options import SETTINGS

FORMAT = 1
REPORTED = {"attempt": int, "host": str, "began": float, "ended": float, "code": int}
REPORTED |= dict.fromkeys(("blame", "why", "next"), str)
"""What is kept of the runner's report on an attempt."""
_FIELDS = {"command": list, "attempts": list, "settings": dict, "attempt": int, "starts": int}
_FIELDS |= dict.fromkeys(("state", "detail", "directory", "folder", "host", "boot"), str)
_FIELDS |= dict.fromkeys(("began", "seen"), float)


def checked_record(content: bytes, file: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(content)
        if record["mulligan_run"] > FORMAT:
            raise MulliganError(f"{file} is from a later version of mulligan. Use that version.")
        if _is_whole(record):
            return record
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise MulliganError(f"{file} is damaged. Any files of that run are in {file.removesuffix('.json')}/scratch.")


def _is_whole(record: dict[str, Any]) -> bool:
    return (
        _fits({name: record[name] for name in _FIELDS}, _FIELDS)
        and record["state"] in ("running", "retained", "finished")
        and set(map(type, record["command"])) == {str}
        and all("host" in attempt and _fits(attempt, REPORTED) for attempt in record["attempts"])
        and (
            record["state"] == "finished"
            or all(SETTINGS[name].read(value) == value for name, value in record["settings"].items())
        )
    )


def _fits(fields: dict[str, Any], kinds: dict[str, type]) -> bool:
    return all(
        type(value) is kinds[name] or (type(value), kinds[name]) == (int, float) for name, value in fields.items()
    )
