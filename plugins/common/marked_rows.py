"""Rows in which each field ends with a fresh random mark, so that a user's text cannot pose as a field or a row."""

import os
from collections.abc import Sequence

from .errors import NoAnswer

Row = dict[str, str]


def new_mark() -> str:
    return f"x{os.urandom(6).hex()}"


def parse_rows(text: str, fields: Sequence[str], mark: str) -> list[Row]:
    *values, rest = text.split(mark)
    if rest.strip() or len(values) % len(fields):
        raise NoAnswer(f"the scheduler printed {text[-200:]!r}")
    rows = (values[at : at + len(fields)] for at in range(0, len(values), len(fields)))
    return [dict(zip(fields, [first.lstrip("\n"), *others], strict=True)) for first, *others in rows]
