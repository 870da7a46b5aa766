"""`mulligan init` and `mulligan export`."""

import socket
from pathlib import Path

import click

from ..common.authority import issue_missing_keys, renew_keys
from ..common.config import Config, Setup
from ..common.config_file import load_setup, parse_config
from ..common.errors import MulliganError
from ..common.failover.membership import joining_file
from ..common.files import claim_folder, replace_file
from ..common.keys import Keys
from ..common.rendering import render


def init_controller(folder: Path, scheduler: str, lease_hosts: str | None, observe: bool) -> None:
    """Run again, it keeps the file and issues only the keys that are missing."""
    if scheduler == "deadline" and lease_hosts:
        raise MulliganError("Deadline requeues the tasks of a stalled Worker by itself. Leave out --lease-hosts.")
    text = render(
        "mulligan.yaml",
        scheduler=scheduler,
        controller=socket.gethostname(),
        mode="observe" if observe else "enforce",
        lease_hosts=(lease_hosts or "").replace(",", " ").split(),
    )
    setup = Setup(parse_config(text.encode(), "--lease-hosts"), folder)
    if setup.file.exists():
        asked, setup = setup.config, load_setup(folder)
        _refuse_disagreement(setup, asked, lease_hosts is not None)
        click.echo(f"Kept {setup.file}")
    else:
        replace_file(setup.file, text.encode())
        click.echo(f"Wrote {setup.file}")
    if scheduler == "deadline":
        click.echo("Next: put your `alerts` in it, and run `mulligan install --repository DIR`.")
        return
    for file in issue_missing_keys(setup):
        click.echo(f"Wrote {file}")
    if not setup.config.failover.enabled:
        click.echo("Failover is off until failover.lease_hosts names three hosts. Lease tuning works without them.")
    click.echo(
        "Next: `mulligan export DIR` for the workers, and `mulligan export DIR --host NAME` for each lease host.\n"
        f"Copy DIR's files into {folder} on each, and run `mulligan install` there and here."
    )


def _refuse_disagreement(setup: Setup, asked: Config, hosts_given: bool) -> None:
    kept = setup.config
    differences = {
        "scheduler": asked.scheduler != kept.scheduler,
        "failover.lease_hosts": hosts_given and set(asked.failover.lease_hosts) != set(kept.failover.lease_hosts),
        "mode": asked.observe and not kept.observe,
    }
    for key, differs in differences.items():
        if differs:
            raise MulliganError(f"{setup.file} exists, with another {key}. Edit it there, and run this again.")


def renew_controller_keys(folder: Path) -> None:
    setup = load_setup(folder)
    if setup.config.scheduler == "deadline":
        raise MulliganError("On Deadline, mulligan has no keys.")
    for file in renew_keys(setup):
        click.echo(f"Renewed {file}")
    click.echo(
        "Old and new keys accept each other, so hosts can follow in any order, until the old ones expire.\n"
        "Next: `mulligan export DIR` for the workers, and `mulligan export DIR --host NAME` for each host with a key.\n"
        f"Copy DIR's files into {folder} on each, and run `mulligan install` there and here."
    )
    if setup.config.failover.etcd:
        click.echo("The files that failover.etcd names are your own, and were not renewed.")


def export_files(folder: Path, directory: Path, host: str | None) -> None:
    setup = load_setup(folder)
    if setup.config.scheduler == "deadline":
        raise MulliganError("Deadline's Workers need no files. Run `mulligan install --repository DIR` here.")
    keys, lease_hosts = Keys.of(setup), setup.config.failover.lease_hosts
    files = [setup.file, keys.authority, keys.client]
    if host is not None:
        if (name := host.strip().lower()) not in (*lease_hosts, *setup.config.other_controllers):
            raise MulliganError(
                f"{host!r} is not in failover.lease_hosts ({', '.join(lease_hosts) or 'empty'}) of {setup.file}. "
                "Nor is it in other_controllers. For a worker, leave out --host."
            )
        files.append(keys.host(name))
        files += filter(Path.exists, [joining_file(setup, name)])
    if missing := [file for file in files if not file.exists()]:
        raise MulliganError(f"{missing[0]} is missing. Run `mulligan init` again on {setup.config.controller}.")
    _claim(directory, {file.relative_to(folder) for file in files})
    for file in files:
        replace_file(directory / file.relative_to(folder), file.read_bytes(), 0o644 if file == setup.file else 0o600)
    click.echo(f"Wrote {directory}. Copy its files into {folder} on {host or 'each worker'}, keeping their modes.")


def _claim(directory: Path, names: set[Path]) -> None:
    """Keys go only where no user can read or redirect them, and never beside another host's."""
    claim_folder(directory)
    claim_folder(directory / "keys", 0o700)
    for path in directory.rglob("*"):
        if path.is_symlink() or (not path.is_dir() and path.relative_to(directory) not in names):
            raise MulliganError(f"{directory} already holds {path.relative_to(directory)}. Name a new folder.")
