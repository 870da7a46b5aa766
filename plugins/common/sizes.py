"""Sizes as admins write and read them. Every unit is a power of 1024, as in both schedulers."""

import re

_PREFIXES = "KMGTP"


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)\s*([{_PREFIXES}])(?:I?B)?", text.strip().upper())):
        raise ValueError(f"{text!r} is not a size. Write a number and a unit, such as 500M or 100G")
    return int(float(match[1]) * (1 << 10 * (_PREFIXES.index(match[2]) + 1)))


def show_size(size: float) -> str:
    power = min(max((int(size).bit_length() - 1) // 10, 1), len(_PREFIXES))
    return f"{round(size / (1 << 10 * power), 1):g} {_PREFIXES[power - 1]}iB"
