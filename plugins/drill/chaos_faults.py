"""Inflicts one fault on a lab's host, and heals it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psutil

from ..common.config import Ports
from .chaos_plan import Kind
from .cluster import Cluster
from .lab import Host, LabError, wait_for

_SPINNERS = 2
_GUARD_BACK_S = 20


def broken(cluster: Cluster, host: Host, kind: Kind) -> AbstractContextManager[None]:
    """The fault lasts as long as the `with`."""
    etcd, head = Ports().etcd_client, cluster.head.address
    ways: dict[Kind, Callable[[], AbstractContextManager[None]]] = {
        Kind.POWER_LOSS: lambda: _off(cluster, host),
        Kind.CUT: lambda: _cut(host),
        Kind.FLAPPING: lambda: _cut(host),
        Kind.CUT_FROM_ETCD: lambda: _blocked(host, f"tcp dport {etcd}", f"tcp sport {etcd}"),
        Kind.CUT_FROM_CONTROLLER: lambda: _blocked(host, f"ip saddr {head}", f"ip daddr {head}"),
        Kind.KILLED_GUARD: lambda: _without_guard(cluster, host),
        Kind.KILLED_WATCHER: lambda: _killed(host, "watcher"),
        Kind.KILLED_ETCD: lambda: _killed(host, "/usr/bin/etcd"),
        Kind.BUSY_CPU: lambda: _busy(host),
        Kind.UNGUARDED_CUT: lambda: _unguarded_cut(cluster, host),
    }
    return ways[kind]()


@contextmanager
def _off(cluster: Cluster, host: Host) -> Iterator[None]:
    host.power_off()
    yield
    with _until_guarded(cluster, host):
        cluster.power_on(host)


@contextmanager
def _cut(host: Host) -> Iterator[None]:
    host.cut_cable()
    yield
    host.heal_cable()


@contextmanager
def _blocked(host: Host, *rules: str) -> Iterator[None]:
    drops = "".join(f"{rule} drop; " for rule in rules)
    chains = "".join(f"chain {way} {{ type filter hook {way} priority 0; {drops}}}\n" for way in ("input", "output"))
    host.run("nft", "-f", "-", input=f"table ip chaos {{\n{chains}}}\n")
    yield
    host.run("nft", "delete", "table", "ip", "chaos")


@contextmanager
def _killed(host: Host, word: str) -> Iterator[None]:
    """`serve` is stopped meanwhile, or it would start the service again at once."""
    service, supervisor = wait_for(lambda: _service(host, word), f"{word} on {host.name}")
    supervisor.suspend()
    with suppress(psutil.NoSuchProcess):
        service.kill()
    yield
    supervisor.resume()


@contextmanager
def _without_guard(cluster: Cluster, host: Host) -> Iterator[None]:
    with _until_guarded(cluster, host), _killed(host, "guard"):
        yield


@contextmanager
def _unguarded_cut(cluster: Cluster, host: Host) -> Iterator[None]:
    with _without_guard(cluster, host), _cut(host):
        yield


@contextmanager
def _busy(host: Host) -> Iterator[None]:
    for _ in range(_SPINNERS):
        host.start("busy", "sh", "-c", "while :; do :; done")
    yield
    for process in host.processes("busy"):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def _until_guarded(cluster: Cluster, host: Host) -> Iterator[None]:
    """Holds the host's next fault back until a new guard is up, since a cut before that would be an unguarded one."""
    since = time.time()
    yield

    def guarded() -> bool:
        return any(e.time > since and (e.host, e.kind) == (host.name, "leased") for e in cluster.events())

    if cluster.installed:
        with suppress(LabError):
            wait_for(guarded, f"the guard of {host.name}", _GUARD_BACK_S, every_s=0.5)


def _service(host: Host, word: str) -> tuple[psutil.Process, psutil.Process] | None:
    """With its supervisor."""
    for process in host.processes("mulligan"):
        with suppress(psutil.NoSuchProcess):
            if word in process.cmdline() and (parent := process.parent()) and "serve" in parent.cmdline():
                return process, parent
    return None
