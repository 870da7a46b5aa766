"""The guard's access to the startd and its starters. Nothing here reads a job's scratch, which its owner controls."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.files import changed_at
from ..common.policy.records import Start
from ..common.processes import Process, read_process
from .tools import GLOBAL_ID, job_identity, query, setting


class CondorWorker:
    whole_host = False

    def __init__(self, door: Door) -> None:
        self._door = door
        self._address_file = Path(setting(door, "STARTD_ADDRESS_FILE"))
        dump = door.read(["condor_config_val", "-expand", "-dump", "EXECUTE"])
        self.execute_folders = set(re.findall(r"^(?:STARTD\.)?(?:SLOT\w+_)?EXECUTE *= *(/.*)$", dump, re.I | re.M))
        self._starts: dict[tuple[int, float], Start] = {}

    def identity(self) -> tuple[str, int]:
        address = self._address()
        names = query(self._door, ["condor_status", "-direct", address], ["splitSlotName(Name)[1]"])
        if not names or not (port := re.search(r":(\d+)[?>]", address)):
            raise NoAnswer("the startd has no slot yet")
        return names[0][0].lower(), int(port[1])

    def starts(self) -> list[Start]:
        """A starter makes dir_PID in the execute folder before it runs anything."""
        starts = {}
        for folder in self.execute_folders:
            with suppress(FileNotFoundError):
                for name in os.listdir(folder):
                    starter = read_process(int(name[4:])) if re.fullmatch(r"dir_\d{1,9}", name) else None
                    if starter and (start := self._starts.get((starter.pid, starter.began_s)) or _start(starter)):
                        starts[starter.pid, starter.began_s] = start
        self._starts = starts
        return list(starts.values())

    def glance(self) -> object:
        return changed_at(self.execute_folders)

    def identify(self, starts: Sequence[Start]) -> dict[str, str]:
        argv = ["condor_status", "-direct", self._address(), "-constraint", "JobId =!= undefined"]
        rows = query(self._door, argv, ["Name", GLOBAL_ID, "JobId"])
        jobs = {name.partition("@")[0]: job_identity(global_id, label) for name, global_id, label in rows}
        # A starter that is still there after the query had that slot during it.
        return {start.key: jobs[_slot(start)] for start in starts if _slot(start) in jobs and _is_alive(start)}

    def release(self, killed: Sequence[Start]) -> None:
        """The claim would outlive its job by a whole lease. Only the bindings can vacate one slot."""
        if slots := [_slot(start) for start in killed if _is_alive(start)]:
            host, _ = self.identity()
            argv = [sys.executable, "-Im", f"{__package__}.vacate", self._address(), *(f"{s}@{host}" for s in slots)]
            self._door.change(argv, "end the old copies' claims")

    def unstick(self, after_s: float) -> list[str]:
        """The startd bounds a job's clean-up itself."""
        return []

    def _address(self) -> str:
        try:
            return self._address_file.read_text().partition("\n")[0]
        except FileNotFoundError:
            raise NoAnswer("the startd does not run") from None


def _start(starter: Process) -> Start | None:
    if not starter.is_daemon("condor_starter"):
        return None
    words = starter.arguments
    if {"-job-keyword", "-job-input-ad"} & set(words):
        return None  # backfill, or work that no schedd sent
    # -a is the log's suffix, which is the slot unless STARTER_LOG_NAME_APPEND says otherwise.
    slot = next((words[words.index(flag) + 1] for flag in ("-slot-name", "-a") if flag in words), "")
    return Start(
        key=f"{slot}-{starter.pid}",
        job=None,
        began_s=starter.began_s,
        supervisors=((starter.pid, starter.began_s),),
        freeze_supervisors=False,
        mark=f"_CONDOR_ANCESTOR_{starter.pid}=",
        any_mark="_CONDOR_ANCESTOR_",
        # Newer releases put the starter beside the job, in a .slice of the same name.
        cgroup=rf".*?/[^/]*_{re.escape(slot)}@[^/]*(?<!\.slice)(?=/|$)",
    )


def _slot(start: Start) -> str:
    return start.key.rpartition("-")[0]


def _is_alive(start: Start) -> bool:
    pid, began_s = start.supervisors[0]
    starter = read_process(pid)
    return starter is not None and starter.began_s == began_s
