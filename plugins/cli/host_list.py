"""Many host names in little room, as Slurm writes them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

_NUMBERED = re.compile(r"([^.]*?)([0-9]{1,18})([^.0-9]*(?:\..*)?)")


def fold_hosts(names: Collection[str], width: int) -> str:
    """`n[1-3,7],gpu1`. What does not fit in about `width` is left out, and `...` says so."""
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for prefix, suffix, _, digits in sorted(map(natural_order, names)):
        families[prefix, suffix].append(digits)
    folded: list[str] = []
    room = width
    for (prefix, suffix), numbers in families.items():
        if "" in numbers:
            folded.append(prefix)
            room -= len(prefix) + 1
            numbers.remove("")
        if numbers:
            ranges = _fit(list(_ranges(numbers)), room - len(prefix + suffix) - 2)
            folded.append(f"{prefix}[{ranges}]{suffix}" if len(numbers) > 1 else f"{prefix}{ranges}{suffix}")
            room -= len(folded[-1]) + 1
    return _fit(folded, width)


def natural_order(name: str) -> tuple[str, str, int, str]:
    """n2 comes before n10."""
    prefix, digits, suffix = match.groups() if (match := _NUMBERED.fullmatch(name)) else (name, "", "")
    return prefix, suffix, len(digits), digits


def _ranges(numbers: list[str]) -> Iterator[str]:
    """A range has the width of its first number, so 9-10 is one, and 9 and 010 are not."""
    begun = 0
    for index, digits in enumerate([*numbers[1:], ""]):
        if digits != str(int(numbers[index]) + 1).zfill(len(numbers[begun])):
            yield numbers[begun] if begun == index else f"{numbers[begun]}-{numbers[index]}"
            begun = index + 1


def _fit(parts: list[str], width: int) -> str:
    if len(whole := ",".join(parts)) <= width or len(parts) == 1:
        return whole
    kept = parts[:1]
    for part in parts[1:]:
        if len(",".join([*kept, part, "..."])) > width:
            break
        kept.append(part)
    return ",".join([*kept, "..."])
