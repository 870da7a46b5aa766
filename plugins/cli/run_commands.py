"""The commands and options that only runs have."""

import re
import sys

import click

from ..common.errors import MulliganError
from ..local.options import FOLDER_VARIABLE, OUTCOMES, SETTINGS, Request, option_for
from .options import json_option

runs_dir_option = click.option(
    "--runs-dir",
    metavar="DIR",
    help=f"Where runs are kept.  [default: ${FOLDER_VARIABLE}, or ~/.local/state/mulligan/runs]",
)


def names_run(job: str, runs_dir: str | None) -> bool:
    """No scheduler's id has a slash, or begins with these letters."""
    if found := runs_dir is not None or bool(re.search(r"^(run|last$)|/", job.strip().lower())):
        _need_linux()
    return found


def _need_linux() -> None:
    if sys.platform != "linux":
        raise MulliganError("`mulligan run` works only on Linux. Here, use it in WSL, a container or a VM.")


@click.command(
    short_help="Run a command under an error policy, with no scheduler.",
    context_settings={
        "allow_interspersed_args": False,
        "token_normalize_func": lambda name: name.lower().replace("_", "-"),
    },
    epilog="\n\n".join(f"With {name}, {outcome}." for name, outcome in OUTCOMES.items()),
    params=[
        click.Option(
            [option_for(name)],
            type=setting.read,
            metavar="VALUE",
            help=f"{setting.meaning}. Write {setting.expects}.  [default: {setting.default or 'none'}]",
        )
        for name, setting in SETTINGS.items()
    ],
)
@runs_dir_option
@click.argument("command", metavar="[--] COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], runs_dir: str | None, **settings: str | None) -> None:
    """Run a command under an error policy, on this machine, with no scheduler."""
    _need_linux()
    from ..local.main import start

    start(Request(list(command), {name: value for name, value in settings.items() if value is not None}, runs_dir))


@click.command()
@click.option("--all", "everything", is_flag=True, help="Every finished run, and not only the last 20.")
@runs_dir_option
@json_option
def runs(everything: bool, runs_dir: str | None, as_json: bool) -> None:
    """List your runs, the latest last."""
    _need_linux()
    from .runs import list_runs

    list_runs(runs_dir, everything, as_json)


@click.command()
@click.argument("name", metavar="RUN")
@runs_dir_option
@json_option
def discard(name: str, runs_dir: str | None, as_json: bool) -> None:
    """End your retained or lost run, and delete its files."""
    _need_linux()
    from .runs import discard_run

    discard_run(name, runs_dir, as_json)
