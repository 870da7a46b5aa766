"""The guard's access to slurmd and its slurmstepds."""

import glob
import os
import re
import signal
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.files import changed_at
from ..common.policy.records import Start
from ..common.processes import Process, ProcessTable, kill, read_process, uptime_s
from .conf import Setting, SlurmConf, find_conf
from .controller import leading_number

_STEP_SOCKET = re.compile(r".+_(\d+)\.\d+(?:\.\d+)?")
_CREDENTIALS = struct.Struct("3i")


def node_name(door: Door) -> str | None:
    """From slurm.conf alone. A dynamic node is not in there, and has its host's name."""
    names = door.read(["scontrol", "show", "aliases"]).split()
    return names[0] if names else socket.gethostname().partition(".")[0] if _slurmd() else None


def reload_slurmd(door: Door, why: str) -> None:
    if not (slurmd := _slurmd()):
        return
    # A reload runs slurmd anew, and until that has set up its handler another SIGHUP would end it.
    deadline = time.monotonic() + door.timeout_s
    while not slurmd.catches(signal.SIGHUP):
        if time.monotonic() > deadline:
            raise NoAnswer("slurmd is still starting")
        time.sleep(0.05)
    door.act(f"SIGHUP to slurmd ({slurmd.pid})", why, lambda: os.kill(slurmd.pid, signal.SIGHUP))


def _slurmd() -> Process | None:
    """The oldest: it forks on the way to a prolog or a slurmstepd."""
    return min(ProcessTable().daemons("slurmd"), key=lambda process: process.began_s, default=None)


class SlurmWorker:
    whole_host = True

    def __init__(self, door: Door) -> None:
        self._door = door
        conf = SlurmConf(find_conf())
        spool = conf.get(Setting("SlurmdSpoolDir")) or "/var/spool/slurmd"
        self._spool_pattern = re.sub(r"%[hn]", "*", spool)
        self._port = leading_number(conf.get(Setting("SlurmdPort")), 6818)
        self._stepds: dict[tuple[str, int], Process] = {}

    def identity(self) -> tuple[str, int]:
        # A guard that cannot find slurmd could not clean up after a verdict, so it must not arm.
        if _slurmd() and (name := node_name(self._door)):
            return name, self._port
        raise NoAnswer("slurmd does not run")

    def starts(self) -> list[Start]:
        """Each slurmstepd listens on a socket in slurmd's spool, which only root can write."""
        stepds, by_job = {}, defaultdict(list)
        for job, entry in self._sockets():
            known = self._stepds.get((entry.path, entry.inode()))
            stepd = read_process(known.pid) if known else _listener(entry.path)
            if stepd and (not known or known.began_s == stepd.began_s):
                stepds[entry.path, entry.inode()] = stepd
                by_job[job].append((stepd.pid, stepd.began_s))
        self._stepds = stepds
        return [_start(job, supervisors) for job, supervisors in by_job.items()]

    def glance(self) -> object:
        return changed_at(glob.glob(self._spool_pattern))

    def identify(self, starts: Sequence[Start]) -> dict[str, str]:
        return {}

    def release(self, killed: Sequence[Start]) -> None:
        """slurmd remembers a job that it did not kill, and drains the node if it comes again. SIGHUP clears that.

        The dead sockets must stay: they lead slurmd to the old script, which would fail the job's next launch here.
        """
        reload_slurmd(self._door, "make it forget the old copies")

    def unstick(self, after_s: float) -> list[str]:
        """A hung Epilog keeps its job COMPLETING and the node idle for good. Only root's can be one."""
        table, jobs = ProcessTable(), []
        for slurmd in table.daemons("slurmd"):
            for child in (table.by_pid[pid] for pid in table.children[slurmd.pid]):
                variables = child.environment if child.uid == 0 and uptime_s() - child.began_s > after_s else {}
                if variables.get("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd" and not self._door.dry_run:
                    jobs.append(variables.get("SLURM_JOB_ID", "?"))
                    for pid in (*table.below([child.pid]), child.pid):
                        kill(pid)
        return jobs

    def _sockets(self) -> list[tuple[str, os.DirEntry[str]]]:
        entries = (entry for spool in glob.glob(self._spool_pattern) for entry in os.scandir(spool))
        return [(match[1], entry) for entry in entries if (match := _STEP_SOCKET.fullmatch(entry.name))]


def _start(job: str, supervisors: list[tuple[int, float]]) -> Start:
    pid, began_s = min(supervisors, key=lambda supervisor: supervisor[::-1])
    return Start(
        key=f"{job}-{pid}",
        job=job,
        began_s=began_s,
        supervisors=tuple(supervisors),
        # A live slurmstepd would report to the controller, and write to the new copy's output.
        freeze_supervisors=True,
        mark=f"SLURM_JOB_ID={job}\0",
        any_mark="SLURM_JOB_ID=",
        # Newer releases name the job's folder by an id of its own, in place of job_N.
        cgroup=rf".*?/(?:job_{job}(?=/|$)|s[0-9A-Z]{{13}}(?=/step_))",
    )


def _listener(path: str) -> Process | None:
    """The kernel answers, so this works on a frozen one too."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as connection:
        connection.connect(path)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return read_process(_CREDENTIALS.unpack(credentials)[0])
    return None
