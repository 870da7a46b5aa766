"""Which HTCondor jobs cannot be requeued, as an expression that condor_q evaluates."""

import re

import classad2

from ..common.door import Door
from .tools import quote, setting

_COUNTERS = ("NumJobStarts", "NumShadowStarts", "JobRunCount")
_ANY_COUNTER = "|".join(_COUNTERS)
_OWN_POLICY = ", ".join(f"unparse({name})" for name in ("Requirements", "PeriodicRemove", "PeriodicHold"))
_REASONS = {
    "it is not a vanilla job": "JobUniverse != 5",
    "it is interactive": "InteractiveJob =?= true",
    "Docker runs its processes": "WantDocker =?= true || WantContainer =?= true && DockerImage =!= undefined",
    "its policy limits how often it starts": f'regexp("{_ANY_COUNTER}", strcat({_OWN_POLICY}), "i")',
}


def site_policies(door: Door) -> list[str]:
    """The site's rules that remove or hold a job by how often it has started."""
    dump = door.read(["condor_config_val", "-dump", "SYSTEM_PERIODIC_"])
    names = set(re.findall(r"^(?:SCHEDD\.)?(SYSTEM_PERIODIC_(?:REMOVE|HOLD)\w*) *@?= *\S", dump, re.I | re.M))
    rules = (setting(door, name, "-subsystem", "SCHEDD") for name in sorted(names))
    return [" ".join(rule.split()) for rule in rules if re.search(_ANY_COUNTER, rule, re.I) and _parses(rule)]


def _parses(rule: str) -> bool:
    """The schedd ignores one that does not, and it would break our query."""
    try:
        classad2.ExprTree(rule)
    except classad2.ClassAdException:
        return False
    return True


def why_pinned(policies: list[str]) -> str:
    reasons = dict(_REASONS)
    if policies:
        hits = (_would_hit(rule, status, more) for rule in policies for status, more in ((1, 0), (2, 1)))
        reasons["the site's policy would remove or hold it"] = " || ".join(hits)
    return "".join(f"({test}) ? {quote(why)} : " for why, test in reasons.items()) + '""'


def _would_hit(rule: str, status: int, more_starts: int) -> str:
    """The rule, on the job when idle again, or at its next start. NumJobStarts lags, so is not read."""
    counts = "".join(f"{name} = Starts + {more_starts}; " for name in _COUNTERS)
    unscoped = re.sub(r"\bMY\.", "", rule, flags=re.I)
    then = f"[JobStatus = {status}; {counts}Hit = ({unscoped})]"
    return f"[Starts = NumShadowStarts; Then = {then}].Then.Hit =?= true"
