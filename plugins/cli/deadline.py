"""The commands under `scheduler: deadline`."""

import os
import time
from pathlib import Path

import click

from ..common import audit
from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.errors import MulliganError
from ..common.policy.blame import BY_HAND
from ..common.scheduler import Finding
from ..deadline.repository import NAME, changes, place_in, placement_of, take_up
from ..deadline.share import DAY_S, Mark, Share, parse
from ..deadline.site import read_farm


def install_repository(folder: Path, repository: Path, dry_run: bool) -> None:
    setup = load_setup(folder)
    if setup.config.scheduler != "deadline":
        raise MulliganError(f"--repository is for Deadline, and {setup.file} names {setup.config.scheduler}.")
    refresh_repository(setup, repository, dry_run)
    click.echo(f"In the Monitor, under Tools > Configure Events, {NAME}'s State has to be Global Enabled.")
    if setup.config.alerts.enabled:
        click.echo(f"`mulligan install` on {setup.config.controller} sets up the service that sends the alerts.")
    else:
        click.echo(f"No alert is sent until {setup.file} has an `alerts` section.")


def refresh_repository(setup: Setup, repository: Path | None, dry_run: bool) -> None:
    """With none named, the one of the last install."""
    place = place_in(setup.config, repository or Path(placement_of(setup).repository))
    os.umask(0o022)  # every Worker reads these files
    audit.start_recording("install", keep=False)
    for path, change in (due := changes(setup, place)).items():
        Door(dry_run).act(path, "bring up to date", change)
    if not due:
        click.echo(f"{place.plugin.path} was up to date.")


def uninstall_repository(setup: Setup, dry_run: bool) -> None:
    place = placement_of(setup)
    place_in(setup.config, Path(place.repository))  # an unmounted share would look uninstalled
    audit.start_recording("uninstall", keep=False)
    if not take_up(place, Door(dry_run)):
        click.echo(f"{place.plugin.path} was not there.")
    click.echo(
        f"{place.script} stays: queued jobs name it, and it runs their own post-task scripts.\n"
        "Workers that mulligan has out stay disabled. `mulligan status` lists them for the Monitor."
    )


def set_worker(setup: Setup, name: str, reason: str) -> str:
    """An empty reason enables it. Returns the sentence to print."""
    place, now_s = placement_of(setup), time.time()
    if not os.path.isdir(place.plugin.path):
        raise MulliganError(f"{place.plugin.path} is not there to carry that out. Use the Monitor.")
    if not (worker := next((w.name for w in read_farm(setup) if w.name.lower() == name.strip().lower()), "")):
        raise MulliganError(f"No Worker named {name.strip()!a} has run the plugin lately. Use the Monitor.")
    orders, order = Share(place.shared_dir).orders, Mark(now_s, worker, "disable" if reason else "enable")
    for old in parse(orders.names()):
        if old.worker.lower() == worker.lower() or (old.what == "enable" and now_s - old.time_s > DAY_S):
            orders.remove(str(old))
    orders.create(str(order), reason.removeprefix(BY_HAND).encode())
    return (
        f"{worker} will be {order.what}d at Deadline's next house cleaning, or when it next starts, unless the studio "
        "has it disabled. Until then `mulligan status` shows the order. The Monitor acts at once."
    )


def review_farm(setup: Setup) -> list[Finding]:
    place, fix = placement_of(setup), "Run `mulligan install`"
    due = changes(setup, place_in(setup.config, Path(place.repository)))
    if missing := [path for path in due if not os.path.isdir(path)]:
        return [Finding(f"{missing[0]} is missing or out of date", fix)]
    findings = [Finding(f"{place.plugin.path} is up to date, and {len(read_farm(setup))} Workers have run it lately")]
    if due:  # for good, on a share that has no modes
        findings.append(Finding(f"{next(iter(due))} has other permissions than mulligan's", fix, of_policies=True))
    if setup.config.observe:
        findings.append(Finding("observe mode disables no Worker", f"Set `mode: enforce` in {setup.file}. {fix}"))
    if not setup.config.alerts.enabled:
        findings.append(Finding("no alert is sent", f"Add `alerts` to {setup.file}. {fix}", of_policies=True))
    if not setup.config.deadline.worker_group:
        findings.append(Finding(f"every account can write in {place.shared_dir}, as deadline.worker_group is unset"))
    return findings
