"""`mulligan host disable` and `mulligan host enable`."""

import re
import time
from pathlib import Path

import click

from ..common import audit
from ..common.blame.by_hand import obey
from ..common.calls.endpoint import Request
from ..common.calls.hearings import Order
from ..common.calls.watchers import Watchers
from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.policy.blame import BY_HAND
from ..common.printable import printable
from ..common.roles import is_same_host, is_this_host
from .adapters import open_gate, open_listing
from .host import open_host
from .options import admin_name

_PICK_UP_S = 70


def disable_host(folder: Path, typed: str, reason: str) -> None:
    _order(folder, typed, printable(f"{BY_HAND}{admin_name()}: {reason.strip()[:200] or 'no reason was given'}"))


def enable_host(folder: Path, typed: str) -> None:
    _order(folder, typed, "")


def _order(folder: Path, typed: str, reason: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", wanted := typed.strip().lower(), re.ASCII):
        raise MulliganError(f"{typed!a} is not a host's name. Name one worker.")
    if (setup := load_setup(folder)).config.scheduler == "deadline":
        from .deadline import set_worker

        click.echo(set_worker(setup, typed.strip(), reason))
        return
    setup, _, roles = open_host(folder)
    names, _ = open_listing(setup.config, door := Door(timeout_s=30))()
    matches = [name for name in names if is_same_host(wanted, name)]
    name = matches[0] if len(matches) == 1 else typed.strip()
    gate = open_gate(setup.config, door, name)
    if not (gate.reaches_any_host or setup.config.self_disable):
        raise MulliganError("hosts.rule or jobs.runner is off, so START has no clause of mulligan's.")
    if gate.reaches_any_host or (roles.worker and is_this_host(name.lower())):
        audit.start_recording("host")
        click.echo(obey(gate, reason))
    elif len(matches) != 1:
        raise MulliganError(f"The scheduler lists {len(matches)} workers named {name}. Run this on that worker.")
    else:
        click.echo(_pass_on(setup, name, reason))


def _pass_on(setup: Setup, name: str, reason: str) -> str:
    """A worker listens on nothing, so the order waits at the watcher until the worker calls."""
    watcher, deadline_s = Watchers(setup).by_name[setup.config.controller], time.monotonic() + _PICK_UP_S
    order = watcher.call("/order", Request(name, order=Order("", reason)), Order)
    while time.monotonic() < deadline_s:
        try:
            order = watcher.call("/order", Request(name, order=order), Order)
        except NoAnswer:
            time.sleep(1)
        if order.failed:
            raise MulliganError(order.result)
        if order.result:
            return order.result
    raise MulliganError(f"{name} has not called the watcher for {_PICK_UP_S} s, and is unchanged. Run this there.")
