"""What a job's own failure leads to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from .attributes import ATTRIBUTES

if TYPE_CHECKING:
    from .rules import Rules

Step = Literal["end", "restart", "requeue", "retain"]
TIME_LIMIT, MEMORY_LIMIT = "it reached its time limit", "it ran out of memory"
AVOID_HOST_S = 60
"""How long a requeued job waits for a host other than the one that it failed on."""
QUICK_S = 10
"""A job that fails within this can get a second opinion."""
SECOND_OPINION_WAIT_S = 3600
WARN_AT_SHARE = 0.8
"""Of the limits on retained files."""
_LONGEST_BACK_OFF_S = 60
MOST_FREE_RUNS = 10
"""A job may be what makes its hosts fail."""


class Failure(NamedTuple):
    attempt: int
    code: int
    """The exit code, or 128 plus the signal."""
    limit: str = ""
    """TIME_LIMIT or MEMORY_LIMIT. The scheduler will not count this run a success, whatever happens in it."""


class Standing(NamedTuple):
    """What a job's owner has asked for."""

    own: Mapping[str, str]
    retry_owner: str = ""
    """Who else owns its retries. The site's defaults then stand aside."""
    can_requeue: bool = True


class Decision(NamedTuple):
    step: Step
    reason: str
    keep_files: bool = False
    delay_s: float = 0
    quiet: bool = False
    """No one asked for anything but the scheduler's usual end."""
    spent: bool = False
    """It has no attempt left."""


def settings_in_force(standing: Standing, rules: Rules) -> dict[str, str]:
    site = {} if standing.retry_owner else {name: str(value) for name, value in rules.items() if name in ATTRIBUTES}
    if standing.own.get("error_policy") == "reclaim":
        site.pop("after_last_attempt", None)
    settings = {name: attribute.default for name, attribute in ATTRIBUTES.items()} | site | dict(standing.own)
    # The caps again: an owner can move a job to another partition, or edit it past the submit check.
    for name in ("error_policy", "after_last_attempt"):
        if settings[name] not in rules["allowed_policies"]:
            settings[name] = "reclaim"
    settings["max_attempts"] = str(min(int(settings["max_attempts"]), rules["attempts_cap"]))
    return settings


def refusal(standing: Standing, rules: Rules) -> str:
    """Why a job cannot have these settings."""
    own, allowed = standing.own, rules["allowed_policies"]
    if not rules["runner"]:
        return "the site has turned mulligan's runner off for it"
    if int(own.get("max_attempts", 1)) > rules["attempts_cap"]:
        return f"max_attempts can be {rules['attempts_cap']} at most here"
    for name in ("error_policy", "after_last_attempt"):
        if own.get(name, "reclaim") not in allowed:
            return f"{name}={own[name]} is not allowed here. The choices are {', '.join(allowed)}"
        if own.get(name) in ("requeue", "retain") and not standing.can_requeue:
            return f"{name}={own[name]} needs a requeue, which {standing.retry_owner or 'the job'} rules out"
    return ""


def may_keep_files(settings: Mapping[str, str]) -> bool:
    return settings["error_policy"] in ("retain", "restart") or settings["after_last_attempt"] == "retain"


def may_blame_host(standing: Standing, rules: Rules, restarts: int) -> bool:
    """Whether a job that failed while one of its hosts was unreachable or shutting down is requeued for free.

    A policy that keeps files comes first: a requeue would not.
    """
    own_say = standing.retry_owner or may_keep_files(settings_in_force(standing, rules))
    return standing.can_requeue and not own_say and restarts < MOST_FREE_RUNS


def allows_second_opinion(code: int, standing: Standing, rules: Rules, has_progress: bool = False) -> bool:
    """A second opinion starts over from what was last saved, so a job whose policy would keep newer files gets none."""
    settings = settings_in_force(standing, rules)
    refused = settings["max_attempts"] == "1" or _is_final(code, settings["no_retry_on"])
    return standing.can_requeue and not (standing.retry_owner or refused or (has_progress and may_keep_files(settings)))


def decide(failure: Failure, standing: Standing, rules: Rules) -> Decision:
    # The same run would hit the same limit, so only the owner can ask for that.
    aside = standing.retry_owner or (failure.limit and "a limit")
    decision = _under_policy(failure, settings_in_force(standing._replace(retry_owner=aside), rules))
    if decision.step == "end" and aside:
        by_default = _under_policy(failure, settings_in_force(standing._replace(retry_owner=""), rules))
        if by_default.step != "end":
            why = f"{aside} owns its retries" if standing.retry_owner else "only its owner can ask for a rerun of that"
            return Decision("end", f"the site's default does not apply: {why}")
    if decision.step in ("requeue", "retain") and not standing.can_requeue:
        return Decision("end", f"{decision.reason}, but the job may not be requeued")
    return decision


def _under_policy(failure: Failure, settings: Mapping[str, str]) -> Decision:
    policy, most = settings["error_policy"], int(settings["max_attempts"])
    asked, spent = f"error_policy is {policy}", False
    if not failure.limit and _is_final(failure.code, settings["no_retry_on"]) and policy != "reclaim":
        last = f"{failure.code} is in no_retry_on"
    elif policy == "retain":
        return Decision("retain", asked, keep_files=True)
    elif policy == "reclaim":
        last = asked
    elif failure.attempt >= most:
        last, spent = f"max_attempts is {most}", True
    elif policy == "restart" and not failure.limit:
        delay_s = min(2 ** min(failure.attempt - 1, 10), _LONGEST_BACK_OFF_S)
        return Decision("restart", asked, keep_files=True, delay_s=delay_s)
    else:
        return Decision("requeue", asked, keep_files=policy == "restart")
    if settings["after_last_attempt"] == "retain":
        return Decision("retain", f"{last}, and after_last_attempt is retain", keep_files=True, spent=spent)
    return Decision("end", last, quiet=policy == "reclaim", spent=spent)


def _is_final(code: int, no_retry_on: str) -> bool:
    ranges = ([int(end) for end in item.split("-")] for item in no_retry_on.split(",") if item)
    return any(min(ends) <= code <= max(ends) for ends in ranges)
