"""`mulligan lease-host replace`."""

import re
import socket
from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import replace

from ..common.authority import issue_missing_keys, need_signing_key
from ..common.config import Config, Setup
from ..common.config_file import load_setup, parse_config
from ..common.errors import MulliganError
from ..common.failover.membership import Joining, joining_file, replace_member
from ..common.files import replace_file
from ..common.keys import Keys
from ..common.notebook import Notebook


def replace_lease_host(folder: Path, old: str, new: str) -> None:
    setup, old, new = load_setup(folder), old.strip().lower(), new.strip().lower()
    hosts = setup.config.failover.lease_hosts
    if old not in hosts:
        raise MulliganError(f"{old!r} is not in failover.lease_hosts ({', '.join(hosts) or 'empty'}) of {setup.file}.")
    if new in hosts and new != old:
        raise MulliganError(f"{new} is a lease host already. Name another host.")
    need_signing_key(setup)
    content, config = with_lease_host(setup.file.read_bytes(), old, new)
    try:
        socket.getaddrinfo(new, None)
    except OSError:
        raise MulliganError(f"{new} has no address here. Write it as `hostname` prints it on that host.") from None
    Notebook(joining_file(setup, new), Joining).save(replace_member(setup, old, new))
    issue_missing_keys(Setup(config, folder))
    replace_file(setup.file, content)  # last, so that the same command finishes an interrupted one
    if old != new:
        joining_file(setup, old).unlink(missing_ok=True)
        if old not in config.controllers:
            Keys.of(setup).host(old).unlink(missing_ok=True)
    click.echo(
        f"etcd has dropped {old}, and waits for {new}. Until that runs, it has one member fewer to spare.\n"
        f"Next: `mulligan export DIR --host {new}`. Copy DIR's files into {folder} there, and run `mulligan install`."
    )
    if old != new:
        click.echo(f"Then copy {setup.file} to every other host, and run `mulligan install` on each, and here.")


def with_lease_host(content: bytes, old: str, new: str) -> tuple[bytes, Config]:
    """The file with that one word changed, and what it then says."""
    before, text = parse_config(content, "mulligan.yaml"), content.decode(errors="surrogateescape")
    hosts = tuple(new if host == old else host for host in before.failover.lease_hosts)
    wanted = replace(before, failover=replace(before.failover, lease_hosts=hosts))
    for word in re.finditer(rf"(?<![\w.-]){re.escape(old)}(?![\w.-])", text, re.IGNORECASE):
        edited = (text[: word.start()] + new + text[word.end() :]).encode(errors="surrogateescape")
        with suppress(MulliganError):
            if parse_config(edited, "mulligan.yaml") == wanted:
                return edited, wanted
    raise MulliganError(f"Cannot put {new!r} for {old} in mulligan.yaml. Is it a host's name, and the file UTF-8?")
