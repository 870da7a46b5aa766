"""The submit commands, transforms and requirements, and the job wrapper."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.config import Config
from ..common.door import Door
from ..common.job_rules import snapshot_of
from ..common.launchers import launcher_files
from ..common.paths import LAUNCH_DIR, LAUNCHER
from ..common.policy.attributes import ATTRIBUTES
from ..common.rendering import render
from ..common.scheduler import Finding
from . import job_ad, standing
from .tools import quote, setting

if TYPE_CHECKING:
    from ..common.policy.rules import Rules, Snapshot

_WRAPPER = LAUNCH_DIR / "condor-wrapper"
_WRAPPER_CONFIG = LAUNCH_DIR / "condor-wrapper.conf"
"""Apart from the main file, so that a host without the wrapper does not name it: its jobs would bounce."""
_HIDE = "MULLIGAN_HIDE_WRAPPER"
WRAPPER_INCLUDE = f"{_WRAPPER_CONFIG}$ENV({_HIDE}:)"


def policy_config(config: Config) -> str:
    if not config.runner:
        return ""
    site = snapshot_of(config)
    default = ATTRIBUTES["max_attempts"].default
    cap = _by_group(site, lambda rules: str(rules["attempts_cap"]))
    asked = f"int(max_attempts ?: {_by_group(site, lambda rules: rules.get('max_attempts', default))})"
    return render(
        "condor-policies.conf",
        attributes=ATTRIBUTES.values(),
        patterns={name: quote(_escaped(attribute.pattern)) for name, attribute in ATTRIBUTES.items()},
        typos=sorted({typo for name in ATTRIBUTES for typo in _typos(name)}),
        ad=job_ad,
        exit_is=standing.exit_is,
        runner=_by_group(site, lambda rules: str(rules["runner"]).lower()),
        cap=cap,
        allowed=_by_group(site, lambda rules: quote(", ".join(rules["allowed_policies"]))),
        release=standing.is_due_for_release(f"min({{{asked}, {cap}}})"),
        wrapper_config=WRAPPER_INCLUDE,
    )


def wrapper_files(config: Config, door: Door) -> dict[Path, bytes]:
    files = launcher_files(config, snapshot_of(config))
    if config.runner:
        argv = ["env", f"{_HIDE}=.hidden", "condor_config_val", "-subsystem", "STARTER", "USER_JOB_WRAPPER"]
        theirs = door.read(argv, nothing="Not defined").strip()
        theirs = "" if theirs.startswith("Not defined") else theirs
        files[_WRAPPER] = render("runner/condor-wrapper.sh", launcher=LAUNCHER, theirs=theirs).encode()
        files[_WRAPPER_CONFIG] = f"STARTER.USER_JOB_WRAPPER = {_WRAPPER}\n".encode()
    return files


def review_policies(door: Door, schedd: Sequence[str], install: str) -> list[Finding]:
    if "mulliganrequeue" not in setting(door, "JOB_TRANSFORM_NAMES", *schedd).lower():
        return [Finding("the schedd lacks mulligan's transform, so jobs have no error policy", install, True)]
    findings = [Finding("new vanilla jobs get the runner")]
    if re.search(r"JobStatus *=\??= *5|HoldReason", setting(door, "SYSTEM_PERIODIC_REMOVE", *schedd), re.IGNORECASE):
        signal = job_ad.VERDICT_SIGNALS["retain"]
        fix = f"Add `&& ExitSignal =!= {signal}` to it, or take retain out of jobs.allowed_policies"
        findings.append(Finding("SYSTEM_PERIODIC_REMOVE may remove retained jobs, and their files", fix, True))
    return findings


def _by_group(site: "Snapshot", show: Callable[["Rules"], str]) -> str:
    usual = show(site["rules"])
    values = {group: show(site["rules"] | rules) for group, rules in site["groups"].items()}
    cases = "".join(f'(AcctGroup ?: "") == {quote(group)} ? {v} : ' for group, v in values.items() if v != usual)
    return f"({cases}{usual})" if cases else usual


def _escaped(pattern: str) -> str:
    """For a config file, which has no room for a line end or a tab."""
    return pattern.replace("\t", r"\t").replace("\r", r"\r").replace("\n", r"\n")


def _typos(name: str) -> set[str]:
    """condor_submit only warns of a command that it does not know, so the likely slips are commands too."""
    dropped = {name[:at] + name[at + 1 :] for at in range(len(name))}
    swapped = {name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)}
    return {typo for typo in {*dropped, *swapped, f"{name}s"} - {name} if "_" in typo}
