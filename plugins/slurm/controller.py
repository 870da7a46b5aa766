"""Reads and changes slurmctld's state, through Slurm's commands or pyslurm."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.marked_rows import Row
from ..common.recent import Recent
from .comment import split_comment
from .library import Declined, Library
from .squeue import count_jobs, installed_release, list_jobs, parse_elapsed
from .twins import with_twin

Answer = TypeVar("Answer")
NodeFlag = Literal["", "DRAIN", "NOT_RESPONDING"]
_FLAG_OPTIONS = {"": [], "DRAIN": ["--states=drain"], "NOT_RESPONDING": ["--dead"]}
_FORGETS_AT_ONCE_FROM = (23, 2)
_JOBS_A_CALL = 250
"""Listing this many jobs takes as long as starting one more command."""
_FEW_CALLS = 4
_COUNTED_EVERY_S = 30
RESTING = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "FUTURE"}
"""A node with one of these flags is not expected to run slurmd."""
JOB_FIELDS = (
    *("JobID", "JobArrayID", "State", "Requeue", "BatchFlag", "RestartCnt"),
    *("TimeUsed", "NumNodes", "NumCPUs", "PriorityLong", "NodeList", "Partition", "UserName", "Comment"),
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
    cpus: int = 0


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
    """With a library, each call tries that first. The commands make every call that it declines."""

    def __init__(self, door: Door, library: Library | None = None) -> None:
        self._door, self._library = door, library
        self._queue_length = Recent(partial(count_jobs, door), _COUNTED_EVERY_S)
        os.environ["SLURM_TIME_FORMAT"] = "%s"

    def jobs(self, states: Sequence[str] = (), hosts: Sequence[str] = (), ids: Sequence[str] = ()) -> list[Job]:
        """An empty filter lets all through. An id is a job's own, and brings no other task of its array."""
        jobs = []
        for batch in self.batches(ids) if ids else [[]]:
            filters = [f"--states={','.join(states) or 'all'}", *_options(nodelist=hosts, jobs=batch)]
            by_command = partial(list_jobs, self._door, JOB_FIELDS, *filters)
            rows = self._read("jobs", by_command, states=states, hosts=hosts, ids=batch)
            jobs += [parse_job(row) for row in rows if not batch or row["JobID"] in batch]
        return jobs

    def batches(self, ids: Sequence[str]) -> list[list[str]]:
        """The cheapest way to ask for these. For one id, slurmctld sends a job or an array. For more, it sends all."""
        singly = len(ids) <= _FEW_CALLS or self._queue_length.get() > _JOBS_A_CALL * len(ids)
        return [[id] for id in ids] if singly else [list(ids)]

    def queue_is_long(self) -> bool:
        """Whether listing it costs more than a few other calls. Only speed may depend on this."""
        return self._queue_length.get() > _JOBS_A_CALL * _FEW_CALLS

    def nodes(self, names: Sequence[str] = (), partitions: Sequence[str] = (), flag: NodeFlag = "") -> list[Node]:
        # Without --Node, whose time grows with the square of the nodes, those that stand alike share a line.
        argv = ["sinfo", "--noheader", "--Format=NodeList:|,StateComplete:|,TimeStamp:|,Reason:|"]
        argv += ["--Node"] * bool(names or flag)
        argv += [*(_options(partition=partitions) or ["--all"]), *_options(nodes=names), *_FLAG_OPTIONS[flag]]
        lines = self._read(
            "nodes", lambda: _node_rows(self._door.read(argv)), names=names, partitions=partitions, flag=flag
        )
        alike = {name: group for group in map(parse_node, lines) for name in unfold(group.name)}
        return [replace(alike[name], name=name) for name in sorted(alike)]

    def workers(self) -> tuple[list[str], dict[str, str]]:
        """The nodes that should run slurmd now, and for every node the reason if it is out."""
        nodes = self.nodes()
        return [node.name for node in nodes if not node.flags & RESTING], {node.name: node.out_for for node in nodes}

    def node(self, name: str) -> Node | None:
        found = self.nodes([name])
        # Asked for one node, slurmctld gives a stale count of busy CPUs, and Slurm shows MIXED in place of DOWN.
        if found and found[0].reason and "MIXED" in found[0].flags:
            found = self.nodes([name, name])
        return next(iter(found), None)

    def settings(self) -> dict[str, str]:
        """All of them, as scontrol names them."""
        lines = self._door.read(["scontrol", "show", "config"])
        return {key: value.strip() for key, value in re.findall(r"^([\w\[\]]+) *= (.*)$", lines, re.MULTILINE)}

    def node_timeout_s(self) -> int:
        """0 if Slurm never gives a node up."""
        return leading_number(self._read("settings", self.settings).get("SlurmdTimeout"), 300)

    def quick_rerun_skips_prolog(self) -> bool:
        """Within `cred_expire`, a node that gets only steps of a job takes it for the last run, and runs no Prolog."""
        live = self._read("settings", self.settings)
        prologs = {value for key, value in live.items() if key.partition("[")[0] == "Prolog"}
        sites = bool(prologs - {"(null)", with_twin("Prolog")})
        return sites and (self.forgets_late() or "alloc" not in live.get("PrologFlags", "").lower())

    def forgets_late(self) -> bool:
        """A busy slurmd of 22.05 can take any quick rerun for the last run, even with the script or with Alloc."""
        return installed_release(self._door) < _FORGETS_AT_ONCE_FROM

    def expand(self, nodes: str) -> Sequence[str]:
        if not re.search(r"[\[,]", nodes):
            return [nodes]
        return self._read(
            "expand", lambda: self._door.read(["scontrol", "show", "hostnames", nodes]).split(), nodes=nodes
        )

    def set_node(self, name: str, state: str, why: str, reason: str = "") -> None:
        argv = ["scontrol", "update", f"nodename={name}", f"state={state}", *([f"reason={reason}"] if reason else [])]
        self._change(argv, why, None, "set_node", name=name, state=state, reason=reason)

    def start_now(self, labels: Sequence[str], priority: int | None, why: str) -> None:
        """A job that has started meanwhile is left alone."""
        place = [f"priority={priority}"] if priority else []
        argv = ["scontrol", "update", f"jobid={','.join(labels)}", "starttime=now", *place]
        call = "start_now" if all(map(str.isdigit, labels)) else None  # pyslurm cannot name one task of an array
        self._change(argv, why, "no longer pending", call, ids=labels, priority=priority)

    def hold(self, label: str, why: str) -> None:
        """As its owner's hold, so that they can release it. pyslurm 25.11.2 crashes on that."""
        self._door.change(["scontrol", "uhold", label], why)

    def _read(self, call: str, by_command: Callable[[], Answer], /, **arguments: object) -> Answer:
        if self._library:
            with suppress(Declined):
                return cast(Answer, self._library.read(call, **arguments))
        return by_command()

    def _change(self, argv: list[str], why: str, nothing: str | None, call: str | None, /, **arguments: object) -> None:
        """The audit record has the command, whichever back end does the work."""

        def make() -> None:
            if self._library and call:
                with suppress(Declined):
                    self._library.change(call, **arguments)
                    return
            self._door.read(argv, nothing)

        self._door.act(shlex.join(argv), why, make)


def _options(**lists: Sequence[str]) -> list[str]:
    return [f"--{option}={','.join(values)}" for option, values in lists.items() if values]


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
            cpus=leading_number(row["NumCPUs"], 0),
        )
    except ValueError:
        raise NoAnswer(f"squeue printed {row!r}") from None


def unfold(nodes: str) -> Iterator[str]:
    """The names in a list as Slurm prints it, such as `n[08-10,12],gpu1`."""
    for prefix, ranges in re.findall(r"([^,\[\]]+|(?=\[))(?:\[([\d,-]+)\])?", nodes):
        if not ranges:
            yield prefix
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
            yield from (f"{prefix}{number:0{len(first)}}" for number in range(int(first), int(last or first) + 1))


def _node_rows(text: str) -> list[str]:
    """A reason can have several lines."""
    return re.split(r"(?<=\|)\n(?=[^|\s]+\|\S+?\|\w*\|)", text.removesuffix("\n")) if text else []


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
