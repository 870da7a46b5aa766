"""The finished jobs that slurmctld still remembers. It needs no accounting."""

from ..common.blame.onlooker import Finished
from ..common.door import Door
from ..common.policy.blame import Strike
from .squeue import list_jobs

_FIELDS = (
    *("JobArrayID", "UserName", "BatchFlag", "NumNodes", "NodeList"),
    *("RestartCnt", "exit_code", "StartTime", "EndTime"),
)


def finished_since(door: Door, since_s: float) -> list[Finished]:
    """Times are in seconds since the epoch, as `Controller` has Slurm print them."""
    ends = []
    for row in list_jobs(door, _FIELDS, "--states=COMPLETED,FAILED"):
        timed = row["StartTime"].isdigit() and row["EndTime"].isdigit()
        if timed and row["BatchFlag"] != "0" and row["NumNodes"] == "1" and int(row["EndTime"]) >= since_s:
            job, ended_s = row["JobArrayID"], int(row["EndTime"])
            code, signal = map(int, row["exit_code"].split(":"))
            ran_s, run = ended_s - int(row["StartTime"]), int(row["RestartCnt"])
            strike = Strike(job, row["UserName"], ended_s, 128 + signal if signal else code, "_" in job, ran_s, run)
            ends.append(Finished(row["NodeList"], strike))
    return ends
