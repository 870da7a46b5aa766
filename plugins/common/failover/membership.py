"""Which hosts make up the etcd that mulligan runs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from ..config import Setup
from ..errors import MulliganError, NoAnswer
from ..keys import Keys, etcd_context
from .etcd import Etcd, Member

Reply = TypeVar("Reply")
_PATIENCE_S = 20
"""etcd refuses a change of members until they have all been connected for 5 s."""


class Joining(Struct, frozen=True):
    """A lease host that has this joins a running etcd. One that does not would found a new one."""

    member: int = 0
    format: int = 1


def joining_file(setup: Setup, name: str) -> Path:
    return Keys.of(setup).folder / f"host-{name}.joins"


def replace_member(setup: Setup, old: str, new: str) -> Joining:
    """It can be run again after an interruption. The old one goes first, or a dead one would count in the majority."""
    failover = setup.config.failover
    others = [host for host in failover.lease_hosts if host != old]
    urls = {host: f"https://{host}:{failover.ports.etcd_client}" for host in others}
    for host, url in urls.items():
        try:
            Etcd([url], etcd_context(setup), timeout_s=5).read_prefix("/mulligan/pulse")
        except NoAnswer as error:
            raise MulliganError(
                f"The other lease hosts must all work first, and {host} does not ({error}). Nothing was changed."
            ) from None
    etcd = Etcd(list(urls.values()), etcd_context(setup), timeout_s=5)

    def peer(host: str) -> list[str]:
        return [f"https://{host}:{failover.ports.etcd_peer}"]

    def swap() -> Member:
        members = etcd.members()
        if strays := [m.peer_urls[0] for m in members if m.peer_urls not in map(peer, (*failover.lease_hosts, new))]:
            raise MulliganError(f"etcd has a member that {setup.file} does not name: {strays[0]}. Name that as NEW.")
        for member in members:
            # A member has no name until it has run.
            if member.peer_urls == peer(old) and (member.name or old != new):
                etcd.remove_member(member.id)
        return next((m for m in etcd.members() if m.peer_urls == peer(new)), None) or etcd.add_member(peer(new))

    return Joining(_patiently(swap).id)


def _patiently(step: Callable[[], Reply]) -> Reply:
    deadline_s = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return step()
        except NoAnswer as error:
            if time.monotonic() > deadline_s:
                raise MulliganError(f"etcd did not take the change: {error}. Run this again.") from None
            time.sleep(0.5)
