"""The cgroup freezer, v1 and v2."""

import os
import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

V2 = ""
V1_FREEZER = "freezer"


class Cgroup(Struct, frozen=True):
    path: str

    @property
    def _switch(self) -> tuple[Path, str, str]:
        v2 = Path(self.path, "cgroup.freeze")
        return (v2, "1", "0") if v2.exists() else (Path(self.path, "freezer.state"), "FROZEN", "THAWED")

    @property
    def can_freeze(self) -> bool:
        return self._switch[0].exists()

    @property
    def frozen(self) -> bool:
        file, _, off = self._switch
        return file.read_text().strip() != off

    def freeze(self) -> None:
        file, on, _ = self._switch
        _write(file, on)

    def thaw(self) -> None:
        file, _, off = self._switch
        _write(file, off)

    def adopt(self, pid: int) -> None:
        _write(Path(self.path, "cgroup.procs"), str(pid))

    def family(self) -> list["Cgroup"]:
        """This one and all below it, deepest first."""
        return [Cgroup(folder) for folder, _, _ in os.walk(self.path, topdown=False)]

    def pids(self) -> set[int]:
        pids: set[int] = set()
        for group in self.family():
            with suppress(OSError):  # removed meanwhile
                pids.update(map(int, Path(group.path, "cgroup.procs").read_text().split()))
        return pids - {0}  # 0 stands for a process of another pid namespace

    def remove(self) -> None:
        """As far as it is empty."""
        for group in self.family():
            with suppress(OSError):
                os.rmdir(group.path)


def _write(file: Path, text: str) -> None:
    with suppress(FileNotFoundError, ProcessLookupError), file.open("r+") as stream:
        stream.write(text)


class Hierarchies:
    """The mounted hierarchies, by controller. V2 is one of them."""

    def __init__(self) -> None:
        self.mounts: dict[str, tuple[str, str]] = {}
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            mount, _, system = line.partition(" - ")
            root, place = mount.split()[3:5]
            kind, *_, options = system.split()
            for name in [V2] if kind == "cgroup2" else options.split(",") if kind == "cgroup" else []:
                self.mounts.setdefault(name, (root.rstrip("/"), place))

    def paths_of(self, pid: int) -> dict[str, str]:
        """Where a process is, by controller. Empty if it has ended."""
        try:
            lines = Path(f"/proc/{pid}/cgroup").read_text(errors="surrogateescape").split("\n")
        except OSError:
            return {}
        entries = (re.fullmatch(r"\d+:([^:]*):(/.*)", line) for line in lines)
        paths = {entry[1].partition(",")[0]: entry[2] for entry in entries if entry}
        return {name: path for name, path in paths.items() if name in self.mounts}

    def group(self, name: str, path: str) -> Cgroup:
        root, place = self.mounts[name]
        return Cgroup(place + path.removeprefix(root).rstrip("/"))

    def usable_freezer(self) -> str | None:
        """The hierarchy in which we can make a cgroup and freeze it."""
        own = self.paths_of(os.getpid())
        for name in (V2, V1_FREEZER):
            if name in own:
                trial = Cgroup(f"{self.group(name, own[name]).path}/mulligan-trial")
                with suppress(OSError):
                    Path(trial.path).mkdir(exist_ok=True)
                usable = trial.can_freeze
                trial.remove()
                if usable:
                    return name
        return None
