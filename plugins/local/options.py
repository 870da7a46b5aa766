"""What a run can be told."""

from typing import NamedTuple

from ..common.durations import parse_duration
from ..common.policy.attributes import ATTRIBUTES, POLICIES, SEPARATORS, Attribute

FOLDER_VARIABLE = "MULLIGAN_RUNS_DIR"


class _TimeLimit(Attribute):
    """A run's alone: under a scheduler, the limit is the scheduler's."""

    def read(self, text: str) -> str:
        value = text.strip(SEPARATORS).lower()
        try:
            if value == "none" or parse_duration(value) > 0:
                return "".join(value.split())
        except ValueError:
            pass
        raise ValueError(f"{self.name} must be {self.expects}, not {text.strip()[:60]!a}")


SETTINGS = {name: attribute for name, attribute in ATTRIBUTES.items() if name != "lost_after"} | {
    "time_limit": _TimeLimit(
        "time_limit",
        "none",
        "How long each attempt may take. Reaching it is a failure",
        "none, or a number and a unit, such as 90s or 1h30m",
    )
}
OUTCOMES = POLICIES | {"requeue": "the job runs again in place, on an empty scratch"}


class Request(NamedTuple):
    command: list[str]
    settings: dict[str, str]
    runs_dir: str | None


def option_for(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_plain(arguments: list[str]) -> Request | None:
    """None leaves it to click, which has the help and the error messages."""
    names, words, given = {option_for(name): name for name in (*SETTINGS, "runs_dir")}, list(arguments), {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        option, equals, value = word.partition("=")
        if option not in names or not words:
            return None
        given[names[option]] = value if equals else words.pop(0)
    runs_dir = given.pop("runs_dir", None)
    try:
        settings = {name: SETTINGS[name].read(value) for name, value in given.items()}
    except ValueError:
        return None
    return Request(words, settings, runs_dir) if words else None
