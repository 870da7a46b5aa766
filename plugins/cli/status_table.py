"""A survey as lines to read at a glance: a summary, then trouble, then the healthy workers in one row."""

from collections import defaultdict
from collections.abc import Iterator

import click
from msgspec import Struct

from ..common.durations import show_duration
from ..common.policy.blame import DISABLED, SUSPECT
from ..common.printable import printable
from .host_list import fold_hosts, natural_order
from .survey import OUT_STATES, WORKER_STATES, OutOfService, Survey, WorkerState

_ROWS_OF_A_KIND = 5
_NAMES_WIDTH = 32
_HEADER = ("WORKERS", "COUNT", "FAILOVER", "SERVICE", "WAIT", "DETAIL")
_OUT_WORDS = {"disabled": "disabled", "suspect": "suspect", "manual": "disabled by hand", "site": "out by the site"}
_WORST_FIRST = ("lost", "disabled", "suspect", *WORKER_STATES[1:-1], *OUT_STATES[-2:], "armed")
_RANKS = {state: rank for rank, state in enumerate(_WORST_FIRST)}
_COLOURS = {
    **dict.fromkeys(("armed", "in"), "green"),
    **dict.fromkeys(("suspect", "manual", "unknown"), "yellow"),
    **dict.fromkeys(("lost", "silent", "unguarded", "unarmed", "disabled"), "red"),
}


class _Row(Struct):
    name: str
    failover: str
    service: str
    wait_s: float | None
    detail: str


def status_lines(scheduler: str, survey: Survey, unfolded: bool = False) -> list[str]:
    lines = [click.style(f"{scheduler}: {_summary(survey)}", bold=True), *_parts(survey)]
    kinds = defaultdict(list)
    for row in _rows(survey):
        kinds[row.failover, row.service].append(row)
    groups: list[list[_Row]] = []
    for rows in sorted(kinds.values(), key=lambda rows: _urgency(rows[0])):
        groups += ([row] for row in _by_name(rows)) if unfolded else _fold(rows)
    return [*lines, "", *_table([_HEADER, *map(_cells, groups)])] if groups else lines


def _summary(survey: Survey) -> str:
    counts, out, total = survey.worker_counts, survey.out_counts, len(survey.workers)
    if survey.scheduler_trouble and not total:
        parts = ["the workers are unknown"]
    elif survey.failover:
        parts = [f"{counts['armed']} of {total} workers armed"]
        parts += [f"{counts[state]} {state}" for state in WORKER_STATES if counts[state] and state != "armed"]
    else:
        parts = [f"{total} worker(s)"]
    parts += [f"{out[state]} {words}" for state, words in _OUT_WORDS.items() if out[state]]
    return ("PAUSED; " if survey.paused else "") + ", ".join(parts) + f"; mode: {survey.mode}"


def _parts(survey: Survey) -> list[str]:
    """One line for the parts that are well, and one for each that is not."""
    members = f"etcd: {survey.members_up} of {len(survey.member_troubles)} members answer"
    dead = [trouble for trouble in survey.member_troubles.values() if trouble]
    parts = [(f"paused: {survey.paused}. Undo: mulligan unpause", True)] if survey.paused else []
    parts.append((f"scheduler: {survey.scheduler_trouble or 'answers'}", bool(survey.scheduler_trouble)))
    if survey.watchers:
        parts.append((f"watcher: {survey.watcher_trouble or 'running'}", bool(survey.watcher_trouble)))
    if survey.failover:
        parts.append(("; ".join([members, *dead]), bool(dead)))
    else:
        parts.append(("failover: off, because there are no lease hosts", False))
    well = "; ".join(text for text, bad in parts if not bad)
    return [click.style(printable(text), fg="red") for text, bad in parts if bad] + ([well] if well else [])


def _rows(survey: Survey) -> Iterator[_Row]:
    workers, out = {worker.name: worker for worker in survey.workers}, {host.name: host for host in survey.out}
    serving = OutOfService("", "unknown" if survey.scheduler_trouble else "in", "")
    for name in workers | out:
        # A node that is powered down to save energy can be out, and needs no guard.
        worker = workers[name] if survey.failover and name in workers else WorkerState(name, "-")
        host, detail = out.get(name, serving), worker.detail
        if host.reason and not host.state == worker.state == "lost":
            reason = host.reason.removeprefix(SUSPECT).removeprefix(DISABLED).removeprefix("mulligan: ")
            detail = "; ".join(filter(None, (reason, detail)))
        # HTCondor goes on listing a dead worker for a while.
        service = "lost" if worker.state == "lost" and host.state == "in" else host.state
        yield _Row(name, worker.state, service, worker.wait_s, detail)


def _urgency(row: _Row) -> tuple[int, int, str, str]:
    """A host that someone took out on purpose is no trouble, whatever its guard does."""
    first = row.service if row.service in OUT_STATES and row.failover != "lost" else row.failover
    return _RANKS.get(first, len(_RANKS)), row.service == "in", row.failover, row.service


def _fold(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Those of one kind, by their detail."""
    by_detail = defaultdict(list)
    for row in _by_name([row for row in rows if row.detail]):
        by_detail[row.detail].append(row)
    groups = sorted(by_detail.values(), key=len, reverse=True)
    rest = [row for group in groups[_ROWS_OF_A_KIND - 1 :] for row in group]
    return filter(None, (*groups[: _ROWS_OF_A_KIND - 1], rest, [row for row in rows if not row.detail]))


def _by_name(rows: list[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: natural_order(row.name))


def _cells(rows: list[_Row]) -> tuple[str, ...]:
    waits_s = [row.wait_s for row in rows if row.wait_s is not None]
    wait = " to ".join(dict.fromkeys(map(show_duration, (min(waits_s), max(waits_s))))) if waits_s else "-"
    detail = rows[0].detail if len({row.detail for row in rows}) == 1 else "(various: --all shows each)"
    names = fold_hosts([row.name for row in rows], _NAMES_WIDTH)
    return printable(names), str(len(rows)), rows[0].failover, rows[0].service, wait, printable(detail)


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    names, counts, failovers, services, waits, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, count, failover, service, wait, detail in rows:
        states = f"{_paint(failover, failovers)}  {_paint(service, services)}"
        yield f"{name:{names}}  {count:>{counts}}  {states}  {wait:{waits}}  {detail}".rstrip()


def _paint(state: str, width: int) -> str:
    return click.style(f"{state:{width}}", fg=_COLOURS.get(state))
