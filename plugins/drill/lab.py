"""Linux hosts made of namespaces, on a switch that leads nowhere else.

Every namespace belongs to a process that ends when ours does. What a killed run leaves (folders and empty cgroups),
the next one removes.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from ..common.errors import MulliganError
from ..common.failover.cgroups import V1_FREEZER, V2, Cgroup, Hierarchies
from ..common.processes import kill, uptime_s
from ..common.rendering import render
from .image import ENVIRONMENT, HOME, need_programs
from .package import add_bytecode, install_package

Found = TypeVar("Found")
_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


class LabError(MulliganError):
    pass


def wait_for(find: Callable[[], Found | None], what: str, timeout_s: float = 60, every_s: float = 0.1) -> Found:
    began_s = time.monotonic()
    while not (found := find()):
        if (waited_s := time.monotonic() - began_s) > timeout_s:
            raise LabError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(max(every_s, min(waited_s / 30, 1)))
    return found


class Lab:
    def __init__(self, image: Path, names: Sequence[str]) -> None:
        need_programs(ip="iproute2", nsenter="util-linux", unshare="util-linux")
        self.image = image
        self.folder = self._claim_folder()
        self.shared = self.folder / "shared"
        self.hosts = {name: Host(self, name, number) for number, name in enumerate(names, 11)}
        self._switch: subprocess.Popen[bytes] | None = None

    def boot(self) -> None:
        hierarchies = Hierarchies()
        own = hierarchies.paths_of(os.getpid())
        if V2 not in own:
            raise LabError("The drill needs cgroup v2. Mount it, for example at /sys/fs/cgroup/unified.")
        self.cgroups = {
            kind: Path(hierarchies.group(kind, own[kind]).path, f"mulligan-{self.folder.name}")
            for kind in (V2, V1_FREEZER)
            if kind in own
        }
        (self.folder / "cgroups").write_text("".join(f"{path}\n" for path in self.cgroups.values()))
        self.shared.mkdir()
        self.shared.chmod(0o1777)
        self._switch = _hold_namespaces(["unshare", "--net", "sh", "-c", "echo up; exec cat"])
        self.configure_switch("link add name switch up type bridge")
        self._make_layer()
        for host in self.hosts.values():
            host.power_on()

    def configure_switch(self, *commands: str) -> None:
        assert self._switch
        _configure_network(self._switch.pid, commands)

    def close(self) -> None:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})  # a second Ctrl-C
        try:
            with _turn():
                _remove_lab(self.folder)
            for process in (self._switch, *(host.holder for host in self.hosts.values())):
                if process:
                    process.kill()
                    process.communicate()
            os.close(self._lock)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _claim_folder(self) -> Path:
        with _turn():
            for folder in HOME.glob("lab-*"):
                with suppress(OSError), (folder / "lock").open("a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while its owner lives
                    _remove_lab(folder)
            folder = Path(tempfile.mkdtemp(prefix="lab-", dir=HOME))
            self._lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return folder

    def _make_layer(self) -> None:
        """What every host has on top of the image: each other's names, and the mulligan that is running now."""
        layer = self.folder / "layer"
        install_package(layer)
        add_bytecode(layer, self.image)
        names = "".join(f"{host.address} {name}.drill {name}\n" for name, host in self.hosts.items())
        (layer / "etc").mkdir()
        (layer / "etc/hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (layer / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")


class Host:
    def __init__(self, lab: Lab, name: str, number: int) -> None:
        self._lab, self.name, self._number = lab, name, number
        self.address = f"192.0.2.{number}"
        self.disk = lab.folder / name / "disk"
        """The files that this host has written. They can be read while it is off."""
        self.holder: subprocess.Popen[bytes] | None = None
        self._init = 0

    def power_on(self) -> None:
        lab, folder = self._lab, self.disk.parent
        for part in ("disk", "work", "root"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        script = render(
            "drill/boot.sh",
            name=self.name,
            folder=folder,
            lab=lab.folder,
            image=lab.image,
            v1_freezer=V1_FREEZER in lab.cgroups,
        )
        namespaces = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"]
        uptime = ["--time", f"--boottime={10 - int(uptime_s())}"]
        self.holder = _hold_namespaces(self._inside_cgroups("", ["unshare", *namespaces, *uptime, "sh", "-c", script]))
        self._init = psutil.Process(self.holder.pid).children()[0].pid
        # A rebooted machine keeps its MAC address.
        card = f"peer name eth0 address 02:00:00:00:00:{self._number:02x} netns {self._init}"
        lab.configure_switch(f"link add name {self.name} up master switch type veth {card}")
        _configure_network(
            self._init, ["link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"]
        )

    def power_off(self) -> float:
        """No packet tells anyone. Returns the time of the fault."""
        fault = self.cut_cable()
        for root in self._lab.cgroups.values():
            _kill(Cgroup(str(root / self.name)))
        assert self.holder
        self.holder.communicate()
        with suppress(LabError):  # it may have gone with its namespace
            self._lab.configure_switch(f"link delete {self.name}")
        for root in self._lab.cgroups.values():
            _empty_and_remove(Cgroup(str(root / self.name)))
        self.holder = None
        return fault

    def cut_cable(self) -> float:
        """Returns the time of the fault."""
        before = time.time()
        self._lab.configure_switch(f"link set {self.name} nomaster")
        return before

    def heal_cable(self) -> None:
        self._lab.configure_switch(f"link set {self.name} master switch")

    def attempt(self, *argv: str, user: str = "root", input: str = "") -> subprocess.CompletedProcess[str]:
        become = ["runuser", "--user", user, "--"] if user != "root" else []
        command = self._entering("shell", [*become, *argv])
        return subprocess.run(command, input=input, capture_output=True, text=True, env=ENVIRONMENT, timeout=120)

    def run(self, *argv: str, user: str = "root", input: str = "") -> str:
        done = self.attempt(*argv, user=user, input=input)
        if done.returncode:
            raise LabError(f"`{' '.join(argv)}` failed on {self.name}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def write(self, path: str, text: str, mode: str = "644") -> None:
        self.run("install", "-D", "--mode", mode, "/dev/stdin", path, input=text)

    def start(self, service: str, *argv: str) -> None:
        """In a cgroup of its own, as systemd would. Its output goes to /var/log/SERVICE.out."""
        detach = ["sh", "-c", f'setsid --fork "$@" >>/var/log/{service}.out 2>&1', "sh", *argv]
        subprocess.run(
            self._entering(f"{service}.service", detach), stdin=subprocess.DEVNULL, env=ENVIRONMENT, check=True
        )

    def processes(self, service: str = "") -> list[psutil.Process]:
        """A service's, or all."""
        found = []
        for pid in Cgroup(str(self._lab.cgroups[V2] / self.name / (service and f"{service}.service"))).pids():
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return found

    def _entering(self, cgroup: str, argv: Sequence[str]) -> list[str]:
        if not self.holder:
            raise LabError(f"{self.name} is off")
        return self._inside_cgroups(cgroup, ["nsenter", f"--target={self._init}", "--all", "--root", "--wd", *argv])

    def _inside_cgroups(self, cgroup: str, argv: Sequence[str]) -> list[str]:
        paths = [root / self.name / (cgroup if kind == V2 else "") for kind, root in self._lab.cgroups.items()]
        for path in paths:
            path.mkdir(parents=True, exist_ok=True)
        return ["sh", "-c", _JOIN_CGROUPS, "sh", *map(str, paths), "--", *argv]


@contextmanager
def _turn() -> Iterator[None]:
    """One process at a time makes or removes a lab's folder."""
    with (HOME / "labs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _hold_namespaces(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=ENVIRONMENT, start_new_session=True
    )
    assert process.stdout
    if (line := process.stdout.readline()) != b"up\n":
        process.kill()
        raise LabError(f"This machine does not let the drill make its hosts: {line.decode().strip()}")
    return process


def _configure_network(pid: int, commands: Sequence[str]) -> None:
    argv = ["nsenter", f"--target={pid}", "--net", "ip", "-batch", "-"]
    done = subprocess.run(argv, input="\n".join(commands), capture_output=True, text=True, env=ENVIRONMENT, timeout=30)
    if done.returncode:
        raise LabError(f"cannot set up the lab's network: {done.stderr.strip()}")


def _kill(group: Cgroup) -> None:
    group.freeze()  # or a daemon could see its child die, and record that, before its own turn came
    for pid in group.pids():
        kill(pid)
    for member in group.family():
        member.thaw()  # v1 holds SIGKILL back


def _empty_and_remove(group: Cgroup) -> None:
    def gone() -> bool:
        _kill(group)
        group.remove()
        return not os.path.exists(group.path)

    wait_for(gone, f"the processes in {group.path} to end", every_s=0.01)


def _remove_lab(folder: Path) -> None:
    record = folder / "cgroups"
    groups = [Cgroup(path) for path in (record.read_text().splitlines() if record.exists() else ())]
    for group in groups:
        _kill(group)
    for group in groups:
        _empty_and_remove(group)
    shutil.rmtree(folder)
