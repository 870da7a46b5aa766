"""The commands that show how things stand."""

import sys
from pathlib import Path

import click

from .options import json_option, need_root


@click.command()
@click.pass_obj
def doctor(folder: Path) -> None:
    """Exit 0 if failover is armed on every worker, or name the cause and the fix."""
    from .doctor import examine

    need_root()
    sys.exit(0 if examine(folder) else 1)


@click.command()
@json_option
@click.pass_obj
def status(folder: Path, as_json: bool) -> None:
    """Show the watcher, etcd and each worker."""
    from .status import show_status

    need_root()
    show_status(folder, as_json)


COMMANDS = (
    doctor,
    status,
)
