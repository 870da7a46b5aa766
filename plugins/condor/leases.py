"""Gives the jobs that are already queued the pool's lease.

A lease of ours is written `0 + N`, which tells it from a number that a user chose.
"""

import time
from functools import partial

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.policy.native import CondorTimers
from .tools import condor_q, number, query, setting

_TEXT = "unparse(JobLeaseDuration)"
_OURS = f'substr({_TEXT}, 0, 4) == "0 + "'


def default_lease_test(site_default_s: int) -> str:
    """True of a vanilla job whose owner chose no lease. A host with our config marks what it submits."""
    stock = f'MulliganSubmitted =!= true && member({_TEXT}, {{"2400", "{site_default_s}"}})'
    return f"JobUniverse == 5 && ({_OURS} || {stock})"


def retune_queue(door: Door, lease_s: int | None, site_default_s: int) -> None:
    """With no lease, gives jobs that have ours the site's again."""
    new_s = lease_s or site_default_s
    chosen = default_lease_test(site_default_s) if lease_s else _OURS
    stale = f'{chosen} && !regexp("^0 [+] (.* : )?{new_s}[)]?$", {_TEXT})'
    edit_jobs(door, f"{stale} && member(JobStatus, {{1, 5}})", f"0 + {new_s}", "give waiting jobs the lease")
    # A starter keeps the lease that it began with. If the schedd took a shorter one, it would requeue a live job.
    for old_s in _leases(door, stale):
        value = f"0 + ((JobCurrentStartDate ?: {2**62}) <= {int(time.time())} ? {old_s} : {new_s})"
        edit_jobs(
            door, f"{stale} && JobLeaseDuration == {old_s}", value, "give running jobs the lease at their next start"
        )


def _leases(door: Door, constraint: str) -> set[int]:
    rows = query(door, condor_q(constraint), ["int(JobLeaseDuration)"])
    return {number(lease) for (lease,) in rows}


def edit_jobs(door: Door, constraint: str, value: str, why: str, attribute: str = "JobLeaseDuration") -> None:
    """In one transaction. condor_qedit fails alike when it may not edit and when no job matches any more."""
    any_match = partial(query, door, [*condor_q(constraint), "-limit", "1"], ["ProcId"])
    try:
        if any_match():
            door.change(["condor_qedit", "-constraint", constraint, attribute, value], why)
    except NoAnswer:
        if any_match():
            raise


def site_default_s(door: Door) -> int:
    """Our file keeps a note of the value that it replaces."""
    text = setting(door, "MULLIGAN_SITE_LEASE") or setting(door, "JOB_DEFAULT_LEASE_DURATION")
    return int(evaluate(text, CondorTimers().lease))


def evaluate(text: str, default: float) -> float:
    import classad2  # here, because a lease host need not have the bindings

    try:
        return float(classad2.ExprTree(f"real({text}) ?: {default}").eval()) if text else default
    except (classad2.ClassAdException, TypeError, ValueError):
        return default
