"""The files that start the runner on a worker, and the checks that they work."""

import compileall
import encodings
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .config import Config
from .door import Door
from .paths import DOUBT_MARK, LAUNCH_DIR, LAUNCHER
from .rendering import render
from .scheduler import Finding

if TYPE_CHECKING:
    from .policy.rules import Snapshot

_BOOT = LAUNCH_DIR / "boot.py"
_PACKAGE = Path(__file__).parents[1]
_NOBODY = 65534
_SEATS = {"slurm": "SlurmSeat", "condor": "CondorSeat"}


def launcher_files(config: Config, site: "Snapshot") -> dict[Path, bytes]:
    if not config.runner:
        # Queued jobs still name it.
        return {LAUNCHER: render("runner/launch.sh", python=None).encode()} if LAUNCHER.exists() else {}
    # A Python that lacks one of these dies before it can hand the job on.
    libraries = re.findall(r"(/\S*libpython\S+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    needs = [_BOOT, os.__file__, encodings.__file__, *sorted(set(libraries))]
    seat = {"scheduler": config.scheduler, "seat": _SEATS[config.scheduler]}
    return {
        _BOOT: render("runner/boot.py", package=str(_PACKAGE), site=site, **seat).encode(),
        LAUNCHER: render("runner/launch.sh", python=sys.executable, boot=_BOOT, doubt=DOUBT_MARK, needs=needs).encode(),
    }


def prepare_worker(config: Config, door: Door) -> None:
    if not door.dry_run:
        # Jobs cannot write the bytecode, and would each compile the runner.
        for part in ("common", config.scheduler):
            compileall.compile_dir(_PACKAGE / part, quiet=2)
    if not os.path.lexists(folder := config.scratch_folder):
        # Slurm's Prolog makes each job's folder. Under HTCondor the job's user does.
        mode = 0o755 if config.scheduler == "slurm" else 0o1733
        door.act(folder, "make the folder for scratch", partial(_make_folder, folder, mode))


def review_worker(config: Config) -> list[Finding]:
    troubles = {}
    try:
        check = [sys.executable, "-IS", str(_BOOT)]
        subprocess.run(check, user=_NOBODY, group=_NOBODY, env={}, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        fix = f"Let every user read {sys.prefix} and {_PACKAGE}, and run `mulligan install` here"
        troubles["users cannot start the runner on this host, so its jobs have no error policy"] = fix
    if os.path.lexists(folder := config.scratch_folder) and (os.lstat(folder).st_uid or os.path.islink(folder)):
        troubles[f"{folder} is a link, or not root's"] = "Remove it, and run `mulligan install` here"
    if config.jobs.retain_dir and not os.path.isdir(config.jobs.retain_dir):
        troubles[f"jobs.retain_dir, {config.jobs.retain_dir}, is missing here"] = "Mount it, with mode 1777"
    return [Finding(text, fix, of_policies=True) for text, fix in troubles.items()]


def _make_folder(folder: str, mode: int) -> None:
    os.makedirs(folder)
    os.chmod(folder, mode)
