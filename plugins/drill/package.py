"""Puts the mulligan that is running now on the lab's hosts."""

import fcntl
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

from .image import HOME, SITE_PACKAGES, VENV

_COMPILE = f'mount --bind "$1" "$2/mnt" && exec chroot "$2" python3 -Im compileall -qq -d /{SITE_PACKAGES} /mnt'


def install_package(root: Path) -> None:
    """Into a root made from the image."""
    ignore = shutil.ignore_patterns("__pycache__")
    for package, place in (("mulligan", "mulligan"), ("mulligan.templates", "mulligan/templates")):
        shutil.copytree(str(files(package)), root / SITE_PACKAGES / place, ignore=ignore, dirs_exist_ok=True)
    command = root / "usr/local/bin/mulligan"
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(f'#!/bin/sh\nexec /{VENV}/bin/python -Im mulligan "$@"\n')
    command.chmod(0o755)


def add_bytecode(root: Path, image: Path) -> None:
    """As pip would. It is kept for the next lab, so that only the files that have changed are compiled."""
    cache, packages = HOME / "bytecode", root / SITE_PACKAGES
    with (HOME / "bytecode.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.copytree(packages, cache, dirs_exist_ok=True)
        subprocess.run(["unshare", "--mount", "sh", "-c", _COMPILE, "sh", cache, image], timeout=300, check=False)
        for folder in cache.rglob("__pycache__"):
            if (place := packages / folder.relative_to(cache)).parent.is_dir():
                shutil.copytree(folder, place)
