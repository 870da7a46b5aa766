"""`mulligan report`."""

import time
from collections import Counter
from pathlib import Path

import click
import msgspec

from ..common.calls.endpoint import Request, WatcherClient
from ..common.config import Setup
from ..common.durations import show_duration
from ..common.errors import MulliganError, NoAnswer
from ..common.failover.sightings import SIGHTINGS_FILE, BadHost, LostRun, Sightings
from ..common.notebook import Notebook
from ..common.printable import printable
from ..common.roles import Roles
from .host import open_keys

_MOST_LINES = 20


def show_report(folder: Path, as_json: bool) -> None:
    setup, roles = open_keys(folder)
    if setup.config.scheduler == "deadline":
        raise MulliganError("On Deadline, observe mode only alerts.")
    seen = gather(_fetch(setup, roles))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(summarize(seen))))
    elif not seen.since_s:
        click.echo(f"Nothing has been observed. Set `mode: observe` in {setup.file}, and run `mulligan install`.")
    else:
        click.echo("\n".join(map(printable, describe(seen))))
        if not setup.config.failover.enabled:
            click.echo("Without failover.lease_hosts, no lost host is seen.")


def gather(parts: list[Sightings]) -> Sightings:
    """Two of Slurm's watchers can each have seen a run, if the lead passed between them."""
    runs: dict[tuple[str, int, float], LostRun] = {}
    for lost in sorted((lost for part in parts for lost in part.lost_runs), key=lambda lost: lost.time_s):
        runs.setdefault((lost.run.job, lost.run.number, lost.time_s if lost.outcome == "survived" else 0), lost)
    return Sightings(
        since_s=min((part.since_s for part in parts if part.since_s), default=0),
        lost_runs=list(runs.values()),
        bad_hosts=sorted((bad for part in parts for bad in part.bad_hosts), key=lambda bad: bad.time_s),
    )


def summarize(seen: Sightings) -> dict[str, object]:
    saved_s, cost_s = _totals_s(seen)
    return {
        "format": 1,
        "since": seen.since_s or None,
        "hours_saved": saved_s / 3600,
        "hours_lost": cost_s / 3600,
        "jobs_eaten": sum(bad.failed_since for bad in seen.bad_hosts),
        "lost_jobs": [
            {"time": lost.time_s, "host": lost.host, "job": lost.run.label, "owner": lost.run.owner}
            | {"outcome": lost.outcome, "saved_s": lost.saved_s, "lost_s": lost.cost_s}
            for lost in seen.lost_runs
        ],
        "bad_hosts": [
            {"time": bad.time_s, "host": bad.host, "step": bad.step, "reason": bad.reason}
            | {"jobs_eaten": bad.failed_since}
            for bad in seen.bad_hosts
        ],
    }


def describe(seen: Sightings) -> list[str]:
    (saved_s, cost_s), outcomes = _totals_s(seen), Counter(lost.outcome for lost in seen.lost_runs)
    eaten = sum(bad.failed_since for bad in seen.bad_hosts)
    lines = [
        f"Observed since {_show_time(seen.since_s)}. mulligan changed nothing. It would have:",
        f"  saved {saved_s / 3600:.2f} h of waiting, for {outcomes['requeued']} job(s) that the scheduler requeued",
        f"  lost {cost_s / 3600:.2f} h of work, of {outcomes['survived']} job(s) whose host came back with them",
        f"  kept {eaten} job(s) from {len({bad.host for bad in seen.bad_hosts})} host(s) that then failed them",
    ]
    events = [(lost.time_s, lost.host, _tell_of_run(lost)) for lost in seen.lost_runs]
    events += [(bad.time_s, bad.host, _tell_of_host(bad)) for bad in seen.bad_hosts]
    if len(events) > _MOST_LINES:
        lines += ["", f"The last {_MOST_LINES} of {len(events)}; --json has them all:"]
    elif events:
        lines.append("")
    return lines + [f"{_show_time(at_s)}  {host}  {text}" for at_s, host, text in sorted(events)[-_MOST_LINES:]]


def _fetch(setup: Setup, roles: Roles) -> list[Sightings]:
    parts, troubles = [], []
    for name in setup.config.controllers:
        try:
            parts.append(WatcherClient(setup, name).call("/sightings", Request(), Sightings, timeout_s=10))
        except NoAnswer as error:
            if name == roles.controller:
                parts.append(Notebook(SIGHTINGS_FILE, Sightings).load())
            else:
                troubles.append(f"The watcher on {name} has a record, but does not answer: {error}.")
    if not parts:
        raise MulliganError(f"{' '.join(troubles)} Run this on that host.")
    for trouble in troubles:
        click.echo(trouble, err=True)
    return parts


def _totals_s(seen: Sightings) -> tuple[float, float]:
    return sum(lost.saved_s for lost in seen.lost_runs), sum(lost.cost_s for lost in seen.lost_runs)


def _tell_of_run(lost: LostRun) -> str:
    then = {
        "open": f"the scheduler still had it there {show_duration(lost.seen_s - lost.time_s)} later",
        "requeued": f"the scheduler requeued it {show_duration(lost.saved_s)} later",
        "survived": f"it went on there, with {show_duration(lost.cost_s)} of work",
        "ended": "it ended, or was held, with no requeue seen",
    }
    return f"would move job {lost.run.label}; {then[lost.outcome]}"


def _tell_of_host(bad: BadHost) -> str:
    return f"would {bad.step} it for {bad.reason}; {bad.failed_since} more failed there"


def _show_time(time_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(time_s))
