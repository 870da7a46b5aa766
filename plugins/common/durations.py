"""Durations as admins write and read them."""

import re

UNITS_S = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1.5 min` or `1h30m`. A bare number is refused: Slurm reads minutes, HTCondor seconds."""
    clean = text.strip().lower()
    parts = re.findall(_PART, clean) if re.fullmatch(f"(?:{_PART})+", clean) else []
    if not parts or any(unit not in UNITS_S for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration. Write a number and a unit, such as 3s, 5m or 1h")
    return sum(float(number) * UNITS_S[unit] for number, unit in parts)


def show_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    if seconds < 3 * 3600:
        return f"{round(seconds / 60, 1):g} min"
    return f"{round(seconds / 3600, 1):g} h" if seconds < 2 * 86400 else f"{round(seconds / 86400, 1):g} days"
