"""The commands that make the config and the keys."""

from pathlib import Path

import click

from .options import need_root


@click.command()
@click.argument("scheduler", type=click.Choice(["slurm", "condor", "deadline"], case_sensitive=False))
@click.option("--lease-hosts", metavar="A,B,C", help="Three or five hosts to run etcd. Failover needs them.")
@click.option("--observe", is_flag=True, help="Record what would be done, and change nothing.")
@click.pass_obj
def init(folder: Path, scheduler: str, lease_hosts: str | None, observe: bool) -> None:
    """On the controller: write mulligan.yaml and the keys."""
    from .init import init_controller

    need_root("writes keys that only root may read")
    init_controller(folder, scheduler, lease_hosts, observe)


@click.command(short_help="Write the config and the keys that another host needs.")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--host", metavar="NAME", help="Add the key of this lease host or other controller.")
@click.pass_obj
def export(folder: Path, directory: Path, host: str | None) -> None:
    """Write what a worker, or a lease host, needs in its /etc/mulligan."""
    from .init import export_files

    need_root()
    export_files(folder, directory, host)


@click.group()
def keys() -> None:
    """The keys that hosts know each other by."""


@keys.command()
@click.pass_obj
def renew(folder: Path) -> None:
    """On the controller: issue every key afresh, for ten years. Jobs can keep running."""
    from .init import renew_controller_keys

    need_root("writes keys that only root may read")
    renew_controller_keys(folder)


@click.group("lease-host")
def lease_host() -> None:
    """The hosts that run etcd."""


@lease_host.command(short_help="On the controller: put NEW in the place of OLD.")
@click.argument("old")
@click.argument("new")
@click.pass_obj
def replace(folder: Path, old: str, new: str) -> None:
    """On the controller: put NEW in the place of OLD, which may be dead. They are the same after a lost disk."""
    from .lease_hosts import replace_lease_host

    need_root("writes keys that only root may read")
    replace_lease_host(folder, old, new)


COMMANDS = (
    init,
    export,
    keys,
    lease_host,
)
