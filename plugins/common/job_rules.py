"""Turns the `jobs` section of mulligan.yaml into what the runner and the submit checks go by."""

import os
import re
from typing import TYPE_CHECKING, Any, cast

from .config import Config, JobRules
from .config_values import BadValue
from .policy.attempts import Standing, refusal
from .policy.attributes import ATTRIBUTES, POLICIES

if TYPE_CHECKING:
    from .policy.rules import Rules, Snapshot

_STOCK = {"runner": True, "attempts_cap": 100, "allowed_policies": list(POLICIES), "error_policy": "reclaim"}


def snapshot_of(config: Config, commands: str = "", own_process_group: bool = True) -> "Snapshot":
    jobs = config.jobs
    return {
        "rules": cast("Rules", _STOCK) | _rules("jobs", jobs),
        "groups": {name: _rules(f"jobs.groups.{name}", rules) for name, rules in jobs.groups.items()},
        "partitions": {name: _rules(f"jobs.partitions.{name}", rules) for name, rules in jobs.partitions.items()},
        "scratch_dir": os.path.normpath(config.scratch_folder),
        "retain_dir": jobs.retain_dir and os.path.normpath(jobs.retain_dir),
        "retain_for_s": float(jobs.retain_for),
        "retain_size": int(jobs.retain_size),
        "commands": commands,
        "own_process_group": own_process_group,
    }


def check_jobs(config: Config) -> None:
    jobs, site = config.jobs, snapshot_of(config)
    if jobs.partitions and config.scheduler == "condor":
        raise BadValue("jobs.partitions", "HTCondor has none. Use jobs.groups, with accounting groups")
    for name, folder in (("scratch_dir", jobs.scratch_dir), ("retain_dir", jobs.retain_dir)):
        if folder and not re.fullmatch(r"/[\w./+@-]*", folder, re.ASCII):
            raise BadValue(f"jobs.{name}", "write a full path, of letters, digits and ./_+@-")
    for name, value in (("retain_for", jobs.retain_for), ("history_for", jobs.history_for)):
        if value < 1:
            raise BadValue(f"jobs.{name}", "is too short. Write a duration such as 7d")
    scopes = {f"jobs.groups.{name}": rules for name, rules in site["groups"].items()}
    scopes |= {f"jobs.partitions.{name}": rules for name, rules in site["partitions"].items()}
    for key, rules in {"jobs": site["rules"], **scopes}.items():
        if not re.fullmatch(r"[\w.@+-]+", key, re.ASCII):
            raise BadValue(ascii(key)[1:-1], "is not a name that the scheduler allows")
        defaults = {name: str(value) for name, value in rules.items() if name in ATTRIBUTES}
        if problem := refusal(Standing(defaults), site["rules"] | rules | {"runner": True}):
            raise BadValue(key, f"its default breaks its own cap: {problem}")


def _rules(key: str, section: JobRules) -> "Rules":
    rules: dict[str, Any] = {}
    for name in JobRules.__struct_fields__:
        if (value := getattr(section, name)) is None:
            continue
        try:
            if name == "allowed_policies":
                value = sorted({"reclaim", *map(ATTRIBUTES["error_policy"].read, value)})
            elif name == "attempts_cap":
                value = int(ATTRIBUTES["max_attempts"]._replace(name=name).read(str(value)))
            elif name in ATTRIBUTES:
                value = ATTRIBUTES[name].read(",".join(value) if isinstance(value, tuple) else str(value))
        except ValueError as error:
            raise BadValue(f"{key}.{name}", str(error).removeprefix(f"{name} ")) from None
        rules[name] = value
    return cast("Rules", rules)
