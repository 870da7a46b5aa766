"""The chaos soak: seeded faults on real daemons, under a stream of jobs."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .chaos_checker import Findings, Unguarded, check
from .chaos_faults import broken
from .chaos_jobs import KEEP_ENDED_JOBS, Stream
from .chaos_plan import FAULT_EVERY_S, NEEDS_MULLIGAN, Fault, Kind, Submission, plan_faults, plan_jobs
from .cluster import Cluster
from .image import HOME
from .timeline import Show

SETTINGS = "failover:\n  flap_wait: 2s\n  max_flap_wait: 10s"
"""Three workers that fail every few seconds would otherwise all be kept out."""
_SLOTS_PER_WORKER = 3


class Inflicted(NamedTuple):
    fault: Fault
    since: float
    until: float


def make_cluster(kind: type[Cluster], image: Path) -> Cluster:
    return kind(image, cpus=_SLOTS_PER_WORKER, extra=KEEP_ENDED_JOBS[kind.scheduler])


class Soak:
    """The seed fixes the faults and the jobs. Which job a fault hits is up to the scheduler and to timing."""

    def __init__(self, cluster: Cluster, seed: int, faults: int, jobs: int, show: Show) -> None:
        self._cluster, self._show, self._stream = cluster, show, Stream(cluster)
        self._workers = [worker.name for worker in cluster.workers]
        plan = plan_faults(seed, faults, self._workers, cluster.head.name, cluster.lease_hosts)
        length_s = plan[-1].at_s + FAULT_EVERY_S if plan else 0
        self._submissions = plan_jobs(seed, jobs, length_s, arrays_and_steps=cluster.scheduler == "slurm")
        self._faults = [fault for fault in plan if cluster.installed or fault.kind not in NEEDS_MULLIGAN]
        self._stop = threading.Event()
        self._began = 0.0
        self.inflicted: list[Inflicted] = []

    def run(self, patience_s: float) -> Findings:
        """After the last heal, it gives up once no job has written for `patience_s`."""
        self._began = time.time()
        self._in_parallel([self._submit, *map(self._tormentor, self._cluster.hosts)])
        self._show(time.time() - self._began, "drill", "all is healed; waiting for the jobs and the workers")
        self._settle(patience_s)
        unguarded = [
            Unguarded(fault.host, since, until)
            for fault, since, until in self.inflicted
            if fault.kind is Kind.UNGUARDED_CUT
        ]
        return check(self._stream.traces(), self._workers, self._cluster.workers_in_service(), unguarded)

    def save_logs(self) -> Path:
        """The lab's own folder goes when it closes."""
        folder = Path(tempfile.mkdtemp(prefix=f"chaos-{self._cluster.scheduler}-", dir=HOME))
        sources = {name: host.disk / "var/log" for name, host in self._cluster.hosts.items()}
        for name, source in (sources | {"shared": self._cluster.lab.shared}).items():
            with suppress(OSError):  # files come and go meanwhile, and the rest is still copied
                shutil.copytree(source, folder / name, symlinks=True)
        lines = [(event.time, f"{event.host} {event.role}: {event.text}") for event in self._cluster.events()]
        for fault, since, until in self.inflicted:
            lines += [(since, f"{fault.host} FAULT: {_describe(fault)}"), (until, f"{fault.host} HEALED")]
        (folder / "timeline.txt").write_text("".join(f"{at:.2f} {text}\n" for at, text in sorted(lines)))
        return folder

    def _in_parallel(self, tasks: Sequence[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                for future in wait([pool.submit(task) for task in tasks], return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                self._stop.set()

    def _is_due(self, step: Fault | Submission) -> bool:
        """Waits for its time. False if the soak is stopped first."""
        return not self._stop.wait(self._began + step.at_s - time.time())

    def _submit(self) -> None:
        for submission in filter(self._is_due, self._submissions):
            self._stream.submit(submission)

    def _tormentor(self, host: str) -> Callable[[], None]:
        def torment() -> None:
            for number, fault in enumerate(self._faults, 1):
                if fault.host == host and self._is_due(fault):
                    self._show(time.time() - self._began, host, f"{number}/{len(self._faults)} {_describe(fault)}")
                    self._inflict(fault)

        return torment

    def _inflict(self, fault: Fault) -> None:
        since = time.time()
        for index, spell_s in enumerate(fault.spells_s):
            if index % 2:
                self._stop.wait(spell_s)
                continue
            with broken(self._cluster, self._cluster.hosts[fault.host], fault.kind):
                self._stop.wait(spell_s)
        self.inflicted.append(Inflicted(fault, since, time.time()))

    def _settle(self, patience_s: float) -> None:
        healed = time.time()
        # Jobs that start again and again would never fall silent. One worker could do all the work in this time.
        work_s = sum(job.work_s * job.tasks * job.nodes for job in self._submissions) / _SLOTS_PER_WORKER
        while time.time() < min(max(healed, self._stream.last_write()), healed + work_s) + patience_s:
            if self._stream.is_over() and self._cluster.workers_in_service() >= set(self._workers):
                return
            time.sleep(1)


def _describe(fault: Fault) -> str:
    return f"{fault.kind.value} for {', '.join(f'{spell_s:.1f}' for spell_s in fault.spells_s[::2])} s"
