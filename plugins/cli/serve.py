"""`mulligan serve`."""

import fcntl
import os
import sys
from pathlib import Path

from msgspec.structs import replace

from ..common import audit
from ..common.errors import MulliganError
from ..common.failover.member import member_command
from ..common.paths import RUN_DIR, STATE_DIR, WORKER_MARK
from ..common.supervisor import supervise
from ..deadline.repository import placement_of
from .host import open_host
from .service import CONFIG_VARIABLE, encode_config


def serve_host(folder: Path) -> None:
    setup, _, roles = open_host(folder)
    if setup.config.scheduler == "deadline":
        placement_of(setup)  # the sender would find no spool
    roles = replace(roles, worker=roles.worker or WORKER_MARK.exists())
    commands = {
        name: member_command(setup, roles.lease_host)
        if name == "etcd" and roles.lease_host
        else [sys.executable, "-Im", "mulligan.cli.service", name, str(folder)]
        for name in roles.services(setup.config)
    }
    RUN_DIR.mkdir(mode=0o755, exist_ok=True)  # every HTCondor command reads the bar file in it
    STATE_DIR.mkdir(exist_ok=True)
    STATE_DIR.chmod(0o711)  # and the gate file in this one. All else in it is private
    lock = os.open(RUN_DIR / "serve.lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise MulliganError("`mulligan serve` already runs on this host.") from None
    os.environ[CONFIG_VARIABLE] = encode_config(setup.config)
    audit.start_recording("serve")
    audit.record("started", f"running {', '.join(commands) or 'nothing: this host has no role'}")
    supervise(commands)
