"""The job attributes. The Lua, the ClassAd rules, the help and the reference page are all rendered from here."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..durations import UNITS_S, parse_duration

MAX_VALUE_LENGTH = 300
SEPARATORS = " \t\r\n,;\"'"
POLICIES = {
    "reclaim": "scratch is deleted, and the job ends failed, with its own exit code",
    "retain": "scratch is saved, and the job is held until `mulligan resume`",
    "restart": "the job runs again in place, on the same scratch",
    "requeue": "scratch is deleted, and the job runs again, on another host where there is one",
}
WORKFLOW_MARKS = {
    "-m snakemake": "Snakemake",
    '# properties = {"type"': "Snakemake",
    "submitit.core._submit": "submitit",
    ".command.run": "Nextflow",
    "_toil_worker": "Toil",
    "process_worker_pool": "Parsl",
    "cromwell-executions": "Cromwell",
}
"""Text that shows a script or a command line to come from a workflow manager, which owns its retries."""


class Attribute(NamedTuple):
    name: str
    default: str
    meaning: str
    expects: str
    words: Mapping[str, str] = {}
    """Each spelling in lower case, and what it stands for."""
    shapes: tuple[str, ...] = ()
    """Patterns that Lua and PCRE read alike: no groups, no escapes, and a hyphen only at the end of a class."""
    many: bool = False

    @property
    def pattern(self) -> str:
        """Matches a whole valid value, given that letter case is ignored."""
        item, gap = "(?:{})".format("|".join((*self.words, *self.shapes))), f"[{SEPARATORS}]"
        value = f"(?:{item}(?:{gap}+{item})*)?" if self.many else item
        return f"^(?!.{{{MAX_VALUE_LENGTH + 1}}})(?!.*[.][.]){gap}*{value}{gap}*$"

    def read(self, text: str) -> str:
        """The value in its one spelling."""
        if len(text) > MAX_VALUE_LENGTH or not re.match(self.pattern, text, re.IGNORECASE | re.ASCII | re.DOTALL):
            raise ValueError(f"{self.name} must be {self.expects}, not {text.strip()[:60]!a}")
        items = re.findall(f"[^{SEPARATORS}]+", text)
        word = "".join(items).lower()
        return ",".join(items) if self.many else self.words.get(word, word)


_ENDINGS = {"reclaim": "reclaim", "reclaimall": "reclaim", "retain": "retain", "retainvolumes": "retain"}
_COUNT = "[1-9][0-9]?[0-9]?[0-9]?"
_CODES = ("[1-9][0-9]?", "1[0-9][0-9]", "2[0-4][0-9]", "25[0-5]")
_NUMBER = "[0-9][0-9]?[0-9]?[0-9]?[0-9]?"

ATTRIBUTES = {
    attribute.name: attribute
    for attribute in (
        Attribute(
            "error_policy",
            "reclaim",
            "What the job's own failure does",
            "reclaim, retain, restart or requeue",
            words=_ENDINGS | {policy: policy for policy in POLICIES},
        ),
        Attribute(
            "max_attempts",
            "3",
            "Tries for its own failures, the first included. Host faults and preemptions spend none",
            "a whole number from 1 to 9999",
            shapes=(_COUNT,),
        ),
        Attribute(
            "after_last_attempt",
            "reclaim",
            "With retain, a job that has no attempt left is held with its files, and does not end",
            "reclaim or retain",
            words=_ENDINGS,
        ),
        Attribute(
            "no_retry_on",
            "",
            "Exit codes that are final. Death by a signal counts as 128 plus its number",
            "exit codes from 1 to 255 and ranges, such as 2,64-78",
            shapes=(*_CODES, *(f"{low}[-]{high}" for low in _CODES for high in _CODES)),
            many=True,
        ),
        Attribute(
            "snapshot_files",
            "",
            "What restart deletes from scratch first. A pattern without a slash matches in every folder",
            "patterns inside scratch, of letters, digits and _.+@/*?-, such as *.lock,tmp/part-*",
            shapes=("[a-z0-9_.+@*?-][a-z0-9_.+@/*?-]*",),
            many=True,
        ),
        Attribute(
            "lost_after",
            "auto",
            "The silence after which the job's host is given up, within the site's min_wait and max_wait",
            "auto, or a number and a unit, such as 10s or 2m",
            words={"auto": "auto"},
            shapes=(
                *(f"{_NUMBER}{fraction} ?{unit}" for unit in UNITS_S for fraction in ("", "[.][0-9]+")),
                f"{_NUMBER}m{_NUMBER}s",
            ),
        ),
    )
}
ATTEMPT = Attribute("attempt", "1", "The attempt that runs now, or next", "a whole number", shapes=(_NUMBER,))
"""mulligan's own note among a Slurm job's attributes."""


def read_settings(text: str, known: Mapping[str, Attribute] = ATTRIBUTES) -> dict[str, str]:
    """`name=value` pairs, as people type them. No value can hold a `=`, so the names mark where each ends."""
    stray, *pairs = re.split(r"(?<![\w-])([\w-]+)\s*=", text, flags=re.ASCII)
    if stray.strip(SEPARATORS):
        raise ValueError(f"write NAME=VALUE, not {stray.strip()[:60]!a}. The names are {', '.join(ATTRIBUTES)}")
    settings: dict[str, str] = {}
    for typed, value in zip(pairs[::2], pairs[1::2], strict=True):
        name = typed.lower().replace("-", "_").lstrip("_")
        if name not in known:
            raise ValueError(f"{typed[:60]!a} is not an attribute. The names are {', '.join(ATTRIBUTES)}")
        if settings.setdefault(name, known[name].read(value)) != known[name].read(value):
            raise ValueError(f"{name} is set twice, to different values")
    return settings


def valid_settings(texts: Mapping[str, str]) -> dict[str, str]:
    """The attributes among these. An edit made past the submit check may have left a bad value: it counts as unset."""
    settings = {}
    for name in ATTRIBUTES.keys() & texts.keys():
        try:
            settings[name] = ATTRIBUTES[name].read(texts[name])
        except ValueError:
            continue
    return settings


def show_settings(settings: Mapping[str, str]) -> str:
    return " ".join(f"{name}={settings[name]}" for name in (*ATTRIBUTES, ATTEMPT.name) if name in settings)


def lost_after_s(settings: Mapping[str, str]) -> float | None:
    text = settings.get("lost_after", "auto")
    return None if text == "auto" else parse_duration(text)


def workflow_manager(text: str) -> str:
    return next((name for mark, name in WORKFLOW_MARKS.items() if mark in text), "")
