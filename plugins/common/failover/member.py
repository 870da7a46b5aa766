"""The command line of the etcd member on a lease host."""

import shutil

from ..config import Setup
from ..errors import MulliganError
from ..keys import HOST_COMMON_NAME, Keys
from ..notebook import Notebook
from ..paths import STATE_DIR
from .addresses import listen_address
from .membership import Joining, joining_file


def find_etcd() -> str:
    if program := shutil.which("etcd"):
        return program
    raise MulliganError("This is a lease host, but it has no `etcd` command. On Debian: apt install etcd-server")


def member_command(setup: Setup, name: str) -> list[str]:
    failover, keys = setup.config.failover, Keys.of(setup)
    client_port, peer_port = failover.ports.etcd_client, failover.ports.etcd_peer
    address = listen_address(name, failover.lease_hosts)
    address = f"[{address}]" if ":" in address else address
    joined = Notebook(joining_file(setup, name), Joining).load().member
    tls = {"cert-file": keys.host(name), "key-file": keys.host(name), "trusted-ca-file": keys.authority}
    tls_flags = {f"{side}{flag}": value for side in ("", "peer-") for flag, value in tls.items()}
    flags = tls_flags | {
        "client-cert-auth": "true",
        "peer-client-cert-auth": "true",
        "peer-cert-allowed-cn": HOST_COMMON_NAME,
        "name": name,
        # etcd refuses the data of a member that it has dropped, which this host may have been.
        "data-dir": STATE_DIR / (f"etcd-{joined:x}" if joined else "etcd"),
        "initial-cluster-state": "existing" if joined else "new",
        "listen-client-urls": f"https://{address}:{client_port}",
        "advertise-client-urls": f"https://{name}:{client_port}",
        "listen-peer-urls": f"https://{address}:{peer_port}",
        "initial-advertise-peer-urls": f"https://{name}:{peer_port}",
        "initial-cluster": ",".join(f"{host}=https://{host}:{peer_port}" for host in failover.lease_hosts),
        "initial-cluster-token": "mulligan",
        # Half of etcd's default: renewals stall for up to twice this when the leader is lost.
        "election-timeout": 500,
        "heartbeat-interval": 100,
        "pre-vote": "true",
        # No one reads old revisions, and thousands of guards that rewrite their terms would fill the quota with them.
        "auto-compaction-retention": "1m",
        "snapshot-count": 10000,
        "logger": "zap",
        "log-level": "error",
    }
    return [find_etcd(), *(f"--{flag}={value}" for flag, value in flags.items())]
