"""The commands that show how things stand."""

import sys
from pathlib import Path

import click

from .options import json_option, need_root


@click.command(short_help="Check the installation, and name each fault and its fix.")
@click.option(
    "--nagios", is_flag=True, help="Print one line, and exit 0 (OK), 1 (warning), 2 (critical) or 3 (unknown)."
)
@click.pass_obj
def doctor(folder: Path, nagios: bool) -> None:
    """Check the installation, and name each fault and its fix.

    It exits 0 if failover is armed on every worker or, on Deadline, if the plugin is up to date and enforcing.
    Otherwise it exits 1. A `warn` line does not change that.
    """
    from .doctor import examine, examine_for_nagios

    if nagios:
        sys.exit(int(examine_for_nagios(folder)))
    need_root()
    sys.exit(0 if examine(folder) else 1)


@click.command(short_help="Show the workers, trouble first.")
@click.option("--all", "unfolded", is_flag=True, help="A row for each worker.")
@click.option("--watch", is_flag=True, help="Show it afresh every few seconds. With --json, one line each time.")
@json_option
@click.pass_obj
def status(folder: Path, unfolded: bool, watch: bool, as_json: bool) -> None:
    """Show the watcher, etcd and the workers, trouble first. On Deadline, show the disabled Workers."""
    from .status import show_status

    need_root()
    show_status(folder, as_json, unfolded, watch)


@click.command(short_help="Show what mulligan did on this host, and why.")
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option("--since", metavar="WHEN", default="", help="Such as 2h, today, 14:30 or '2026-03-01 14:30'.")
@click.option("--host", metavar="NAME", default="", help="Only the entries that name this host.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="The last N.  [default: 50; all with --since]")
@click.option("-f", "--follow", is_flag=True, help="Go on with new entries.")
@json_option
def log(words: tuple[str, ...], since: str, host: str, lines: int | None, follow: bool, as_json: bool) -> None:
    """Show what mulligan did on this host, and why: the entries that have each TEXT, in any letter case."""
    from .log import show_log

    need_root("reads a record that only root may read")
    show_log(words, since, host, lines, follow, as_json)


@click.command()
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Replace this .prom file, for node_exporter's textfile collector.",
)
@click.pass_obj
def metrics(folder: Path, output: Path | None) -> None:
    """Print metrics for Prometheus."""
    from .metrics import export_metrics

    need_root()
    export_metrics(folder, output)


@click.command(short_help="Print the script that makes Tab complete these commands.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete these commands.

    \b
    mulligan completion bash > /etc/bash_completion.d/mulligan
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "mulligan", "_MULLIGAN_COMPLETE").source())


COMMANDS = (
    doctor,
    status,
    log,
    metrics,
    completion,
)
