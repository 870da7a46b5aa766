"""The commands that run mulligan, and steer it while it runs."""

import sys
from pathlib import Path

import click

from .options import json_option, need_root


@click.command(short_help="Run this host's services in the foreground.")
@click.pass_obj
def serve(folder: Path) -> None:
    """Run this host's roles (watcher, guard, clerk, alerts, etcd) in the foreground."""
    from .serve import serve_host

    need_root()
    serve_host(folder)


@click.command()
@click.option("--reason", default="", help="Shown by `status` and `doctor`.")
@click.pass_obj
def pause(folder: Path, reason: str) -> None:
    """Stop all of mulligan's own action, across the cluster. Owners' error policies go on."""
    from .pause import throw_switch

    need_root()
    throw_switch(folder, True, reason)


@click.command()
@click.pass_obj
def unpause(folder: Path) -> None:
    """Undo `pause`."""
    from .pause import throw_switch

    need_root()
    throw_switch(folder, False)


@click.command(short_help="Show what observe mode would have done and saved.")
@json_option
@click.pass_obj
def report(folder: Path, as_json: bool) -> None:
    """Show what observe mode would have done, and the hours that it would have saved."""
    from .report import show_report

    need_root()
    show_report(folder, as_json)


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


@host.command(short_help="Let a worker that mulligan has out take jobs again.")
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


@alert.command("test", short_help="On the controller: send a message on each channel.")
@click.pass_obj
def test_alert(folder: Path) -> None:
    """On the controller: send a message on each channel, and show its answer."""
    from .alert import send_test

    need_root("reads secrets that only root may read")
    sys.exit(0 if send_test(folder) else 1)


COMMANDS = (
    serve,
    pause,
    unpause,
    report,
    host,
    alert,
)
