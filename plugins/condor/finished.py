"""The finished jobs in this schedd's history."""

from ..common.blame.onlooker import Finished
from ..common.door import Door
from ..common.policy.blame import Strike
from .tools import number, query

_MOST_JOBS = 20_000
_LEFT_THE_QUEUE = "max({EnteredCurrentStatus, JobFinishedHookDone ?: 0, StageOutFinish ?: 0})"
"""The file is in that order. A removed job has no CompletionDate, and a spooled one leaves long after it."""
_COLUMNS = (
    "string(splitSlotName(LastRemoteHost)[1])",
    'strcat(ClusterId, ".", ProcId)',
    "string(Owner)",
    "int(CompletionDate)",
    "int(ExitBySignal =?= true ? 128 + ExitSignal : ExitCode)",
    "ProcId > 0 || TotalSubmitProcs > 1",
    "int(JobCurrentStartDate)",
)


def finished_since(door: Door, since_s: float) -> list[Finished]:
    """The file is read from its end, and only as far back as that."""
    scan = ["-since", f"{_LEFT_THE_QUEUE} < {int(since_s)}", "-scanlimit", str(_MOST_JOBS)]
    ran = "JobStatus == 4 && JobUniverse == 5 && isString(LastRemoteHost)"
    ends = []
    for host, job, owner, ended, code, many, began in query(
        door, ["condor_history", *scan, "-constraint", ran], _COLUMNS
    ):
        ended_s, run = number(ended), number(began)
        strike = Strike(job, owner, ended_s, number(code), many == "true", max(0, ended_s - run), run)
        ends.append(Finished(host.lower(), strike))
    return ends
