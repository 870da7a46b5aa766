"""What mulligan.yaml may say. config_file.py reads it."""

import re
import shlex
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from .alert_settings import Alerts, check_alerts
from .config_values import BadValue, Bytes, Seconds
from .deadline_settings import Deadline, check_deadline
from .paths import CONFIG_DIR
from .policy.timing import LEASE_S, Limits

SHORTEST_NATIVE_LEASE_S = 60
LONGEST_NATIVE_LEASE_S = 65533  # the most that SlurmdTimeout holds
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9_.-]{0,251}[a-z0-9])?", re.IGNORECASE)


class Ports(Struct, frozen=True):
    """Not etcd's usual 2379 and 2380, which Debian's own etcd service takes."""

    etcd_client: int = 7379
    etcd_peer: int = 7380
    watcher: int = 7381


class ExistingEtcd(Struct, frozen=True):
    endpoints: tuple[str, ...]
    ca_file: str
    cert_file: str
    key_file: str


class Failover(Struct, frozen=True):
    lease_hosts: tuple[str, ...] = ()
    etcd: ExistingEtcd | None = None
    min_wait: Seconds = Seconds(2)
    max_wait: Seconds = Seconds(180)
    wait_fraction: float = 0.1
    max_renewals: int | None = None
    flap_wait: Seconds = Seconds(60)
    max_flap_wait: Seconds = Seconds(3600)
    max_lost_hosts: int = 4
    stuck_after: Seconds = Seconds(600)
    power_command: str = ""
    watchdog: str = ""
    ports: Ports = field(default_factory=Ports)

    @property
    def enabled(self) -> bool:
        return bool(self.lease_hosts or self.etcd)

    @property
    def limits(self) -> Limits:
        flapping_s = (float(self.flap_wait), float(self.max_flap_wait))
        return Limits(float(self.min_wait), float(self.max_wait), self.wait_fraction, *flapping_s, self.max_lost_hosts)


class NativeTuning(Struct, frozen=True):
    lease: Seconds | None = None


class SlurmSettings(NativeTuning, frozen=True):
    task_prolog: bool = False


class JobRules(Struct, frozen=True):
    """Defaults and caps. Under a partition or a group, what is unset comes from the level above."""

    runner: bool | None = None
    attempts_cap: int | None = None
    allowed_policies: tuple[str, ...] | None = None
    error_policy: str | None = None
    max_attempts: int | None = None
    after_last_attempt: str | None = None
    no_retry_on: tuple[str, ...] | None = None
    snapshot_files: tuple[str, ...] | None = None


class Jobs(JobRules, frozen=True):
    partitions: dict[str, JobRules] = {}
    groups: dict[str, JobRules] = {}
    scratch_dir: str = ""
    retain_dir: str = ""
    retain_for: Seconds = Seconds(7 * 86400)
    retain_size: Bytes = Bytes(100 * 2**30)
    history_for: Seconds = Seconds(30 * 86400)
    history_size: Bytes = Bytes(4 * 2**30)


class Hosts(Struct, frozen=True):
    rule: Literal["evidence", "plain", "off"] = "evidence"
    max_consecutive_failures: int = 3
    max_disabled: str = "20%"
    second_opinions: bool = True
    mounts: tuple[str, ...] = ()
    health_command: str = ""
    probe_timeout: Seconds = Seconds(30)
    probation: Seconds | None = None


class Config(Struct, frozen=True):
    scheduler: Literal["slurm", "condor", "deadline"]
    controller: str
    other_controllers: tuple[str, ...] = ()
    mode: Literal["enforce", "observe"] = "enforce"
    jobs: Jobs = field(default_factory=Jobs)
    failover: Failover = field(default_factory=Failover)
    hosts: Hosts = field(default_factory=Hosts)
    alerts: Alerts = field(default_factory=Alerts)
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    condor: NativeTuning = field(default_factory=NativeTuning)
    deadline: Deadline = field(default_factory=Deadline)

    @property
    def controllers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.controller, *self.other_controllers)))

    @property
    def observe(self) -> bool:
        return self.mode == "observe"

    @property
    def runner(self) -> bool:
        """Some job gets one."""
        scoped = (*self.jobs.partitions.values(), *self.jobs.groups.values())
        wanted = self.jobs.runner is not False or any(rules.runner for rules in scoped)
        return wanted and not self.observe and self.scheduler != "deadline"

    @property
    def self_disable(self) -> bool:
        return self.runner and self.hosts.rule != "off"

    @property
    def scratch_folder(self) -> str:
        """HTCondor gives each job a /var/tmp of its own."""
        return f"{self.jobs.scratch_dir or ('/var/tmp' if self.scheduler == 'slurm' else '/var/spool')}/mulligan"

    @property
    def native_lease_s(self) -> int | None:
        lease = (self.slurm if self.scheduler == "slurm" else self.condor).lease
        return None if lease is None else round(lease)


class Setup(Struct, frozen=True):
    """A valid config, and the folder that holds it and the keys."""

    config: Config
    folder: Path = CONFIG_DIR

    @property
    def file(self) -> Path:
        return self.folder / "mulligan.yaml"


def check_config(config: Config) -> None:
    """The rules that the types alone do not state."""
    _check_host_name("controller", config.controller)
    check_deadline(config)
    for name in config.other_controllers:
        _check_host_name("other_controllers", name)
    _check_store(config.failover)
    _check_remedies(config.failover)
    _check_waits(config.failover)
    _check_hosts(config.hosts)
    check_alerts(config.alerts)
    for name, tuning in (("slurm", config.slurm), ("condor", config.condor)):
        if tuning.lease is None:
            continue
        if name != config.scheduler:
            raise BadValue(f"{name}.lease", f"the scheduler is {config.scheduler}. Set {config.scheduler}.lease")
        if tuning.lease < SHORTEST_NATIVE_LEASE_S:
            raise BadValue(f"{name}.lease", "under a minute, a restart of a daemon would end jobs. Set 1m or more")
        if tuning.lease > LONGEST_NATIVE_LEASE_S:
            raise BadValue(f"{name}.lease", "too long. Set 18h or less")


def _check_host_name(key: str, name: str) -> None:
    if not _HOST_NAME.fullmatch(name):
        raise BadValue(key, f"{name!r} is not a host name. Write it as `hostname` prints it on that host")


def _check_store(failover: Failover) -> None:
    key, hosts = "failover.lease_hosts", failover.lease_hosts
    for host in hosts:
        _check_host_name(key, host)
        if hosts.count(host) > 1:
            raise BadValue(key, f"{host} is there twice. Name three or five different hosts")
    if len(hosts) not in (0, 3, 5):
        raise BadValue(key, f"has {len(hosts)}, but etcd needs a majority to outlive a failure. Name 3 or 5 hosts")
    ports = (failover.ports.etcd_client, failover.ports.etcd_peer, failover.ports.watcher)
    if len(set(ports)) < len(ports) or not all(0 < port < 65536 for port in ports):
        raise BadValue("failover.ports", "give three different ports between 1 and 65535")
    if failover.etcd:
        if hosts:
            raise BadValue("failover.etcd", "names an existing cluster, so remove failover.lease_hosts")
        endpoints = failover.etcd.endpoints
        if not endpoints or not all(re.fullmatch(r"https://[\w.-]+:\d{1,5}/?", url) for url in endpoints):
            raise BadValue("failover.etcd.endpoints", "write each member as https://HOST:PORT")


def _check_remedies(failover: Failover) -> None:
    if failover.max_lost_hosts < 1:
        raise BadValue("failover.max_lost_hosts", "write 1 or more")
    if failover.stuck_after < 5:
        raise BadValue("failover.stuck_after", "would end healthy Epilogs. Set 5s or more")
    if failover.watchdog and not failover.watchdog.startswith("/"):
        raise BadValue("failover.watchdog", "write the device's path, such as /dev/watchdog")
    if _words("failover.power_command", failover.power_command) and "{host}" not in failover.power_command:
        raise BadValue("failover.power_command", "put {host} where the worker's name belongs")


def _check_hosts(hosts: Hosts) -> None:
    if not 1 <= hosts.max_consecutive_failures <= 25:
        raise BadValue("hosts.max_consecutive_failures", "write a number from 1 to 25")
    if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2}(\.[0-9]+)?) ?%", hosts.max_disabled):
        raise BadValue("hosts.max_disabled", "write a number of hosts, such as 5, or a share, such as 20%")
    if any(not mount.startswith("/") for mount in hosts.mounts):
        raise BadValue("hosts.mounts", "write each mount point's full path")
    for name, value in (("probe_timeout", hosts.probe_timeout), ("probation", hosts.probation)):
        if value is not None and value < 1:
            raise BadValue(f"hosts.{name}", "is too short. Set 1s or more")
    _words("hosts.health_command", hosts.health_command)


def _words(key: str, command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        raise BadValue(key, "close its quotes") from None


def _check_waits(failover: Failover) -> None:
    if failover.min_wait < LEASE_S:
        raise BadValue("failover.min_wait", f"a lease takes {LEASE_S} s to expire. Set {LEASE_S}s or more")
    if failover.max_wait < failover.min_wait:
        raise BadValue("failover.max_wait", f"is under min_wait. Raise it to {failover.min_wait:g}s or more")
    if failover.max_renewals is not None and failover.max_renewals < 1:
        raise BadValue("failover.max_renewals", "is how many a second etcd is to take. Write a number such as 1000")
    if not 0 <= failover.wait_fraction <= 1:
        raise BadValue("failover.wait_fraction", "is a share of the run time. Write a number from 0 to 1, such as 0.1")
