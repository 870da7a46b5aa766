"""`mulligan status`."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import msgspec

from ..common.config import Setup
from ..common.errors import NoAnswer
from ..common.printable import printable
from .host import open_keys
from .status_table import status_lines
from .survey import take_survey

_SHORTEST_REST_S = 2
_REST_PER_WORK = 10
"""A forgotten `--watch` must not keep a large scheduler busy."""


def show_status(folder: Path, as_json: bool, unfolded: bool, watch: bool) -> None:
    setup, _ = open_keys(folder)
    report = partial(_report, setup, as_json, unfolded)
    if not watch:
        click.echo(report())
        return
    with suppress(KeyboardInterrupt):
        _keep_showing(report, as_json)


def _report(setup: Setup, as_json: bool, unfolded: bool) -> str:
    if setup.config.scheduler == "deadline":
        return _farm_report(setup, as_json)
    survey = take_survey(setup)
    if as_json:
        return msgspec.json.format(msgspec.json.encode(survey)).decode()
    return "\n".join(status_lines(setup.config.scheduler, survey, unfolded))


def _farm_report(setup: Setup, as_json: bool) -> str:
    from ..deadline.site import read_farm

    farm, mode = read_farm(setup), setup.config.mode
    if as_json:
        return msgspec.json.format(msgspec.json.encode({"mode": mode, "workers": farm})).decode()
    rows = [(worker.name, worker.reason) for worker in farm if worker.reason]
    summary = f"deadline: mulligan has {len(rows)} of {len(farm)} Workers out; mode: {mode}"
    rows += [(worker.name, f"to be {worker.order}d at the next house cleaning") for worker in farm if worker.order]
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([summary, *(printable(f"{name:{width}}  {text}") for name, text in rows)])


def _keep_showing(report: Callable[[], str], as_json: bool) -> None:
    while True:
        began_s = time.monotonic()
        try:
            text = report()
        except NoAnswer as error:
            click.echo(f"Error: {error}", err=True)
        else:
            click.echo(msgspec.json.format(text, indent=0) if as_json else _frame(text))
        time.sleep(max(_SHORTEST_REST_S, _REST_PER_WORK * (time.monotonic() - began_s)))


def _frame(text: str) -> str:
    """On a terminal it replaces the one before, and is cut so that the summary stays in sight."""
    lines = [time.strftime("%Y-%m-%d %H:%M:%S"), *text.split("\n")]
    if not sys.stdout.isatty():
        return "\n".join([*lines, ""])
    click.clear()
    columns, room = shutil.get_terminal_size()
    for count, line in enumerate(lines):
        room -= 1 + max(0, len(click.unstyle(line)) - 1) // columns
        if room < 2:
            return "\n".join([*lines[:count], f"... {len(lines) - count} more line(s)"])
    return "\n".join(lines)
