"""Jobs' ids, as both schedulers write them."""

import re


def family_of(job: str) -> str:
    """The id of its array or cluster."""
    return re.split(r"[_.+]", job)[0]


def task_ranges(job: str) -> list[tuple[int, int]]:
    """The first and last tasks of each range that `7_[1-3,9]` names."""
    parts = (re.findall(r"\d+", part) for part in job.partition("[")[2].split(","))
    numbers = ([min(int(digits), 2**53) for digits in part] for part in parts if part)
    return [(min(ends), max(ends)) for ends in numbers]
