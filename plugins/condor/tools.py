"""Reads HTCondor through its own commands: they match its version and its security, and can be given a deadline."""

import re
from collections.abc import Collection, Iterable, Sequence

from ..common.door import Door
from ..common.marked_rows import new_mark, parse_rows
from ..common.paths import RUN_DIR

BAR_FILE = RUN_DIR / "barred.conf"
"""The watcher writes it, and the schedd's config includes it."""
GLOBAL_ID = 'string(GlobalJobId ?: "")'


def quote(text: str) -> str:
    """As a ClassAd string."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def query(door: Door, argv: Sequence[str], expressions: Sequence[str]) -> list[list[str]]:
    """One row an ad. Each expression is a column of its own, so that one that fails spoils no other."""
    mark, fields = new_mark(), [str(at) for at in range(len(expressions))]
    text = door.read([*argv, "-af", *(word for expression in expressions for word in (expression, f'"{mark}"'))])
    return [[value.strip(" ") for value in row.values()] for row in parse_rows(text, fields, mark)]


def condor_q(constraint: str) -> list[str]:
    """The command for every user's jobs that match."""
    return ["condor_q", "-allusers", "-constraint", constraint]


def condor_q_by_id(ids: Collection[str]) -> list[str]:
    """The command for these jobs, or else these clusters. With a limit, the scan ends at the last job."""
    limit = ["-limit", str(len(ids))] if ids and all("." in id for id in ids) else []
    return [*condor_q(one_of(ids)), *limit]


def one_of(ids: Iterable[str]) -> str:
    """True of these jobs, or else of these clusters. It halves them, as the schedd tries it on every job it has."""
    pairs = sorted({(number(cluster), number(proc, -1)) for cluster, _, proc in (id.partition(".") for id in ids)})
    return _halving(pairs) if pairs else "false"


def _halving(pairs: Sequence[tuple[int, int]]) -> str:
    cluster, proc = pairs[middle := len(pairs) // 2]
    if not middle:
        return f"(ClusterId == {cluster} && ProcId == {proc})" if proc >= 0 else f"(ClusterId == {cluster})"
    before = f"ClusterId < {cluster} || ClusterId == {cluster} && ProcId < {proc}"
    return f"({before} ? {_halving(pairs[:middle])} : {_halving(pairs[middle:])})"


def setting(door: Door, name: str, *daemon: str) -> str:
    """From the local files, or from a running daemon. Empty if it is not set."""
    value = door.read(["condor_config_val", *daemon, name], nothing="Not defined").strip()
    return "" if value.startswith("Not defined") else value


def runs_daemon(door: Door, name: str) -> bool:
    return name in re.findall(r"\w+", setting(door, "DAEMON_LIST").upper())


def number(text: str, default: int = 0) -> int:
    return int(text) if re.fullmatch(r"-?\d{1,18}", text) else default


def job_identity(global_id: str, label: str) -> str:
    """By which a guard and a watcher know a job. Our config makes GlobalJobId immutable, as its ids always are."""
    schedd = re.split(r"[^-A-Za-z0-9_.@]", global_id, maxsplit=1)[0]
    return f"{schedd}#{label}"
