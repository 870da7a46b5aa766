"""`mulligan uninstall`."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import psutil

from ..common import audit
from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.failover.fence import Fence, Pens
from ..common.failover.guard_notes import GuardNotes, Tracked
from ..common.failover.store import open_store
from ..common.notebook import Notebook
from ..common.paths import CONFIG_DIR, DOUBT_MARK, LAUNCH_DIR, LOG_DIR, RUN_DIR, STATE_DIR, WORKER_MARK
from ..common.policy.records import Stage
from ..common.policy.verdicts import Fate
from ..common.roles import Roles, local_roles
from .adapters import open_site, open_worker
from .deadline import uninstall_repository
from .edits import Editor, pending, read
from .install import UNIT, has_systemd, open_fitting
from .options import need_root

_GUARD_NOTES, _PENS = RUN_DIR / "guard.json", RUN_DIR / "fence.json"
_STOP_S = 60


def uninstall_host(folder: Path, dry_run: bool, force: bool) -> None:
    setup, door = load_setup(folder), Door(dry_run, timeout_s=60)
    if setup.config.scheduler == "deadline":
        uninstall_repository(setup, dry_run)
        # Anyone who may write the repository can take the plugin out, from any config folder.
        if os.geteuid() == 0 and (folder == CONFIG_DIR or os.fsencode(folder) in (read(UNIT) or b"")):
            _remove_unit(door)
        return
    need_root("changes the scheduler's configuration")
    site = open_site(setup.config, door)
    roles = local_roles(setup.config, WORKER_MARK.exists() or site.is_worker())
    fitting, verdicts = open_fitting(setup.config, door), _verdicts(setup)
    if not force:
        _refuse_to_strand(roles, verdicts)

    audit.start_recording("uninstall", keep=not dry_run)
    with Editor(door) as editor:
        changes = pending(fitting.without_us(roles))
        fitting.check(changes)
        running = fitting.is_running(roles)
        with editor.applying(changes, lambda: fitting.reload(roles) if running else None):
            if running:
                fitting.reload(roles)
        # First, so that nothing of ours drains a node or moves a job after the steps below.
        _remove_unit(door)
        _stop_serve(door)
        _settle_frozen(setup, door, force)
        try:
            notes = fitting.hand_back(roles, {host for host, cleared in verdicts.items() if cleared})
        except NoAnswer as error:
            raise MulliganError(
                f"The files are restored and the service is stopped, but {error}. "
                "Run this again once the scheduler answers, to give back its hosts and jobs."
            ) from None
        for mark in (mark for mark in (WORKER_MARK, DOUBT_MARK, _GUARD_NOTES, _PENS) if mark.exists()):
            door.act(str(mark), "remove", mark.unlink)
    click.echo("This would stay:" if dry_run else "mulligan is uninstalled here. This stays:")
    for note in (*notes, *_kept(setup)):
        click.echo(f"- {note}")


def _kept(setup: Setup) -> list[str]:
    places = {
        LAUNCH_DIR: "the runner, for jobs submitted so far. Once they have ended, it and the package can go",
        Path(setup.config.scratch_folder): "running jobs' scratch, and files that could not be saved elsewhere",
        setup.folder: "the config and the keys",
        STATE_DIR: "the history, and any data of etcd's",
        LOG_DIR: "the audit record",
    }
    kept = [f"{place}: {what}." for place, what in places.items() if place.exists()]
    return [*kept, "Users' retained files. Nothing deletes them from now on."]


def _verdicts(setup: Setup) -> dict[str, bool]:
    """By host that has any, whether its old copies are known to be gone. etcd may have been uninstalled first."""
    if setup.config.failover.enabled:
        with suppress(MulliganError, OSError):
            records = open_store(setup, timeout_s=2).read_all().items()
            return {host: all(v.stage is Stage.CLEARED for v in r.verdicts) for host, r in records if r.verdicts}
    return {}


def _refuse_to_strand(roles: Roles, verdicts: dict[str, bool]) -> None:
    lost = sorted(host for host, cleared in verdicts.items() if not cleared)
    if lost and (roles.controller or roles.lease_host):
        raise MulliganError(
            f"Lost, and perhaps with frozen copies of moved jobs: {', '.join(lost)}. Without this host they could "
            "thaw and run twice. Wait until `mulligan status` shows none as lost, or power them off and add --force."
        )
    if frozen := _frozen(_guard_notes()):
        raise _still_frozen(frozen)


def _settle_frozen(setup: Setup, door: Door, force: bool) -> None:
    """The guard has stopped, and has thawed what it safely could."""
    notes = _guard_notes()
    if not (frozen := _frozen(notes)):
        return
    if not force:
        raise _still_frozen(frozen)
    fence = Fence(Notebook(_PENS, Pens))
    moved = [job for job in frozen if notes.fate(job) is not Fate.RUN]

    def settle(job: Tracked) -> None:
        deadline_s = time.monotonic() + _STOP_S
        while True:
            try:
                return fence.kill(job.start) if job in moved else fence.thaw(job.start)
            except NoAnswer:
                if time.monotonic() > deadline_s:
                    raise

    for job in frozen:
        door.act(job.name, "end the old copy" if job in moved else "thaw", partial(settle, job))
    if moved:
        open_worker(setup.config, door).release([job.start for job in moved])


def _guard_notes() -> GuardNotes:
    return Notebook(_GUARD_NOTES, GuardNotes).load()


def _frozen(notes: GuardNotes) -> list[Tracked]:
    return [job for job in notes.tracked.values() if job.frozen and not job.killed]


def _still_frozen(jobs: list[Tracked]) -> MulliganError:
    return MulliganError(
        f"Frozen on this host: {', '.join(job.name for job in jobs)}. The guard thaws or ends them once it runs and "
        "reaches the cluster (`mulligan install` starts it); then run this again. --force ends those known to have "
        "moved, and thaws the others, which may then run twice."
    )


def _remove_unit(door: Door) -> None:
    if not UNIT.exists():
        return
    if has_systemd():
        door.change(["systemctl", "disable", "--now", UNIT.name], "stop the service")
    door.act(str(UNIT), "remove", UNIT.unlink)
    if has_systemd():
        door.change(["systemctl", "daemon-reload"], "forget the unit")


def _stop_serve(door: Door) -> None:
    """One that was started by hand. It is known by its lock, which only root can open."""
    lock = RUN_DIR / "serve.lock"
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied, FileNotFoundError):
            # By the file and not by its name, which is the same in a container on this host.
            opened = process.open_files() if "serve" in process.cmdline() else ()
            if any(lock.samefile(f"/proc/{process.pid}/fd/{file.fd}") for file in opened):
                door.act(f"SIGTERM to mulligan serve ({process.pid})", "stop the service", partial(_end, process))


def _end(process: psutil.Process) -> None:
    process.terminate()
    deadline_s = time.monotonic() + _STOP_S
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline_s:
            raise MulliganError(f"`mulligan serve` ({process.pid}) does not stop. End it, and run this again.")
        time.sleep(0.1)
