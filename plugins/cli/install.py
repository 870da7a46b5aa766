"""`mulligan install`."""

import hashlib
import json
import os
import sys
from functools import partial
from pathlib import Path

import click

from ..common import audit
from ..common.config import Config, Setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.failover.member import find_etcd
from ..common.files import replace_file
from ..common.launchers import prepare_worker
from ..common.paths import CONFIG_DIR, WORKER_MARK
from ..common.rendering import render
from ..common.roles import Roles
from ..common.scheduler import Fitting
from .deadline import refresh_repository
from .edits import Changes, Editor, pending
from .host import open_host
from .render import render_files
from .service import encode_config

UNIT = Path("/etc/systemd/system/mulligan.service")


def install_host(folder: Path, dry_run: bool) -> None:
    # Everything that can refuse comes before the first change.
    setup, site, roles = open_host(folder, dry_run)
    services = roles.services(setup.config)
    if setup.config.scheduler == "deadline":
        refresh_repository(setup, None, dry_run)
    if "etcd" in services:
        find_etcd()
    click.echo(f"Roles here: {', '.join(services) or 'no service to run'}.")
    audit.start_recording("install", keep=not dry_run)
    door, trouble = Door(dry_run, timeout_s=60), None
    fitting = None if setup.config.scheduler == "deadline" else open_fitting(setup.config, door)
    with Editor(door) as editor:
        running = fitting is not None and bool(pending(site.files(roles))) and fitting.is_running(roles)
        settings = pending(site.files(roles))  # anew: that answer can take seconds, in which the site may edit a file
        unit = pending({UNIT: _unit(setup)} if has_systemd() and services else {})
        if fitting:
            fitting.check(settings)
        reload = partial(fitting.reload, roles) if fitting and running else lambda: None
        confirm = partial(fitting.confirm, roles) if fitting and settings else lambda: None
        with editor.applying(settings | unit, reload, confirm):
            _prepare(setup, roles, door)
            try:
                site.activate(roles, changed=bool(settings) or editor.interrupted)
            except NoAnswer as error:
                if running:
                    raise MulliganError(f"The scheduler did not take the settings: {error}") from None
                trouble = error
            if has_systemd():
                _run_unit(door, wanted=bool(services), changed=bool(unit) or editor.interrupted)
    if not (settings or unit):
        click.echo("The files were up to date.")
    if roles.controller and (needed := _needed_elsewhere(setup.config, settings)):
        click.echo(f"If you copy slurm.conf to other hosts, first copy these from beside it: {'; '.join(needed)}.")
    if services and not has_systemd() and not dry_run:
        click.echo("systemd does not run here. Start `mulligan serve` as root, or restart it, and keep it running.")
    if trouble:
        raise MulliganError(
            f"The scheduler did not take the settings: {trouble}. It reads them when it starts; then run this again."
        )
    if dry_run:
        click.echo("Nothing was changed. Run it without --dry-run to install.")
    elif setup.config.observe and fitting:
        click.echo("Installed in observe mode. `mulligan report` shows what mulligan would have done.")
    elif fitting:
        click.echo("Installed. Once every host is done, run `mulligan doctor`.")


def render_host(folder: Path, target: Path) -> None:
    setup, site, roles = open_host(folder, dry_run=True)
    if setup.config.scheduler == "deadline":
        raise MulliganError("--render is for Slurm and HTCondor. Under Deadline, no file of the site's is edited.")
    fitting = open_fitting(setup.config, Door(dry_run=True, timeout_s=60))
    files = site.files(roles) | ({UNIT: _unit(setup)} if roles.services(setup.config) else {})
    fitting.check(files)
    render_files(target, files, fitting.without_us(roles) if setup.config.scheduler == "slurm" else {})


def open_fitting(config: Config, door: Door) -> Fitting:
    if config.scheduler == "slurm":
        from ..slurm.fitting import SlurmFitting

        return SlurmFitting(config, door)
    from ..condor.fitting import CondorFitting

    return CondorFitting(door)


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _needed_elsewhere(config: Config, written: Changes) -> list[str]:
    names = {path.name for path in written}
    needs = {"mulligan-task-prolog": "mulligan-task-prolog, to each node"}
    if config.other_controllers:
        needs["mulligan-job-submit.lua"] = "job_submit.lua and mulligan-job-submit.lua, to each controller"
    return [text for name, text in needs.items() if name in names]


def _prepare(setup: Setup, roles: Roles, door: Door) -> None:
    if roles.worker != WORKER_MARK.exists():
        mark = partial(replace_file, WORKER_MARK, b"", 0o600) if roles.worker else WORKER_MARK.unlink
        door.act(str(WORKER_MARK), "note whether this host is a worker", mark)
    if setup.config.runner and roles.worker:
        prepare_worker(setup.config, door)


def _run_unit(door: Door, wanted: bool, changed: bool) -> None:
    # Puppet or Ansible may have written it.
    changed = changed or "=yes" in door.read(["systemctl", "show", "--property=NeedDaemonReload", UNIT.name])
    if changed:
        door.change(["systemctl", "daemon-reload"], "load the unit")
    if wanted:
        door.change(["systemctl", "enable", UNIT.name], "start it at boot")
        door.change(["systemctl", "restart" if changed else "start", UNIT.name], "run the services")
    elif UNIT.exists():
        door.change(["systemctl", "disable", "--now", UNIT.name], "no service is left to run")


def _unit(setup: Setup) -> bytes:
    """It holds a digest of the config, the keys and the code, so that a change to any of them restarts the service."""
    digest = hashlib.sha256(encode_config(setup.config).encode())
    inputs = [*setup.folder.glob("keys/*"), *setup.folder.glob("deadline.json")]
    for file in sorted([*inputs, *Path(__file__).parents[1].rglob("*.py")]):
        digest.update(file.read_bytes())
    folder = [] if setup.folder == CONFIG_DIR else ["--config-dir", str(setup.folder)]
    command = [sys.executable, "-Im", "mulligan", *folder, "serve"]
    # The scheduler's commands are often outside systemd's PATH. Only root's folders that not every user can write stay.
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
