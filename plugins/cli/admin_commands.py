"""The commands that run mulligan, and steer it while it runs."""

import sys
from pathlib import Path

import click

from .options import need_root


@click.command()
@click.pass_obj
def serve(folder: Path) -> None:
    """Run this host's roles (watcher, guard, clerk, alerts, etcd) in the foreground."""
    from .serve import serve_host

    need_root()
    serve_host(folder)


@click.group()
def host() -> None:
    """Tell mulligan about a worker."""


@host.command()
@click.argument("name")
@click.pass_obj
def lost(folder: Path, name: str) -> None:
    """Move this worker's jobs now, because you know that it is off."""
    from .host_lost import declare_lost

    need_root()
    declare_lost(folder, name)


@host.command()
@click.argument("name")
@click.option("--reason", default="", help="Shown by the scheduler.")
@click.pass_obj
def disable(folder: Path, name: str, reason: str) -> None:
    """Give this worker no new jobs. Those that run there finish."""
    from .host_gate import disable_host

    need_root()
    disable_host(folder, name, reason)


@host.command()
@click.argument("name")
@click.pass_obj
def enable(folder: Path, name: str) -> None:
    """Undo mulligan's disabling of this worker, and clear its count of failures."""
    from .host_gate import enable_host

    need_root()
    enable_host(folder, name)


@click.group()
def alert() -> None:
    """Email and Slack."""


@alert.command("test")
@click.pass_obj
def test_alert(folder: Path) -> None:
    """On the controller: send a message on each channel, and show its answer."""
    from .alert import send_test

    need_root("reads secrets that only root may read")
    sys.exit(0 if send_test(folder) else 1)


COMMANDS = (
    serve,
    host,
    alert,
)
