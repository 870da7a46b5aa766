"""`mulligan host lost`."""

from pathlib import Path

import click

from ..common.calls.watchers import Watchers
from ..common.errors import MulliganError, NoAnswer
from .host import open_keys


def declare_lost(folder: Path, typed: str) -> None:
    setup, _ = open_keys(folder)
    if setup.config.scheduler == "deadline":
        raise MulliganError("On Deadline, mulligan moves no task. Requeue that Worker's tasks in the Monitor.")
    if not setup.config.failover.enabled or setup.config.observe:
        raise MulliganError("Failover is off, or only observes, so mulligan moves no job. See `mulligan doctor`.")
    troubles = []
    for name, watcher in Watchers(setup).by_name.items():
        try:
            click.echo(f"{name}: {watcher.declare_lost(typed.strip())}")
        except NoAnswer as error:
            troubles.append(f"{name}: {str(error).partition('503: ')[2] or error}")
    if troubles:
        raise MulliganError("; ".join(troubles) + ".")
