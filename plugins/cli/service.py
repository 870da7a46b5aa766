"""`python -m mulligan.cli.service guard|watcher|clerk|alerts FOLDER`: one of the processes that `serve` supervises.

The config comes in the environment, as `serve` validated it, so that a restart does not depend on a later edit.
"""

import os
import sys
from functools import partial
from pathlib import Path

import msgspec

from ..common import audit
from ..common.config import Config, Setup
from ..common.door import Door
from ..common.errors import MulliganError
from ..common.paths import WORKER_MARK
from ..common.roles import local_roles
from .adapters import open_gate, open_jobs, open_listing, open_queue, open_repairs, open_worker

CONFIG_VARIABLE = "MULLIGAN_VALIDATED_CONFIG"


def encode_config(config: Config) -> str:
    return msgspec.json.encode(config, enc_hook=float).decode()


def _main(role: str, folder: str) -> None:
    config = msgspec.json.decode(os.environ[CONFIG_VARIABLE], type=Config, dec_hook=lambda kind, value: kind(value))
    setup, door = Setup(config, Path(folder)), Door(dry_run=config.observe)
    audit.start_recording(role, background=True)
    if role == "guard":
        from ..common.services.guard_service import run_guard

        run_guard(setup, open_worker(config, door))
    elif role == "clerk":
        from ..common.services.clerk_service import run_clerk

        watched = config.self_disable and WORKER_MARK.exists()
        run_clerk(setup, open_jobs(config, door), open_gate(config, door) if watched else None)
    elif role == "alerts":
        from ..common.alerts.raising import SPOOL_DIR, start_spooling
        from ..common.services.checkup import Checkup
        from ..common.services.sender_service import run_sender

        roles = local_roles(config, WORKER_MARK.exists())
        name = roles.controller or config.controller
        if config.scheduler == "deadline":
            from ..deadline.relay import Relay
            from ..deadline.repository import placement_of

            start_spooling(SPOOL_DIR)
            Relay((place := placement_of(setup)).shared_dir).start()
            run_sender(setup, SPOOL_DIR, Checkup(setup, name, roles.services(config), place.check_mounted).examine)
        else:
            listing = open_listing(config, door)
            run_sender(setup, SPOOL_DIR, Checkup(setup, name, roles.services(config), listing).examine)
    else:
        from ..common.alerts.raising import SPOOL_DIR, start_spooling
        from ..common.services.watcher_service import run_watcher

        if config.alerts.enabled:
            start_spooling(SPOOL_DIR)
        if config.scheduler == "slurm":
            from ..slurm.finished import FinishedJobs

            finished_since = FinishedJobs(door).since
        else:
            from ..condor import finished

            finished_since = partial(finished.finished_since, door)
        queue, jobs = open_queue(config, door), open_jobs(config, door)
        run_watcher(setup, queue, jobs, open_repairs(config, door), finished_since)


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except (MulliganError, OSError) as error:
        sys.exit(f"{sys.argv[1]}: {error}")
