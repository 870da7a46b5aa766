"""The plugin's files in a Deadline repository. This runs on the admin's host, and is not shipped."""

import grp
import hashlib
import io
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from shutil import rmtree
from uuid import uuid4
from zipfile import ZipFile, ZipInfo

import msgspec
from msgspec import Struct

from ..common.config import Config, Setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.files import replace_file
from ..common.job_rules import snapshot_of
from ..common.rendering import render
from .folder import Folder
from .jobs import STUDIO_SCRIPT_KEY
from .ledger import SUCCESSES
from .share import SCRIPT_NAME, Share
from .trial import Farm

NAME = "Mulligan"
PACKAGE = Path(__file__).parents[1]
_FORMAT = 1
_SQUASHED_ROOT = 65534
_SHIPPED = {
    "common": ("__init__", "durations"),
    "common/policy": ("__init__", "attempts", "attributes", "blame"),
    "deadline": ("__init__", "events", "evidence", "folder", "jobs", "ledger", "share", "trial", "workers"),
}
_EVENTS = {
    "OnJobSubmitted": (["job"], ["job_submitted"]),
    "OnJobError": (["job", "task", "report"], ["apply_policy", "count_error"]),
    "OnSlaveStarted": (["name"], ["worker_started"]),
    "OnSlaveRendering": (["name", "job"], ["worker_busy"]),
    "OnSlaveIdle": (["name"], ["worker_idle"]),
    "OnHouseCleaning": ([], ["house_cleaning"]),
}
"""Each one's arguments, and the methods of `Events` that it calls."""


class Placement(Struct, frozen=True):
    """Where `install` put the plugin, as this host sees it."""

    repository: str
    shared_dir: str
    format: int = _FORMAT

    @property
    def plugin(self) -> Folder:
        return Folder(f"{self.repository}/custom/.", "events", NAME)  # with the dot, `custom` itself may be a link

    @property
    def script(self) -> Path:
        return Path(self.shared_dir, SCRIPT_NAME)

    def check_mounted(self) -> None:
        if not self.script.is_file():
            raise NoAnswer(f"{self.script} is missing. Is its share mounted?")


def place_in(config: Config, repository: Path) -> Placement:
    repository = Path(os.path.abspath(repository))
    if not (repository / "custom").is_dir():
        raise MulliganError(f"{repository} has no folder `custom`. Name the top of the Deadline repository, mounted.")
    place = Placement(str(repository), os.path.normpath(config.deadline.shared_dir or repository / "custom/mulligan"))
    if place.script.is_relative_to(place.plugin.path):
        raise MulliganError(f"deadline.shared_dir has to outlast an uninstall. Put it outside {place.plugin.path}.")
    return place


def placement_of(setup: Setup) -> Placement:
    file, fix = setup.folder / "deadline.json", "Run `mulligan install --repository DIR`"
    try:
        place = msgspec.json.decode(file.read_bytes(), type=Placement)
    except FileNotFoundError:
        raise MulliganError(f"The plugin has not been installed from this host. {fix}.") from None
    except msgspec.DecodeError:
        raise MulliganError(f"{file} is damaged. {fix}.") from None
    if place.format != _FORMAT:
        raise MulliganError(f"{file} is from another version of mulligan. {fix}.")
    return place


def changes(setup: Setup, place: Placement) -> dict[str, Callable[[], object]]:
    """By path, what `install` has yet to do. The entry file comes after all that it needs."""
    share, group = Share(place.shared_dir), setup.config.deadline.worker_group
    due: dict[str, Callable[[], object]] = {}
    try:
        writable = (0o2775, grp.getgrnam(group).gr_gid) if group else (0o1777, -1)
    except KeyError:
        raise MulliganError(f"deadline.worker_group: this host has no group named {group!a}.") from None
    folders = dict.fromkeys((place.plugin, Folder(place.shared_dir), share.orders), (0o755, -1))
    folders |= dict.fromkeys((share.workers, share.evidence, share.out, share.notes, share.alerts), writable)
    for folder, (mode, gid) in folders.items():
        if any(map(os.path.islink, (folder.path, os.path.join(*folder.parts[:2])))):
            raise MulliganError(f"{folder.path} is a link, or is in one. mulligan follows none: put a folder there.")
        if not _is_own(folder, mode, gid):
            due[folder.path] = partial(_make_own, folder, mode, gid)
    files = _files(setup.config, place)
    for (folder, name), content in files.items():
        if not os.path.isdir(folder.path) or folder.read(name, len(content) + 1) != content:
            due[f"{folder.path}/{name}"] = partial(_replace, folder, name, content)
    for name in place.plugin.names() if os.path.isdir(place.plugin.path) else ():
        if name.endswith(".zip") and name not in {name for _, name in files}:
            due[f"{place.plugin.path}/{name}"] = partial(place.plugin.remove, name)
    record, content = setup.folder / "deadline.json", msgspec.json.encode(place)
    if not record.exists() or record.read_bytes() != content:
        due[str(record)] = partial(replace_file, record, content)
    return due


def take_up(place: Placement, door: Door) -> bool:
    """False if it was not there. The post-task script stays, because queued jobs name it."""
    if found := os.path.lexists(place.plugin.path):
        # Linux resolves this path by the descriptor, so no link can be slipped in above the plugin.
        events = Folder(*place.plugin.parts[:-1])
        remove = partial(events.at, NAME, lambda name, at: rmtree(f"/proc/self/fd/{at}/{name}"))
        door.act(place.plugin.path, "remove the event plugin", remove)
    return found


def _files(config: Config, place: Placement) -> dict[tuple[Folder, str], bytes]:
    """New code gets a new name, so that no Worker loads half of each."""
    with ZipFile(code := io.BytesIO(), "w") as archive:
        for source in (f"{folder}/{name}.py" for folder, names in _SHIPPED.items() for name in names):
            archive.writestr(ZipInfo(source), (PACKAGE / source).read_bytes())
    package, farm = f"mulligan_{hashlib.sha256(code.getvalue()).hexdigest()[:12]}", _farm(config, place)
    script = {"successes": SUCCESSES, "evidence": Share("").evidence.path, "studio_script_key": STUDIO_SCRIPT_KEY}
    entry = {"folder": place.plugin.path, "package": package, "farm": farm, "events": _EVENTS}
    return {
        (Folder(place.shared_dir), SCRIPT_NAME): render("deadline/post-task.py", farm=farm, **script).encode(),
        (place.plugin, f"{package}.zip"): code.getvalue(),
        (place.plugin, f"{NAME}.py"): render(f"deadline/{NAME}.py", **entry).encode(),
        (place.plugin, f"{NAME}.param"): render(f"deadline/{NAME}.param", controller=config.controller).encode(),
    }


def _farm(config: Config, place: Placement) -> Farm:
    rules, hosts, folders = snapshot_of(config)["rules"], config.hosts, config.deadline.state_dirs
    if config.jobs.error_policy is None:
        del rules["error_policy"]  # Deadline's own behaviour stays, unless someone asks for another
    return {
        "observe": config.observe,
        "rule": hosts.rule,
        "limit": hosts.max_consecutive_failures,
        "max_disabled": hosts.max_disabled,
        "second_opinions": hosts.second_opinions,
        "alerts": config.alerts.enabled,
        "rules": rules,
        "shared_dir": place.shared_dir,
        "state_dirs": {"linux": folders.linux, "darwin": folders.macos, "win32": folders.windows},
    }


def _is_own(folder: Folder, mode: int, gid: int) -> bool:
    with suppress(FileNotFoundError):
        status = os.lstat(folder.path)
        ours = status.st_uid in (0, _SQUASHED_ROOT, os.geteuid()) and gid in (-1, status.st_gid)
        return ours and status.st_mode == stat.S_IFDIR | mode
    return False


def _make_own(folder: Folder, mode: int, gid: int) -> None:
    """A user may have made it first. Where the share squashes root, it stays the squashed account's."""

    def own(_: str, descriptor: int | None) -> None:
        with suppress(PermissionError):
            os.chown(descriptor or "", os.geteuid(), -1)
        os.chown(descriptor or "", -1, gid)
        os.chmod(descriptor or "", mode)

    with suppress(FileExistsError):
        os.makedirs(folder.parts[0], 0o755)
    reduce(lambda outer, name: outer.make(name, 0o755), folder.parts[1:], Folder(folder.parts[0])).at("", own)


def _replace(folder: Folder, name: str, content: bytes) -> None:
    folder.create(draft := f".{uuid4().hex}", content)
    folder.at(draft, lambda draft, at: os.replace(draft, name, src_dir_fd=at, dst_dir_fd=at))
