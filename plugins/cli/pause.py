"""`mulligan pause` and `mulligan unpause`."""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from ..common.calls.endpoint import WatcherClient
from ..common.calls.switch import SWITCH_FILE, Switch, Switchboard, SwitchNotes
from ..common.config import Setup
from ..common.errors import KeysRefused, MulliganError, NoAnswer, Refused
from ..common.failover.store import Store, member_urls, open_store
from ..common.notebook import Notebook
from ..common.policy.records import Stage
from ..common.printable import printable
from .host import open_keys
from .options import admin_name

MOST_REASON_LETTERS = 200
_Keeper = Callable[[Switch | None], Switch]
"""Takes a switch, if one is given, and returns the latest that it has."""


def throw_switch(folder: Path, paused: bool, reason: str = "") -> None:
    """It asks the scheduler nothing, because that may be what is broken."""
    setup, roles = open_keys(folder)
    if setup.config.scheduler == "deadline":
        raise MulliganError("On Deadline, disable the Mulligan event plugin in the Monitor, or set `mode: observe`.")
    if len(reason := " ".join(reason.split())) > MOST_REASON_LETTERS:
        raise MulliganError(f"The reason is too long. Keep it to {MOST_REASON_LETTERS} characters.")
    keepers: dict[str, _Keeper] = {
        f"the watcher on {name}": partial(_tell_watcher, WatcherClient(setup, name), name == roles.controller)
        for name in setup.config.controllers
    }
    store = open_store(setup, timeout_s=0.7) if setup.config.failover.enabled else None
    if store:
        keepers["etcd"] = partial(_tell_etcd, store, len(member_urls(setup)))
    known, troubles = _tell_all(keepers, None)
    last = max(known, key=lambda switch: switch.serial, default=Switch())
    unchanged = last.paused == paused and not reason and not troubles
    # The time orders it after a switch that only a silent keeper has.
    switch = last if unchanged else Switch(max(time.time_ns(), last.serial + 1), paused, _note(reason))
    taken, troubles = _tell_all(keepers, switch)
    if not taken:
        raise MulliganError(f"Nothing took the order. {_show(troubles)} Run it on {setup.config.controller}.")
    if paused:
        click.echo(f"mulligan {'was already' if unchanged else 'is'} paused {switch.note}\nUndo: mulligan unpause")
    else:
        click.echo("mulligan was not paused." if unchanged else "mulligan acts again.")
    if paused and store and "etcd" not in troubles:
        _show_open_verdicts(store)
    _explain(setup, troubles)


def _note(reason: str) -> str:
    who = f"{admin_name()}@{socket.gethostname()}"
    return printable(f"by {who} at {time.strftime('%Y-%m-%d %H:%M:%S %Z')}" + (f": {reason}" if reason else ""))


def _tell_all(keepers: dict[str, _Keeper], switch: Switch | None) -> tuple[list[Switch], dict[str, str]]:
    answers, troubles = [], {}
    with ThreadPoolExecutor(len(keepers)) as pool:
        for name, call in {name: pool.submit(keeper, switch) for name, keeper in keepers.items()}.items():
            try:
                answers.append(call.result())
            except NoAnswer as error:
                troubles[name] = str(error)
    return answers, troubles


def _tell_watcher(watcher: WatcherClient, is_here: bool, switch: Switch | None) -> Switch:
    try:
        return watcher.switch(switch)
    except Refused as error:
        if not is_here or isinstance(error, KeysRefused):
            raise
    kept = Switchboard(Notebook(SWITCH_FILE, SwitchNotes)).adopt(switch)
    with suppress(Refused):  # it may have started, and read the file, meanwhile
        return watcher.switch(switch)
    return kept


def _tell_etcd(store: Store, members: int, switch: Switch | None) -> Switch:
    for _ in range(members - 1):
        with suppress(NoAnswer):
            return store.offer_switch(switch or Switch())
    return store.offer_switch(switch or Switch())


def _show_open_verdicts(store: Store) -> None:
    with suppress(NoAnswer):
        for host, record in store.read_all().items():
            for verdict in (verdict for verdict in record.verdicts if verdict.forced):
                frozen = f", and the old copy of {verdict.labels} frozen," * (verdict.stage is not Stage.CLEARED)
                click.echo(f"{host} was lost before the pause. It stays out{frozen} until `mulligan unpause`.")


def _explain(setup: Setup, troubles: dict[str, str]) -> None:
    if not troubles:
        return
    if list(troubles) == ["etcd"]:
        click.echo(f"{_show(troubles)} The watcher tells the guards, and etcd once that is back.")
    elif setup.config.failover.enabled and "etcd" not in troubles:
        click.echo(f"{_show(troubles)} It takes the order from etcd when it is back.")
    else:
        raise MulliganError(f"{_show(troubles)} Run this again on that host, or when it is back.")


def _show(troubles: dict[str, str]) -> str:
    return " ".join(f"No word from {name} ({trouble})." for name, trouble in troubles.items())
