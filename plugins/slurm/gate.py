"""Whether a Slurm node takes new jobs, and how its jobs end."""

import os
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.paths import RUN_DIR
from ..common.processes import Process
from ..common.scheduler import End
from .controller import RESTING, Controller, Node
from .outcome import FIELDS, strike_of
from .squeue import LAUNCH_FAILED, list_jobs
from .worker import node_name

ENDS_FILE = RUN_DIR / "ends"
"""The Epilog adds a line for each job: its id, and `code:signal`."""
_FIELDS = ("JobID", "WorkDir", *FIELDS)
_ADMINS_PLANS = {"REBOOT_REQUESTED", "REBOOT_ISSUED", "POWER_DOWN"}
"""Their ASAP forms drain a node, but keep the reason that it has."""
_MOST_JOBS = 2000
_NEW_FILE_AT = 100_000
_SETTLE_S = 60
_QUERIES_A_CALL = 10


class SlurmGate:
    reaches_any_host = True

    def __init__(self, door: Door, host: str = "") -> None:
        self._door, self._controller, self._host = door, Controller(door), host
        self._vouched: deque[str] = deque(maxlen=_MOST_JOBS)
        self._unsettled: deque[tuple[str, float, bool]] = deque(maxlen=_MOST_JOBS)
        self._read_to = ENDS_FILE.stat().st_size if ENDS_FILE.exists() else 0
        """An earlier clerk has dealt with what is there already."""

    @cached_property
    def host(self) -> str:
        if not (name := self._host or node_name(self._door)):
            raise NoAnswer("slurmd does not run")
        return name

    def reason(self) -> str:
        return self._node().out_for

    def close(self, reason: str) -> None:
        if resting := self._node().flags & RESTING:
            raise NoAnswer(f"Slurm has {self.host} as {min(resting)}, and a drain would upset its power saving")
        self._controller.set_node(self.host, "drain", "give it no new job", reason)

    def open(self) -> None:
        if "DOWN" in (flags := self._node().flags):
            raise NoAnswer(f"{self.host} is down. It can be enabled once it is back")
        if plans := flags & _ADMINS_PLANS:
            raise NoAnswer(f"Slurm has {self.host} as {min(plans)}. It can be enabled once that is done")
        self._controller.set_node(self.host, "undrain", "give it jobs again")

    def is_supervisor(self, process: Process, job: str, run: int) -> bool:
        title = re.fullmatch(r"slurmstepd: \[(\d+)\.batch\]", process.arguments[0].strip())
        if not (title and process.is_daemon("slurmstepd")):
            return False
        if title[1] not in self._vouched:
            self._vouched.append(title[1])
        return True

    def ends(self, successes: bool) -> list[End]:
        """The Epilog sees a cancel as a success, and a time limit as a failure, so slurmctld is asked."""
        for job, _, code in (line.partition(" ") for line in self._new_lines()):
            if job in self._vouched:
                self._vouched.remove(job)
            elif job.isdigit() and (code != "0:0" or successes or any(failed for *_, failed in self._unsettled)):
                self._unsettled.append((job, time.monotonic() + _SETTLE_S, code != "0:0"))
        ends: list[End] = []
        for _ in range(min(len(self._unsettled), _QUERIES_A_CALL)):
            job, until_s, failed = self._unsettled.popleft()
            try:
                rows = list_jobs(self._door, _FIELDS, "--states=all", f"--jobs={job}")
            except NoAnswer:
                self._unsettled.appendleft((job, until_s, failed))
                if not ends:
                    raise
                break
            for row in (row for row in rows if row["JobID"] == job):
                if row["State"] == "COMPLETING" and time.monotonic() < until_s:
                    self._unsettled.append((job, until_s, failed))
                elif strike := strike_of(row):
                    # The time is in whole seconds.
                    strike = replace(strike, ended_s=min(strike.ended_s + 0.999, time.time()))
                    ends.append(End(strike, row["WorkDir"], unlaunched=row["exit_code"] == LAUNCH_FAILED))
        return ends

    def scratch_folders(self) -> list[str]:
        return []

    def _new_lines(self) -> list[str]:
        with open(os.open(ENDS_FILE, os.O_CREAT | os.O_RDONLY, 0o600), "rb") as file:
            if self._read_to > _NEW_FILE_AT:
                with suppress(OSError):
                    os.close(os.open(draft := Path(f"{ENDS_FILE}.new"), os.O_CREAT | os.O_TRUNC, 0o600))
                    draft.rename(ENDS_FILE)
            file.seek(self._read_to)
            text = file.read().decode()
            replaced = os.fstat(file.fileno()).st_nlink == 0
        self._read_to = 0 if replaced else self._read_to + len(text)
        return text.splitlines()

    def _node(self) -> Node:
        if not (node := self._controller.node(self.host)):
            raise NoAnswer(f"Slurm has no node {self.host}")
        return node
