"""A suspect host's look at itself. A probe that hangs or cannot run proves nothing: it may be ours that is broken."""

import logging
import os
import re
import shlex
import signal
import stat
import subprocess
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from .. import audit
from ..config import Hosts

_WRITE = (
    # The file is opened once, as a new one, so no link that is put in its place is followed.
    'f=$(mktemp -u -p "$1" .mulligan-probe.XXXXXXXXXX) || exit; trap \'rm -f "$f"\' EXIT; '
    'dd if=/dev/zero of="$f" bs=64K count=1 conv=excl,fsync status=none || exit; '
    # Root can use the reserved blocks, and jobs cannot. A file system with no fixed size reports no blocks at all.
    'case $(stat -f -c "%a %b" "$1") in "0 0") ;; "0 "*) echo it is full; exit 1;; esac'
)
_NETWORK_KINDS = re.compile("nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|panfs|wekafs")
_PLAIN = ("env", "LC_ALL=C")
_NOT_FOR_ROOT = re.compile("Permission denied|not permitted|[Kk]ey (has|not|was)")
"""A file server that squashes root, or wants a ticket, is working."""
_CANNOT_RUN = (126, 127)


def probe_host(settings: Hosts, scratch: Iterable[str], workdirs: Iterable[str]) -> str:
    """What is wrong, or nothing."""
    table, timeout_s = _read_table("/proc/self/mounts"), settings.probe_timeout
    expected = {
        place for place, kind, options in _read_table("/etc/fstab") if not re.search("noauto|automount", options)
    }
    # Only names that root chose are touched. A job's folder just picks among them.
    known = expected | {place for place, kind, _ in table if _NETWORK_KINDS.fullmatch(kind)}
    wanted = {*map(os.path.normpath, settings.mounts), *(mount_of(folder, known) for folder in workdirs)} - {""}
    for mount in sorted(wanted):
        # Looking inside it first lets an automounter do its work.
        if (trouble := _run([*_PLAIN, "stat", "--file-system", "--format=", f"{mount}/."], timeout_s)) is None:
            continue
        trouble = "" if _NOT_FOR_ROOT.search(trouble) else trouble
        if trouble or os.path.realpath(mount) not in {place for place, *_ in _read_table("/proc/self/mounts")}:
            return f"{mount} is unusable: {trouble}" if trouble else f"{mount} is not mounted"
    for folder in scratch:
        trouble = _run([*_PLAIN, "sh", "-c", _WRITE, "sh", folder], timeout_s) if os.path.lexists(folder) else ""
        if trouble and not _NOT_FOR_ROOT.search(trouble):
            return f"{folder} cannot be written: {trouble}"
    command = shlex.split(settings.health_command)
    trouble = _run(command, timeout_s) if command else ""
    return f"{os.path.basename(command[0])} says: {trouble}" if trouble else ""


def is_roots(folder: str) -> bool:
    """For a name in a place such as /var/tmp, which any user can take once a clean-up has removed ours."""
    with suppress(OSError):
        return (status := os.lstat(folder)).st_uid == 0 and stat.S_ISDIR(status.st_mode)
    return False


def mount_of(folder: str, mounts: Collection[str]) -> str:
    """By the text alone."""
    return max((mount for mount in mounts if f"{folder}/".startswith(f"{mount}/")), key=len, default="")


def _read_table(file: str) -> list[tuple[str, str, str]]:
    """Each mount's place, kind and options."""
    lines = []
    with suppress(OSError):
        lines = [line.split() for line in Path(file).read_text(errors="replace").splitlines()]
    rows = (words for words in lines if len(words) > 3 and words[0][0] != "#" and words[1][0] == "/")
    return [(os.path.normpath(words[1].replace("\\040", " ")), words[2], words[3]) for words in rows]


def _run(argv: Sequence[str], timeout_s: float) -> str | None:
    """Its complaint if it fails, and None if that is unknown. One that hangs on a disk may never end."""
    try:
        with open(os.memfd_create("probe"), "rb") as output:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", start_new_session=True
            )
            try:
                code = process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
            output.seek(0)
            said = output.read(4096).decode(errors="replace").strip().partition("\n")[0]
        if code in _CANNOT_RUN or code < 0:
            raise OSError(said or f"it ended with status {code}")
    except (OSError, subprocess.TimeoutExpired) as error:
        why = f"no answer in {timeout_s:g} s" if isinstance(error, subprocess.TimeoutExpired) else error
        audit.record("trouble", f"the probe with {argv[0]} proves nothing: {why}", logging.WARNING)
        return None
    return re.sub("[^ -~]", "?", said)[-160:] or f"exit code {code}" if code else ""
