"""Reads slurmctld's state through Slurm's commands."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.marked_rows import Row
from .comment import split_comment
from .squeue import list_jobs, parse_elapsed

RESTING = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "FUTURE"}
"""A node with one of these flags is not expected to run slurmd."""
JOB_FIELDS = (
    *("JobID", "JobArrayID", "State", "Requeue", "BatchFlag", "RestartCnt"),
    *("TimeUsed", "NumNodes", "PriorityLong", "NodeList", "Partition", "UserName", "Comment"),
)


class Job(Struct, frozen=True):
    id: str
    label: str
    """`7_2` for an array task. Commands need this form: the last task's own id also names the whole array."""
    state: str
    requeue: bool
    batch: bool
    restarts: int
    age_s: int
    wide: bool
    priority: int
    nodes: str
    partitions: frozenset[str]
    own: dict[str, str]
    """Its attributes."""
    owner: str = ""


class Node(Struct, frozen=True):
    name: str
    flags: frozenset[str]
    """The base state too, in capitals."""
    reason: str
    since_s: int = 0
    """When the reason was set."""

    @property
    def out_for(self) -> str:
        """Why it was taken out of service, if it was. A resumed node still shows its last reason."""
        return self.reason or "no reason is given" if self.flags & {"DRAIN", "FAIL", "DOWN"} else ""


class Controller:
    def __init__(self, door: Door) -> None:
        self._door = door
        os.environ["SLURM_TIME_FORMAT"] = "%s"

    def jobs(self, *filters: str) -> list[Job]:
        return [parse_job(row) for row in list_jobs(self._door, JOB_FIELDS, *filters)]

    def nodes(self, *filters: str) -> list[Node]:
        scope = [] if any(word.startswith("--partition") for word in filters) else ["--all"]
        argv = [
            "sinfo",
            "--noheader",
            *scope,
            "--Node",
            "--Format=NodeList:|,StateComplete:|,TimeStamp:|,Reason:|",
            *filters,
        ]
        nodes = map(parse_node, self._door.read(argv).splitlines())
        return list({node.name: node for node in nodes}.values())

    def node(self, name: str) -> Node | None:
        return next(iter(self.nodes(f"--nodes={name}")), None)

    def settings(self) -> dict[str, str]:
        lines = self._door.read(["scontrol", "show", "config"])
        return {key: value.strip() for key, value in re.findall(r"^([\w\[\]]+) *= (.*)$", lines, re.MULTILINE)}

    def quick_rerun_skips_prolog(self) -> bool:
        """Within `cred_expire`, a node that gets only steps of a job takes it for the last run, and runs no Prolog."""
        live = self.settings()
        prologs = {key: value for key, value in live.items() if key.partition("[")[0] == "Prolog" and value != "(null)"}
        # Before lines added up, ours may stand for the site's.
        sites = any(key == "Prolog" or not value.endswith("mulligan-prolog") for key, value in prologs.items())
        return sites and "alloc" not in live.get("PrologFlags", "").lower()

    def expand(self, nodes: str) -> Sequence[str]:
        return (
            self._door.read(["scontrol", "show", "hostnames", nodes]).split() if re.search(r"[\[,]", nodes) else [nodes]
        )


def parse_job(row: Row) -> Job:
    try:
        return Job(
            id=row["JobID"],
            label=row["JobArrayID"],
            state=row["State"],
            requeue=row["Requeue"] != "0",
            batch=row["BatchFlag"] != "0",
            restarts=int(row["RestartCnt"]),
            age_s=parse_elapsed(row["TimeUsed"]),
            wide=row["NumNodes"] != "1" or "+" in row["JobArrayID"],
            priority=int(row["PriorityLong"]),
            nodes=row["NodeList"],
            partitions=frozenset(row["Partition"].split(",")),
            own=split_comment(row["Comment"])[1],
            owner=row["UserName"],
        )
    except ValueError:
        raise NoAnswer(f"squeue printed {row!r}") from None


def parse_node(line: str) -> Node:
    try:
        name, state, since, reason = line.removesuffix("|").split("|", 3)
    except ValueError:
        raise NoAnswer(f"sinfo printed {line!r}") from None
    flags = frozenset(re.findall(r"\w+", state.upper()))
    return Node(name, flags, "" if reason == "none" else reason, int(since) if since.isdigit() else 0)


def leading_number(text: str | None, default: int) -> int:
    """Of a setting such as `300 sec`."""
    match = re.match(r"\d+", text or "")
    return int(match[0]) if match else default
