"""What a host does for mulligan."""

import socket

from msgspec import Struct
from msgspec.structs import replace

from .config import Config


class Roles(Struct, frozen=True):
    controller: str | None
    """This host's name among the controllers."""
    worker: bool
    lease_host: str | None
    """This host's name in `lease_hosts`."""

    def services(self, config: Config) -> list[str]:
        """What `serve` runs here."""
        wanted_at_all = config.failover.enabled or config.runner
        wanted = {
            "alerts": self.controller and config.alerts.enabled,
            "etcd": self.lease_host,
            "watcher": self.controller and (wanted_at_all or observes_failures(config)),
            "guard": self.worker and wanted_at_all,
            "clerk": config.runner,
        }
        return [name for name, here in wanted.items() if here]


def observes_failures(config: Config) -> bool:
    """Whether it only observes, and would otherwise disable hosts that eat jobs."""
    return config.observe and replace(config, mode="enforce").self_disable


def local_roles(config: Config, worker: bool) -> Roles:
    lease_host = next(filter(is_this_host, config.failover.lease_hosts), None)
    return Roles(controller_name(config), worker, lease_host)


def controller_name(config: Config) -> str | None:
    return next(filter(is_this_host, config.controllers), None)


def is_same_host(one: str, other: str) -> bool:
    """In any letter case. Either may be the other without its domain."""
    one, other = one.lower(), other.lower()
    return one in (other, other.partition(".")[0]) or other == one.partition(".")[0]


def is_this_host(name: str) -> bool:
    """By host name, short or full, or else by an address of ours: clusters often name each network apart."""
    if is_same_host(name, socket.gethostname()):
        return True
    try:
        addresses = {info[4][0] for info in socket.getaddrinfo(name, None)}
    except socket.gaierror:
        return False
    import psutil  # here, because most commands need nothing else of it

    return any(entry.address in addresses for entries in psutil.net_if_addrs().values() for entry in entries)
