"""A job's post-task script and error policy. Nothing here saves a job: each function says whether it changed one."""

import ntpath
from typing import TYPE_CHECKING, Any

from ..common.policy.attempts import Failure, Standing, allows_second_opinion, decide, refusal, settings_in_force
from ..common.policy.attributes import ATTRIBUTES
from .share import SCRIPT_NAME

if TYPE_CHECKING:
    from ..common.policy.rules import Rules

STUDIO_SCRIPT_KEY, NOTE_KEY = "mulligan_post_task_script", "mulligan_note"
_LIMIT_KEY = "mulligan_task_errors"
"""The task error limit that we set, to tell it from the owner's."""
_EXPRESSIBLE = ("error_policy", "max_attempts", "after_last_attempt")


def is_watched(job: Any) -> bool:
    """Whether its successes are reported."""
    return ntpath.basename(str(job.JobPostTaskScript or "")) == SCRIPT_NAME


def attach(job: Any, script: str) -> bool:
    if is_watched(job):
        return False  # resubmitted
    studios = str(job.JobPostTaskScript or "")
    if studios and not (studios.startswith(("/", "\\")) or ntpath.isabs(studios)):
        return False  # only Deadline knows where that is
    _set_key(job, STUDIO_SCRIPT_KEY, studios)
    job.JobPostTaskScript = script
    return True


def detach(job: Any) -> bool:
    if not is_watched(job):
        return False
    job.JobPostTaskScript = _key(job, STUDIO_SCRIPT_KEY)
    _set_key(job, STUDIO_SCRIPT_KEY, "")
    return True


def blames_our_script(job: Any, message: str) -> bool:
    studios = ntpath.basename(_key(job, STUDIO_SCRIPT_KEY))
    return is_watched(job) and SCRIPT_NAME in message and not (studios and studios in message.replace(SCRIPT_NAME, ""))


def _has_our_limit(job: Any) -> bool:
    return bool(job.JobOverrideTaskFailureDetection) and _key(job, _LIMIT_KEY) == str(job.JobFailureDetectionTaskErrors)


class Policy:
    """What a job's extra info and the site's defaults ask for. With neither, Deadline's own behaviour stays."""

    def __init__(self, job: Any, rules: "Rules") -> None:
        own, self.notes = _read_attributes(job)
        has_own_limit = job.JobOverrideTaskFailureDetection and not _has_our_limit(job)
        by_default = not has_own_limit and any(name in rules for name in _EXPRESSIBLE)
        self.applies = rules["runner"] and bool(own or by_default)
        if own and (problem := refusal(Standing(own), rules)):
            self.notes.append(problem)
        if own.get("error_policy") == "restart":
            self.notes.append("Deadline cannot restart a task in place, so it is requeued")
        rules, standing = rules.copy(), Standing(own)
        rules.setdefault("error_policy", "requeue")  # what Deadline does with a failed task anyway
        self._standing, self._rules, self._settings = standing, rules, settings_in_force(standing, rules)
        self.suspends = bool(self.why_suspend(int(self._settings["max_attempts"])))
        """Sooner or later. Deadline's own limit could only fail the task."""
        self.allows_second_opinion = allows_second_opinion(1, standing, rules)

    def why_suspend(self, attempt: int) -> str:
        decision = decide(Failure(attempt, code=1), self._standing, self._rules)
        return decision.reason if self.applies and decision.step == "retain" else ""

    def write_into(self, job: Any) -> bool:
        """Deadline itself then requeues a task, and fails it at the limit. 0 is no limit."""
        changed = _set_key(job, NOTE_KEY, "; ".join(self.notes))
        if self.applies:
            attempts = 1 if self._settings["error_policy"] == "reclaim" else int(self._settings["max_attempts"])
            limit = 0 if self.suspends else attempts
            if _has_our_limit(job) and job.JobFailureDetectionTaskErrors == limit:
                return changed
            job.JobOverrideTaskFailureDetection, job.JobFailureDetectionTaskErrors = True, limit
            _set_key(job, _LIMIT_KEY, str(limit))
            return True
        if _has_our_limit(job):
            job.JobOverrideTaskFailureDetection = False
        return _set_key(job, _LIMIT_KEY, "") or changed


def _read_attributes(job: Any) -> tuple[dict[str, str], list[str]]:
    """An event cannot refuse a job, so a bad value counts as unset, with a note."""
    own: dict[str, str] = {}
    notes = []
    for key in sorted(map(str, job.GetJobExtraInfoKeys())):
        name = "_".join(key.lower().replace("-", " ").split())
        if name not in ATTRIBUTES or not (text := _key(job, key)).strip():
            continue
        try:
            if name not in _EXPRESSIBLE:
                raise ValueError(f"Deadline cannot express {name}")
            if own.setdefault(name, ATTRIBUTES[name].read(text)) != ATTRIBUTES[name].read(text):
                raise ValueError(f"{name} is set twice, to different values")
        except ValueError as error:
            notes.append(f"{error}, so {key.strip()} is ignored")
    return own, notes


def _key(job: Any, key: str) -> str:
    return str(job.GetJobExtraInfoKeyValueWithDefault(key, ""))


def _set_key(job: Any, key: str, value: str) -> bool:
    if _key(job, key) == value:
        return False
    if value:
        job.SetJobExtraInfoKeyValue(key, value)
    else:
        job.DeleteJobExtraInfoKey(key)
    return True
