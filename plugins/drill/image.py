"""The root file system that every lab host boots from: Debian with the schedulers and etcd. It is built once."""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import MulliganError


class Release(NamedTuple):
    suite: str
    python: str
    has_condor: bool
    idle_cgroup_plugin: str
    """What keeps Slurm from using cgroups. 22.05 must load a plugin, and v1 does nothing until it is asked to."""


_RELEASES = {
    "12": Release("bookworm", "3.11", has_condor=False, idle_cgroup_plugin="cgroup/v1"),
    "13": Release("trixie", "3.13", has_condor=True, idle_cgroup_plugin="disabled"),
}
_CHOSEN = os.environ.get("MULLIGAN_LAB_DEBIAN", "").strip() or "13"
# A wrong choice is refused when an image is wanted. Every other command imports this file too.
RELEASE = _RELEASES.get(_CHOSEN, _RELEASES["13"])
HOME = Path(os.environ.get("MULLIGAN_LAB_HOME", "/var/cache/mulligan"))
VENV = "opt/mulligan"
SITE_PACKAGES = f"{VENV}/lib/python{RELEASE.python}/site-packages"
USERS = ("user1", "user2")
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_PACKAGES = ["condor"] if RELEASE.has_condor else []
_PACKAGES += ["slurmctld slurmd slurm-client munge etcd-server python3-venv iproute2 nftables procps tini"]
_CUSTOMIZE = f"""
mount -t proc proc /proc
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get update
export DEBIAN_FRONTEND=noninteractive
apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {" ".join(_PACKAGES)}
apt-get clean
for user in {" ".join(USERS)}; do useradd --create-home "$user"; done
python3 -m venv --without-pip /{VENV}
mkdir /shared
"""

Progress = Callable[[str], None]


def need_programs(**packages: str) -> None:
    """Takes each program's Debian package."""
    if missing := {package for program, package in packages.items() if not shutil.which(program)}:
        raise MulliganError(f"The drill needs more programs. On Debian: apt install {' '.join(sorted(missing))}")


def ensure_image(progress: Progress = lambda line: None) -> Path:
    if _CHOSEN not in _RELEASES:
        raise MulliganError(f"MULLIGAN_LAB_DEBIAN is {_CHOSEN!r}. The lab can boot Debian {' or '.join(_RELEASES)}.")
    requirements = [
        requirement.partition(";")[0]
        for requirement in importlib.metadata.requires("mulligan") or ()
        if "extra" not in requirement or (RELEASE.has_condor and "condor" in requirement)
    ]
    image = HOME / f"image-{hashlib.sha256(repr((_CUSTOMIZE, requirements)).encode()).hexdigest()[:12]}"
    # The image's set-uid programs are not for this machine's users.
    HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (HOME / f"{image.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            need_programs(debootstrap="debootstrap", unshare="util-linux")
            draft = HOME / f"draft-{image.name}"
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _build(draft, requirements, progress)
                draft.rename(image)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return image


def _build(root: Path, requirements: list[str], progress: Progress) -> None:
    step("1/4 Debian", ["debootstrap", "--variant=minbase", RELEASE.suite, str(root)], progress)
    shutil.copy("/etc/hosts", root / "etc/hosts")
    step("2/4 schedulers", chroot(root, "sh", "-ec", _CUSTOMIZE), progress)
    # This machine's pip, because it has the settings that reach a package index from here.
    pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts"]
    target = [f"--python-version={RELEASE.python}", f"--target={root / SITE_PACKAGES}"]
    step("3/4 libraries", [*pip, *target, *requirements], progress)
    step("4/4 compiling", chroot(root, "python3", "-m", "compileall", "-q", "-j0", f"/{SITE_PACKAGES}"), progress)


def chroot(root: Path, *argv: str) -> list[str]:
    proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    variables = [f"{name}={value}" for name, value in (ENVIRONMENT | proxies).items()]
    return ["chroot", str(root), "env", "-i", *variables, *argv]


def step(title: str, argv: Sequence[str], progress: Progress) -> None:
    """In namespaces of its own, so that no mount or process outlives an interrupted build."""
    isolated = ["unshare", "--mount-proc", "--pid", "--fork", "--kill-child", *argv]
    lines: list[str] = []
    progress(f"{title}: starting")
    with subprocess.Popen(
        isolated,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line.strip())
                progress(f"{title}: {lines[-1]}")
        except BaseException:
            process.send_signal(signal.SIGKILL)
            raise
    if process.returncode:
        raise MulliganError("\n".join([f"Building the image failed at step {title}:", *lines[-15:]]))
