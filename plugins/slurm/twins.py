"""Patterns for Prolog and Epilog that are harmless on a node that lacks our script.

Slurm drains a node on which such a pattern matches nothing. So ours also matches what the node would run without us:
the site's own script, or /bin/true. One character becomes a choice of two, and the other choice names our twin.
"""

import fnmatch
import re
from pathlib import Path

ALWAYS_THERE = "/bin/true"
MARKS = {"Prolog": "+", "Epilog": "@"}
"""They differ, because a site may have one script for both."""


def with_twin(key: str, pattern: str = ALWAYS_THERE) -> str | None:
    """`/site/prolo[g+]` for `/site/prolog`, and `/site/prolog.[d+]/*` for `/site/prolog.d/*`, if there is one.

    The twin is never in a folder of the site's scripts, where it would still run after an uninstall.
    """
    if twin_of(key, pattern):
        return pattern
    fixed = re.match(r"([^*?[\\]*)(\w)(?=/|\Z)", pattern)
    widened = f"{fixed[1]}[{fixed[2]}{MARKS[key]}]{pattern[fixed.end() :]}" if fixed else ""
    return widened if twin_of(key, widened) and not re.search(r"\s", widened) else None


def twin_of(key: str, pattern: str) -> Path | None:
    if not (parts := re.fullmatch(rf"([^*?[]*)\[\w\{MARKS[key]}\]((?:/.*)?)", pattern)):
        return None
    rest = re.sub(r"\[(.)[^]]*\]", r"\1", parts[2]).replace("?", "0").replace("*", "mulligan")
    return Path(parts[1] + MARKS[key] + rest) if fnmatch.fnmatchcase(rest, parts[2]) else None


def folder_of(pattern: str) -> Path:
    """Where the choice is made."""
    return Path(pattern.partition("[")[0] + "_").parent
