"""Where our settings go, so that they load after the site's, whose values they build on."""

import re
import shutil
from pathlib import Path

from ..common.door import Door
from ..common.errors import MulliganError
from ..common.rendering import render
from .tools import setting


def has_condor() -> bool:
    """A lease host need not have HTCondor at all."""
    return shutil.which("condor_config_val") is not None


def own_files(door: Door) -> tuple[Path, Path]:
    """The usual one, and the one beside its folder for a host that loads other files after that."""
    if not (folders := re.findall(r"[^,\s]+", setting(door, "LOCAL_CONFIG_DIR"))):
        raise MulliganError("HTCondor has no LOCAL_CONFIG_DIR here. Set it, for example to /etc/condor/config.d.")
    return Path(folders[-1], "99-zz-mulligan.conf"), Path(folders[-1]).with_name("mulligan-last.conf")


def sources(door: Door) -> list[Path]:
    """The files that HTCondor reads, in order."""
    lines = door.read(["condor_config_val", "-config"]).splitlines()
    return [path for line in lines if line[:1].isspace() and (path := Path(line.strip())).is_file()]


def place(door: Door, settings: bytes) -> dict[Path, bytes]:
    """HTCondor reads LOCAL_CONFIG_DIR by name, and then LOCAL_CONFIG_FILE."""
    usual, last = own_files(door)
    listed = setting(door, "LOCAL_CONFIG_FILE")
    local = {Path(name) for name in re.findall(r"[^,\s]+", listed)} - {last}
    later = (path for path in sources(door) if path in local or (path.parent == usual.parent and path > usual))
    # A command in place of the list cannot be added to.
    if listed.endswith("|") or not (any(later) or last.exists()):
        return {usual: settings}
    return {last: settings, usual: render("condor-last.conf", last=last).encode()}
