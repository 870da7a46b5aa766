"""Jobs' ids, as both schedulers write them."""

import re


def family_of(job: str) -> str:
    """The id of its array or cluster."""
    return re.split(r"[_.+]", job)[0]
