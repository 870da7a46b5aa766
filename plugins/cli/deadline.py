"""The commands under `scheduler: deadline`."""

import os
from pathlib import Path

import click

from ..common import audit
from ..common.alerts.printable import printable
from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.policy.blame import BY_HAND, DISABLED
from ..common.scheduler import Finding
from ..deadline.repository import NAME, lay_down, place_in, placement_of, spool_is_open, stale_files, take_up
from ..deadline.site import DeadlineSite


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
    if not lay_down(setup, place, Door(dry_run)):
        click.echo(f"{place.plugin} was up to date.")


def uninstall_repository(setup: Setup, dry_run: bool) -> None:
    place = placement_of(setup)
    place_in(setup.config, Path(place.repository))  # an unmounted share would look uninstalled
    audit.start_recording("uninstall", keep=False)
    if not take_up(place, Door(dry_run)):
        click.echo(f"{place.plugin} was not there.")
    click.echo(
        f"{place.script} stays: queued jobs name it, and it runs their own post-task scripts.\n"
        "Workers that mulligan disabled stay so. `mulligan status` lists them, and `mulligan host enable` still works."
    )


def set_worker(setup: Setup, name: str, reason: str) -> str:
    """An empty reason enables it. Returns the sentence to print."""
    if reason and not reason.startswith((BY_HAND, DISABLED)):
        reason = f"{BY_HAND}an admin: {reason}"
    if not (before := _site(setup).set_worker(name.strip(), reason)):
        raise MulliganError(f"Deadline has no Worker named {name.strip()!a}.")
    name = printable(before.name)
    if not (before.enabled or before.reason):
        raise MulliganError(f"{name} was disabled by someone else, and is unchanged. The Monitor can enable it.")
    if reason:
        return f"{name} is disabled."
    return f"{name} {'was not disabled' if before.enabled else 'is enabled'}, and its count of errors is cleared."


def review_farm(setup: Setup) -> list[Finding]:
    place, fix = placement_of(setup), "Run `mulligan install`"
    wanted = place_in(setup.config, Path(place.repository))
    if stale := stale_files(setup, wanted):
        findings = [Finding(f"{next(iter(stale))} is missing or out of date", fix)]
    else:
        findings = [Finding(f"{place.plugin} is up to date. Only the Monitor shows whether its State is enabled")]
    if not spool_is_open(place):
        findings.append(Finding(f"Workers cannot leave alerts in {place.spool}", fix))
    if setup.config.observe:
        findings.append(Finding("observe mode disables no Worker", f"Set `mode: enforce` in {setup.file}. {fix}"))
    if not setup.config.alerts.enabled:
        findings.append(Finding("no alert is sent", f"Add `alerts` to {setup.file}. {fix}", of_policies=True))
    try:
        findings.append(Finding(f"deadlinecommand lists {len(_site(setup).farm())} Workers"))
    except NoAnswer as error:
        findings.append(Finding(str(error), "Only `mulligan host` and `mulligan status` need it", of_policies=True))
    return findings


def _site(setup: Setup) -> DeadlineSite:
    return DeadlineSite(setup.config, Door(timeout_s=60))
