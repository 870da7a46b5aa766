"""What a job's ad says about its attributes and its attempts: read here, and as the schedd's own expressions."""

import re
from collections.abc import Mapping

from ..common.policy.attempts import Standing
from ..common.policy.attributes import ATTRIBUTES, valid_settings, workflow_manager
from .job_ad import FAILURES, LIMIT_HOLDS, NEXT, RUN, VERDICT_SIGNALS

READS = (*ATTRIBUTES, FAILURES, "NumHoldsByReason", "OnExitRemove", "OnExitHold", "JobMaxRetries", "DAGManJobId")
READS += ("Cmd", "Args", "Arguments")

TRANSFER_HOLD = "member(HoldReasonCode, {12, 13, 36})"
"""A failed job often lacks its output files, and a checkpoint can fail. HTCondor then holds it with these."""
_LIMIT_HOLD = f"member(HoldReasonCode, {{{', '.join(map(str, LIMIT_HOLDS))}}})"
_SPENT = " + ".join(f"({name} ?: 0)" for name in (FAILURES, *(f"NumHoldsByReason.{n}" for n in LIMIT_HOLDS.values())))
_POLICY = 'toLower(string(error_policy ?: ""))'


def verdict_is(step: str) -> str:
    """For a hold that came before the exit was judged."""
    return f'{NEXT} =?= "{step}" && {RUN} =?= JobCurrentStartDate'


def exit_is(step: str) -> str:
    return f"ExitBySignal =?= true && ExitSignal =?= {VERDICT_SIGNALS[step]}"


def obeys(expression: str, step: str) -> bool:
    """Whether this on_exit expression is ours, however the scheduler has printed it."""
    return bool(re.search(rf"ExitSignal (=\?=|is) {VERDICT_SIGNALS[step]}\b", expression))


def is_retained() -> str:
    """A hold that `mulligan resume` may release: ours, or one for a limit under a policy that the owner set."""
    asked = f'regexp("retain|restart|requeue", strcat({_POLICY}, after_last_attempt ?: ""), "i")'
    ours = f"HoldReasonCode == 3 && {exit_is('retain')} || {verdict_is('retain')} && {TRANSFER_HOLD}"
    return f"JobStatus == 5 && ({ours} || {_LIMIT_HOLD} && {asked})"


def is_due_for_release(most_attempts: str) -> str:
    """The counts are in the job's ad, so the cap outlasts a restart of the schedd."""
    ours = f"{verdict_is('requeue')} && {TRANSFER_HOLD}"
    retried = f'{_LIMIT_HOLD} && regexp("restart|requeue", {_POLICY}) && {_SPENT} < {most_attempts}'
    return f"JobStatus == 5 && ({ours} || {retried})"


def standing_of(ad: Mapping[str, str]) -> Standing:
    can_requeue = obeys(ad.get("onexitremove", ""), "requeue") and obeys(ad.get("onexithold", ""), "retain")
    if "jobmaxretries" in ad:
        retry_owner = "max_retries"
    elif not can_requeue:
        retry_owner = "on_exit_remove or on_exit_hold"
    elif "dagmanjobid" in ad:
        retry_owner = "DAGMan"
    else:
        retry_owner = workflow_manager(" ".join(ad.get(name, "") for name in ("cmd", "args", "arguments")))
    return Standing(valid_settings(ad), retry_owner, can_requeue)


def attempt_of(ad: Mapping[str, str]) -> int:
    """A limit kills the runner too, so those failures are counted by their holds."""
    holds = re.findall(rf"(?:{'|'.join(LIMIT_HOLDS.values())}) = (\d+)", ad.get("numholdsbyreason", ""))
    failures = ad.get(FAILURES.lower(), "")
    return 1 + sum(map(int, holds)) + (int(failures) if failures.isdecimal() else 0)
