"""Reads slurmctld's state through Slurm's commands."""

import re
from collections.abc import Sequence

from msgspec import Struct

from ..common.door import Door
from ..common.errors import NoAnswer

RESTING = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "FUTURE"}
"""A node with one of these flags is not expected to run slurmd."""
_JOB_FIELDS = "JobID JobArrayID State Requeue BatchFlag RestartCnt TimeUsed NumNodes PriorityLong NodeList Partition"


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


class Node(Struct, frozen=True):
    name: str
    flags: frozenset[str]
    """The base state too, in capitals."""
    reason: str


class Controller:
    def __init__(self, door: Door) -> None:
        self._door = door

    def jobs(self, *filters: str) -> list[Job]:
        """No field holds a user's text."""
        fields = ",".join(f"{field}:|" for field in _JOB_FIELDS.split())
        argv = ["squeue", "--noheader", "--all", "--local", f"--Format={fields}", *filters]
        return [parse_job(line) for line in self._door.read(argv, nothing="Invalid job id").splitlines()]

    def nodes(self, *filters: str) -> list[Node]:
        argv = ["sinfo", "--noheader", "--all", "--Node", "--Format=NodeList:|,StateComplete:|,Reason:|", *filters]
        nodes = map(parse_node, self._door.read(argv).splitlines())
        return list({node.name: node for node in nodes}.values())

    def node(self, name: str) -> Node | None:
        return next(iter(self.nodes(f"--nodes={name}")), None)

    def settings(self) -> dict[str, str]:
        lines = self._door.read(["scontrol", "show", "config"])
        return {key: value.strip() for key, value in re.findall(r"^(\w+) *= (.*)$", lines, re.MULTILINE)}

    def expand(self, nodes: str) -> Sequence[str]:
        return (
            self._door.read(["scontrol", "show", "hostnames", nodes]).split() if re.search(r"[\[,]", nodes) else [nodes]
        )


def parse_job(line: str) -> Job:
    try:
        id, label, state, requeue, batch, restarts, used, count, priority, nodes, partitions, _ = line.split("|")
        return Job(
            id=id,
            label=label,
            state=state,
            requeue=requeue != "0",
            batch=batch != "0",
            restarts=int(restarts),
            age_s=_parse_elapsed(used),
            wide=count != "1",
            priority=int(priority),
            nodes=nodes,
            partitions=frozenset(partitions.split(",")),
        )
    except ValueError:
        raise NoAnswer(f"squeue printed {line!r}") from None


def parse_node(line: str) -> Node:
    try:
        name, state, reason = line.removesuffix("|").split("|", 2)
    except ValueError:
        raise NoAnswer(f"sinfo printed {line!r}") from None
    return Node(name, frozenset(re.findall(r"\w+", state.upper())), "" if reason == "none" else reason)


def _parse_elapsed(text: str) -> int:
    """[[days-]hours:]minutes:seconds, or INVALID after a clock step."""
    parts = reversed(re.findall(r"\d+", text))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def leading_number(text: str | None, default: int) -> int:
    """Of a setting such as `300 sec`."""
    match = re.match(r"\d+", text or "")
    return int(match[0]) if match else default
