"""`mulligan metrics`. All are gauges, no label names a host or a job, and what is unknown is left out."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import click
from msgspec import Struct

from ..common.audit_trail import Sieve, Trail
from ..common.errors import MulliganError
from ..common.paths import LOG_DIR
from .host import open_host
from .survey import OUT_STATES, WORKER_STATES, Survey, take_survey
from .upkeep import changed_files, key_expiries
from .version import installed_version

EVENTS = ("verdict", "requeued", "returned", "brake", "duplicate", "job-held", "rescued", "would", "restart", "trouble")
_EVENT_WINDOW_S = 3600
HELP = {
    "info": "Always 1. Its labels give the version, the scheduler and the mode.",
    "collected_timestamp_seconds": "When these metrics were collected.",
    "scheduler_up": "Whether the scheduler answers.",
    "paused": "Whether mulligan is paused.",
    "watchers_configured": "Watchers that should run.",
    "watchers_up": "Watchers that answer, and reach etcd and the scheduler.",
    "etcd_members_configured": "Members of etcd.",
    "etcd_members_up": "Members that answer, which they do only with a majority.",
    "workers_listed": "Workers that should be running.",
    "workers": "Workers by the state of their failover.",
    "workers_out": "Workers that take no jobs, by cause.",
    "longest_wait_seconds": "The longest that a job would now wait for its silent worker.",
    "key_expiry_timestamp_seconds": "When the first certificate on this host expires.",
    "files_changed": "Files on this host that lack what `mulligan install` writes.",
    "recent_events": "Entries of the last hour in this host's audit record, by event.",
}


class HostFacts(Struct, frozen=True):
    scheduler: str
    time_s: float
    events: Mapping[str, int]
    key_expiry_s: float | None = None
    files_changed: int | None = None


def export_metrics(folder: Path, output: Path | None) -> None:
    if output and output.suffix != ".prom":
        raise MulliganError(f"node_exporter reads only files that end in .prom. Rename {output}.")
    if output and not output.parent.is_dir():
        raise MulliganError(f"{output.parent} is missing. Name a file in node_exporter's textfile folder.")
    setup, site, roles = open_host(folder)
    survey, now_s = take_survey(setup), time.time()
    with closing(Trail(LOG_DIR, Sieve(since_s=now_s - _EVENT_WINDOW_S))) as trail:
        events = Counter(entry.event for entry in trail.read())
    expiry_s = changed = None
    with suppress(MulliganError):
        expiry_s = min(key_expiries(setup).values(), default=None)
    with suppress(MulliganError, OSError):
        changed = None if setup.config.scheduler == "deadline" else len(changed_files(site, roles))
    text = metrics_text(survey, HostFacts(setup.config.scheduler, now_s, events, expiry_s, changed))
    if output:
        _publish(output, text)
    else:
        click.echo(text, nl=False)


def metrics_text(survey: Survey, host: HostFacts) -> str:
    listed = not survey.scheduler_trouble
    waits_s = [worker.wait_s for worker in survey.workers if worker.wait_s is not None]
    about = f'{{version="{installed_version()}",scheduler="{host.scheduler}",mode="{survey.mode}"}}'
    values: dict[str, float | dict[str, int] | None] = {
        "info": {about: 1},
        "collected_timestamp_seconds": int(host.time_s),
        "scheduler_up": listed,
        "paused": None if survey.paused is None else bool(survey.paused),
        "watchers_configured": survey.watchers,
        "watchers_up": survey.watchers_well,
        "etcd_members_configured": len(survey.member_troubles),
        "etcd_members_up": survey.members_up,
        "workers_listed": len(survey.workers) if listed else None,
        "workers": _by("state", WORKER_STATES, survey.worker_counts) if survey.failover and listed else None,
        "workers_out": _by("state", OUT_STATES, survey.out_counts) if listed else None,
        "longest_wait_seconds": max(waits_s, default=None),
        "key_expiry_timestamp_seconds": host.key_expiry_s,
        "files_changed": host.files_changed,
        "recent_events": _by("event", EVENTS, host.events),
    }
    lines = []
    for name, value in values.items():
        if value is not None:
            lines += [f"# HELP mulligan_{name} {HELP[name]}", f"# TYPE mulligan_{name} gauge"]
            samples = value.items() if isinstance(value, dict) else [("", value)]
            lines += [f"mulligan_{name}{labels} {number:.15g}" for labels, number in samples]
    return "\n".join(lines) + "\n"


def _by(label: str, choices: tuple[str, ...], counts: Mapping[str, int]) -> dict[str, int]:
    return {f'{{{label}="{choice}"}}': counts.get(choice, 0) for choice in choices}


def _publish(path: Path, text: str) -> None:
    """Not `replace_file`, which follows a link: this folder is often node_exporter's own."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "w") as file:
            os.fchmod(descriptor, 0o644)
            file.write(text)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
