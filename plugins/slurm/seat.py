"""A batch job's run, from its environment."""

from __future__ import annotations

import posix as os
import time

from ..common.policy.rules import rules_for
from ..common.runner.disk import exists, owner_of, read_text
from ..common.runner.removal import remove
from ..common.runner.seat import Seat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..common.policy.rules import Snapshot
    from ..common.runner.link import Link

SUBMITTED = "MULLIGAN_SUBMITTED"
"""From job_submit.lua: `TIME-RANDOM;who else owns its retries;its attributes`. The job itself never sees it."""
LIMIT_LEAD_S = 3
_SHORTEST_LIMIT_S = 60
_TIDY_S = 0.1
_SIGTERM, _SEEK_END = 15, 2
_PIECE_BYTES = 1 << 16


class SlurmSeat(Seat):
    stop_signals = frozenset({_SIGTERM})
    broadcasts = True
    pid_variable = "SLURM_TASK_PID"

    def __init__(self, site: Snapshot, environment: dict[str, str]) -> None:
        super().__init__(site, dict(environment))
        # A script that executes its own $0 comes here a second time, and without this.
        self.submitted = self.environment.pop(SUBMITTED)
        self._token = self.submitted.partition(";")[0].split("-")
        self.id = environment["SLURM_JOB_ID"]
        # An array's last task has the array's own id, which in a command means every task.
        in_array = "SLURM_ARRAY_TASK_ID" in environment and self._in_own_array()
        self.label = (
            f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}" if in_array else self.id
        )
        self.many = in_array and environment.get("SLURM_ARRAY_TASK_COUNT") != "1"
        self.second_opinions = environment.get("SLURM_JOB_NUM_NODES") == "1" and "SLURM_HET_SIZE" not in environment
        self.host = environment["SLURMD_NODENAME"]
        self.run = int(environment.get("SLURM_RESTART_COUNT", 0))
        self.rules = rules_for(
            site, environment.get("SLURM_JOB_PARTITION", ""), environment.get("SLURM_JOB_ACCOUNT", "")
        )
        self.watched = self.rules["runner"]
        if end := environment.get("SLURM_JOB_END_TIME"):
            self.limit_at_s = int(end) - LIMIT_LEAD_S
        else:  # before 23.02 only slurmctld knows, so it is asked before any limit can be near
            self.limit_at_s = time.time() + _SHORTEST_LIMIT_S / 2
        self.holder = f"{site['scratch_dir']}/{self.id}"
        self._made_holder = not (owner_of(site["scratch_dir"]) == 0 and owner_of(self.holder) == os.getuid())
        if self._made_holder:  # the Prolog could not
            self.holder = f"/tmp/mulligan-{self.id}-{os.urandom(6).hex()}"
        self.rerun = self.run > 0 and not self._has_never_failed()
        self._counters = _kill_counters()

    def _in_own_array(self) -> bool:
        """sbatch exports the submitter's variables, so a job that an array task submits has that task's."""
        return self._token[-1] == "array"

    def _has_never_failed(self) -> bool:
        """Then it has nothing to ask slurmctld, which is busy with all the other jobs of a lost node."""
        noted = read_text(f"{self.holder}.run").split() if not self._made_holder else []
        return noted[::2] == [str(self.run), "unspent"] and not exists(self.saved_folder(self.workdir()))

    def saved_folder(self, workdir: str) -> str:
        return f"{self.site['retain_dir'] or workdir}/mulligan-{self.label}-{self._token[1]}"

    def arrive(self) -> None:
        for stream, name in ((1, "StdOut"), (2, "StdErr")) if self.run and self.watched else ():
            self._restore_output(stream, f"{self.holder}/{name}")

    def _restore_output(self, stream: int, copy: str) -> None:
        """The Prolog has copied what Slurm was about to truncate."""
        try:
            with open(copy, "rb") as old, open(f"/proc/self/fd/{stream}", "a+b") as new:
                os.unlink(copy)
                new.seek(0)
                head = old.read(_PIECE_BYTES)
                # A file from before the submission is another job's. One that begins alike was not truncated.
                if os.fstat(old.fileno()).st_mtime >= int(self._token[0]) and new.read(len(head)) != head:
                    new.write(head)
                    new.writelines(iter(lambda: old.read(_PIECE_BYTES), b""))
                    new.flush()
                    os.lseek(stream, 0, _SEEK_END)
        except OSError:
            return

    def memory_kills(self) -> tuple[int, int]:
        """Slurm ends a job OUT_OF_MEMORY if a process of the batch step was killed, even if the script exits 0."""
        in_job, in_batch = (_count_kills(folder) for folder in self._counters)
        return in_job, in_batch

    def leave(self) -> None:
        """The Epilog deletes the rest, but needs six processes for that."""
        if not os.stat(self.holder).st_mode & 0o1000:
            remove(self.holder) if self._made_holder else remove(self.scratch, _TIDY_S)

    def link(self) -> Link:
        from .link import SlurmLink

        return SlurmLink(self)


def _kill_counters() -> tuple[str, str]:
    """The files that count memory kills in the job's cgroup and in its batch step's."""
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        job_path, step, _ = path.partition("/step_batch")
        if step and "memory" in controllers.split(","):  # v1 does not add a child's count to its parent's
            return (f"/sys/fs/cgroup/memory{path}/memory.oom_control",) * 2
        if step and not controllers:
            return f"/sys/fs/cgroup{job_path}/memory.events", f"/sys/fs/cgroup{job_path}{step}/memory.events"
    return "", ""


def _count_kills(file: str) -> int:
    return int((read_text(file).partition("oom_kill ")[2].split() or ["0"])[0])
