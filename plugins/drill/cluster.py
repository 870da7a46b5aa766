"""A cluster of real daemons on a lab, with mulligan installed the way an admin would."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..common.rendering import render
from .jobs import Job
from .lab import Host, Lab, LabError, wait_for

LEASE_HOSTS = ("head", "login1", "login2")


class Event(NamedTuple):
    time: float
    host: str
    role: str
    kind: str
    text: str


class Cluster(ABC):
    """Use it in a `with`. `extra` is added to the scheduler's config on every host."""

    scheduler: str
    title: str

    def __init__(
        self,
        image: Path,
        workers: int = 3,
        cpus: int = 2,
        extra: str = "",
        lease_hosts: Sequence[str] = LEASE_HOSTS,
        other_hosts: Sequence[str] = (),
    ) -> None:
        self.cpus, self.extra, self.lease_hosts = cpus, extra, lease_hosts
        names = [f"n{number}" for number in range(1, workers + 1)]
        self.lab = Lab(image, list(dict.fromkeys(["head", *lease_hosts, *names, *other_hosts])))
        self.hosts = self.lab.hosts
        self.head = self.hosts["head"]
        self.workers = [self.hosts[name] for name in names]
        self.installed = False
        self._numbers = itertools.count(1)

    def __enter__(self) -> "Cluster":
        try:
            self.lab.boot()
            self.each([self.head, *self.workers], self.configure)
            self.start_scheduler(self.head)
            self.each(self.workers, self.start_scheduler)
            wait_for(lambda: len(self.workers_in_service()) == len(self.workers), "the workers to join", every_s=0.3)
        except BaseException:
            self.lab.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.lab.close()

    def install(self, settings: str = "") -> None:
        """`settings` replaces the `failover:` line of mulligan.yaml."""
        self.distribute(settings)
        self.each(self.hosts.values(), self.install_on)
        self.installed = True
        if self.lease_hosts:
            self.wait_until_armed()

    def distribute(self, settings: str = "") -> None:
        self.head.run("mulligan", "init", self.scheduler, "--lease-hosts", ",".join(self.lease_hosts))
        file = "/etc/mulligan/mulligan.yaml"
        if settings:
            self.head.write(file, self.head.run("cat", file).replace("failover:\n", f"{settings}\n"))

        def copy_to(host: Host) -> None:
            folder = f"/shared/export-{host.name}"
            self.head.run(
                "mulligan", "export", folder, *(["--host", host.name] if host.name in self.lease_hosts else [])
            )
            host.run("sh", "-c", f"cp -aT {folder} /etc/mulligan && rm -r {folder}")

        self.each([host for host in self.hosts.values() if host is not self.head], copy_to)

    def install_on(self, host: Host) -> None:
        host.run("mulligan", "install")
        self.serve(host)

    def serve(self, host: Host) -> None:
        host.start("mulligan", "mulligan", "serve")

    def wait_until_armed(self) -> None:
        try:
            wait_for(lambda: self.head.attempt("mulligan", "doctor").returncode == 0, "doctor to pass", 90, 1)
        except LabError as error:
            raise LabError(f"{error}:\n{self.head.attempt('mulligan', 'doctor').stdout}") from None

    def power_on(self, host: Host) -> None:
        """Boots it, and starts what starts at boot."""
        host.power_on()
        if host is self.head or host in self.workers:
            self.start_scheduler(host)
        if self.installed:
            self.serve(host)

    def submit(self, *options: str, prelude: str = "", user: str = "user1") -> Job:
        """`options` are sbatch options, or lines of a submit file. `prelude` is shell that the job runs first."""
        name = f"job{next(self._numbers)}"
        script = self.lab.shared / f"{name}.sh"
        script.write_text(render("drill/job.sh", name=name, prelude=prelude))
        script.chmod(0o755)
        return Job(self.submit_script(f"/shared/{name}", options, user), name, self.lab.shared)

    def events(self) -> list[Event]:
        """From the audit records of all hosts."""
        events = []
        for host in self.hosts.values():
            for file in host.disk.glob("var/log/mulligan/*.jsonl"):
                for entry in map(json.loads, file.read_text().split("\n")[:-1]):
                    events.append(Event(entry["time"], host.name, file.stem, entry["event"], entry["text"]))
        return sorted(events)

    @staticmethod
    def each(hosts: Iterable[Host], work: Callable[[Host], object]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, hosts))

    @abstractmethod
    def configure(self, host: Host) -> None: ...

    @abstractmethod
    def start_scheduler(self, host: Host) -> None: ...

    @abstractmethod
    def workers_in_service(self) -> set[str]:
        """Those that the scheduler would give a job to."""

    @abstractmethod
    def submit_script(self, stem: str, options: Sequence[str], user: str) -> str:
        """Submits STEM.sh, and returns its id."""

    @abstractmethod
    def workers_out(self) -> dict[str, str]:
        """Those that are drained or refuse to start jobs, with the reason."""

    @abstractmethod
    def submit_tasks(self, script: str, name: str, count: int, user: str) -> None:
        """As one array or cluster. Each gets `name` as its argument, and writes its errors to /shared/NAME.N.err."""

    @abstractmethod
    def queue_is_empty(self) -> bool: ...

    @abstractmethod
    def job_state(self, job: Job) -> str:
        """queued, running or completed, or else the scheduler's own word."""
