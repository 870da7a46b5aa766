"""The one address that a server of ours listens on."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress

from ..errors import MulliganError


def listen_address(name: str, peers: Iterable[str]) -> str:
    """What `name` means to the other hosts. Debian maps a host's own name to 127.0.1.1, which none of them can use."""
    own = _resolve(name)
    if not own:
        raise MulliganError(f"{name} has no address. Add it to DNS or /etc/hosts, or correct it in mulligan.yaml.")
    if routable := [address for address in own if not ipaddress.ip_address(address).is_loopback]:
        return routable[0]
    for address in (address for peer in peers for address in _resolve(peer)):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        if not ipaddress.ip_address(address).is_loopback:
            with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
                route.connect((address, 9))  # sends nothing
                return str(route.getsockname()[0])
    return own[0]


def _resolve(name: str) -> list[str]:
    """IPv4 first."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return []
    return [str(info[4][0]) for info in sorted(found, key=lambda info: info[0])]
