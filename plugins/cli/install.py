"""`mulligan install`."""

import difflib
import hashlib
import json
import os
import sys
from functools import partial
from pathlib import Path

import click

from ..common import audit
from ..common.config import Setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.failover.member import find_etcd
from ..common.files import replace_file
from ..common.launchers import prepare_worker
from ..common.paths import CONFIG_DIR, WORKER_MARK
from ..common.rendering import render
from .deadline import refresh_repository
from .host import open_host
from .service import encode_config

_UNIT = Path("/etc/systemd/system/mulligan.service")


def install_host(folder: Path, dry_run: bool) -> None:
    # Everything that can refuse comes before the first change.
    setup, site, roles = open_host(folder, dry_run)
    services = roles.services(setup.config)
    if setup.config.scheduler == "deadline":
        refresh_repository(setup, None, dry_run)
    if "etcd" in services:
        find_etcd()
    files = site.files(roles)
    systemd = Path("/run/systemd/system").is_dir()
    if systemd and services:
        files[_UNIT] = _unit(setup)
    changes = {path: content for path, content in files.items() if _read(path) != content}

    click.echo(f"Roles here: {', '.join(services) or 'no service to run'}.")
    audit.start_recording("install", keep=not dry_run)
    door = Door(dry_run, timeout_s=60)
    for path, content in changes.items():
        if dry_run:
            click.echo(_diff(path, content), nl=False)
        door.act(str(path), "write", partial(replace_file, path, content, 0o755 if content[:2] == b"#!" else 0o644))
    if roles.worker != WORKER_MARK.exists():
        mark = partial(replace_file, WORKER_MARK, b"", 0o600) if roles.worker else WORKER_MARK.unlink
        door.act(str(WORKER_MARK), "note whether this host is a worker", mark)
    if setup.config.runner and roles.worker:
        prepare_worker(setup.config, door)
    trouble = None
    try:
        site.activate(roles, changed=bool(changes.keys() - {_UNIT}))
    except NoAnswer as error:
        trouble = error
    if systemd:
        _run_unit(door, wanted=bool(services), changed=_UNIT in changes)
    if not changes:
        click.echo("The files were up to date.")
    if services and not systemd:
        click.echo("systemd does not run here. Start `mulligan serve` as root, or restart it, and keep it running.")
    if trouble:
        raise MulliganError(
            f"The scheduler did not take the settings: {trouble}. It reads them when it starts; then run this again."
        )


def _run_unit(door: Door, wanted: bool, changed: bool) -> None:
    if changed:
        door.change(["systemctl", "daemon-reload"], "load the unit")
    if wanted:
        door.change(["systemctl", "enable", _UNIT.name], "start it at boot")
        door.change(["systemctl", "restart" if changed else "start", _UNIT.name], "run the services")
    elif _UNIT.exists():
        door.change(["systemctl", "disable", "--now", _UNIT.name], "no service is left to run")


def _unit(setup: Setup) -> bytes:
    """It holds a digest of the config, the keys and the code, so that a change to any of them restarts the service."""
    digest = hashlib.sha256(encode_config(setup.config).encode())
    inputs = [*setup.folder.glob("keys/*"), *setup.folder.glob("deadline.json")]
    for file in sorted([*inputs, *Path(__file__).parents[1].rglob("*.py")]):
        digest.update(file.read_bytes())
    folder = [] if setup.folder == CONFIG_DIR else ["--config-dir", str(setup.folder)]
    command = [sys.executable, "-Im", "mulligan", *folder, "serve"]
    # The scheduler's commands are often outside systemd's PATH. Only folders that root alone can write are kept.
    path = [entry for entry in os.environ.get("PATH", os.defpath).split(":") if _is_roots(Path(entry))]
    variables = {name: os.environ[name] for name in ("SLURM_CONF", "CONDOR_CONFIG") if name in os.environ}
    variables |= {"PATH": ":".join(path), "MULLIGAN_DIGEST": digest.hexdigest()[:16]}
    environment = [_unit_word(f"{name}={value}") for name, value in variables.items()]
    return render("mulligan.service", command=" ".join(map(_unit_word, command)), environment=environment).encode()


def _is_roots(folder: Path) -> bool:
    if not folder.is_absolute() or not folder.is_dir():
        return False
    statuses = (part.stat() for part in (folder, *folder.parents))
    return all(status.st_uid == 0 and not status.st_mode & 0o002 for status in statuses)


def _unit_word(word: str) -> str:
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _diff(path: Path, content: bytes) -> str:
    old, new = (text.decode(errors="replace").splitlines() for text in (_read(path) or b"", content))
    return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, str(path), str(path), lineterm=""))
