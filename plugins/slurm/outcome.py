"""What the end of a Slurm job says about its node."""

from ..common.marked_rows import Row
from ..common.policy.blame import Strike

FIELDS = (
    *("JobArrayID", "State", "UserName", "BatchFlag", "NumNodes", "NodeList"),
    *("RestartCnt", "exit_code", "StartTime", "EndTime"),
)


def strike_of(row: Row) -> Strike | None:
    """None unless it is a batch job that ended by itself on one node. `Controller` has Slurm print times as numbers."""
    # A job that slurmctld fails while it waits has times, but no node.
    ran = row["NodeList"] and row["exit_code"] and row["StartTime"].isdigit() and row["EndTime"].isdigit()
    if not (ran and row["State"] in ("COMPLETED", "FAILED") and row["BatchFlag"] != "0" and row["NumNodes"] == "1"):
        return None
    job, ended_s = row["JobArrayID"], int(row["EndTime"])
    code, signal = map(int, row["exit_code"].split(":"))
    ran_s, run = ended_s - int(row["StartTime"]), int(row["RestartCnt"])
    return Strike(job, row["UserName"], ended_s, 128 + signal if signal else code, "_" in job, ran_s, run)
