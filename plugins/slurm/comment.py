"""A job's attributes live at the end of its comment, which its owner can edit and which outlasts a requeue."""

import re
from collections.abc import Mapping

from ..common.policy.attributes import ATTEMPT, ATTRIBUTES, read_settings, show_settings

MAX_BYTES = 1024
_OURS = re.compile(r"(?:^\s*mulligan\s*:|(?<![\w-])mulligan\s*:(?=\s*[\w-]+\s*=))(.*)", re.IGNORECASE | re.DOTALL)


def split_comment(comment: str) -> tuple[str, dict[str, str]]:
    """The owner's own text, and the attributes."""
    if match := _OURS.search(comment):
        try:
            return comment[: match.start()].rstrip(), read_settings(match[1], ATTRIBUTES | {ATTEMPT.name: ATTEMPT})
        except ValueError:
            pass  # written before mulligan checked it, so it is only text
    return comment, {}


def with_settings(comment: str, settings: Mapping[str, str]) -> str:
    text, old = split_comment(comment)
    return f"{text} mulligan: {show_settings({**old, **settings})}".lstrip()
