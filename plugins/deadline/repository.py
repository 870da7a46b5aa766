"""The plugin's files in a Deadline repository. This runs on the admin's host, and is not shipped."""

import hashlib
import os
import shutil
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from ..common.config import Config, Setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.files import replace_file
from ..common.job_rules import snapshot_of
from ..common.rendering import render
from .jobs import STUDIO_SCRIPT_KEY
from .ledger import SUCCESSES
from .snapshot import SCRIPT_NAME, SPOOL_NAME, FarmSnapshot

NAME = "Mulligan"
PACKAGE = Path(__file__).parents[1]
_FORMAT = 1
_SHIPPED = {
    "common": ("__init__", "durations"),
    "common/alerts": ("__init__", "alert", "spool"),
    "common/policy": ("__init__", "attempts", "attributes", "blame", "rules"),
    "deadline": ("__init__", "events", "evidence", "jobs", "ledger", "share", "snapshot", "trial", "workers"),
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
    def plugin(self) -> Path:
        return Path(self.repository, "custom", "events", NAME)

    @property
    def script(self) -> Path:
        return Path(self.shared_dir, SCRIPT_NAME)

    @property
    def spool(self) -> Path:
        return Path(self.shared_dir, SPOOL_NAME)

    def check_mounted(self) -> None:
        if not self.script.is_file():
            raise NoAnswer(f"{self.script} is missing. Is its share mounted?")


def place_in(config: Config, repository: Path) -> Placement:
    repository = Path(os.path.abspath(repository))
    if not (repository / "custom").is_dir():
        raise MulliganError(f"{repository} has no folder `custom`. Name the top of the Deadline repository, mounted.")
    shared_dir = os.path.normpath(config.deadline.shared_dir or repository / "custom" / "mulligan")
    place = Placement(str(repository), shared_dir)
    if place.script.is_relative_to(place.plugin):
        raise MulliganError(f"deadline.shared_dir has to outlast an uninstall. Put it outside {place.plugin}.")
    return place


def placement_of(setup: Setup) -> Placement:
    file, fix = _record(setup), "Run `mulligan install --repository DIR`"
    try:
        place = msgspec.json.decode(file.read_bytes(), type=Placement)
    except FileNotFoundError:
        raise MulliganError(f"The plugin has not been installed from this host. {fix}.") from None
    except msgspec.DecodeError:
        raise MulliganError(f"{file} is damaged. {fix}.") from None
    if place.format != _FORMAT:
        raise MulliganError(f"{file} is from another version of mulligan. {fix}.")
    return place


def stale_files(setup: Setup, place: Placement) -> dict[Path, bytes]:
    files = _files(setup, place)
    return {path: content for path, content in files.items() if not path.is_file() or path.read_bytes() != content}


def lay_down(setup: Setup, place: Placement, door: Door) -> bool:
    """Whether anything had to change."""
    files, stale = _files(setup, place), stale_files(setup, place)
    _refuse_links(place, [*files, place.spool])
    for path, content in stale.items():
        door.act(str(path), "write", partial(replace_file, path, content))
    if closed := not spool_is_open(place):
        door.act(str(place.spool), "let every Worker leave alerts", partial(_open_spool, place.spool))
    for old in place.plugin.glob("mulligan_*"):
        if not any(path.is_relative_to(old) for path in files):
            door.act(str(old), "remove older code", partial(shutil.rmtree, old))
    return bool(stale) or closed


def take_up(place: Placement, door: Door) -> bool:
    """False if it was not there. The post-task script stays, because queued jobs name it."""
    _refuse_links(place, [place.plugin])
    if not place.plugin.exists():
        return False
    door.act(str(place.plugin), "remove the event plugin", partial(shutil.rmtree, place.plugin))
    return True


def spool_is_open(place: Placement) -> bool:
    return place.spool.is_dir() and place.spool.stat().st_mode & 0o070 == 0o070


def _files(setup: Setup, place: Placement) -> dict[Path, bytes]:
    """The entry file comes after all that it needs. New code gets a new folder, so no Worker loads half of each."""
    sources = [f"{folder}/{name}.py" for folder, names in _SHIPPED.items() for name in names]
    code = {source: (PACKAGE / source).read_bytes() for source in sources}
    folder = f"mulligan_{hashlib.sha256(b''.join(code.values())).hexdigest()[:12]}"
    farm = _snapshot(setup.config, place)
    script = {"state_dirs": farm["state_dirs"], "successes": SUCCESSES, "studio_script_key": STUDIO_SCRIPT_KEY}
    entry = {"name": NAME, "code": folder, "farm": farm, "events": _EVENTS, "load": render("deadline/load.py")}
    return {
        place.script: render("deadline/post-task.py", **script).encode(),
        **{place.plugin / folder / source: content for source, content in code.items()},
        place.plugin / f"{NAME}.py": render(f"deadline/{NAME}.py", **entry).encode(),
        place.plugin / f"{NAME}.param": render(f"deadline/{NAME}.param", controller=setup.config.controller).encode(),
        _record(setup): msgspec.json.encode(place),
    }


def _snapshot(config: Config, place: Placement) -> FarmSnapshot:
    jobs, hosts, folders = snapshot_of(config), config.hosts, config.deadline.state_dirs
    if config.jobs.error_policy is None:
        del jobs["rules"]["error_policy"]  # Deadline's own behaviour stays, unless someone asks for another
    return {
        "observe": config.observe,
        "rule": hosts.rule,
        "limit": hosts.max_consecutive_failures,
        "max_disabled": hosts.max_disabled,
        "second_opinions": hosts.second_opinions,
        "jobs": jobs,
        "shared_dir": place.shared_dir,
        "state_dirs": {"linux": folders.linux, "darwin": folders.macos, "win32": folders.windows},
    }


def _record(setup: Setup) -> Path:
    return setup.folder / "deadline.json"


def _refuse_links(place: Placement, paths: list[Path]) -> None:
    """Many farms let every user write to the repository."""
    tops = (Path(place.repository, "custom"), Path(place.shared_dir))
    for part in {part for path in paths for part in (path, *path.parents)}:
        if (any(top in part.parents for top in tops) or part == tops[0] / "mulligan") and part.is_symlink():
            raise MulliganError(f"{part} is a link, which mulligan does not follow. Put the real thing there.")


def _open_spool(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    # Not sticky: where the share squashes root, the sender could not remove what it has sent.
    folder.chmod(0o777)
