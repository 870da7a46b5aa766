"""Checks our part of HTCondor's configuration, and takes it out again."""

import tempfile
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.processes import ProcessTable
from ..common.rendering import render
from ..common.roles import Roles
from . import job_ad, standing
from .gate import GATE_FILES
from .hooks import WRAPPER_INCLUDE
from .leases import edit_jobs, retune_queue, site_default_s
from .placing import has_condor, own_files, sources
from .tools import BAR_FILE, number, query, runs_daemon, setting

_MARKED = f"{job_ad.MARK} =!= undefined && member(JobStatus, {{1, 2, 5, 6, 7}})"


class CondorFitting:
    def __init__(self, door: Door) -> None:
        self._door = door

    def is_running(self, roles: Roles) -> bool:
        return bool(ProcessTable().daemons("condor_master"))

    def check(self, changes: Mapping[Path, bytes | None]) -> None:
        """Each file by itself, so that one that no daemon could start with is never in place."""
        for path in own_files(self._door) if changes and has_condor() else ():
            if content := changes.get(path):
                with tempfile.NamedTemporaryFile() as draft:
                    draft.write(content + b"LOCAL_CONFIG_FILE =\nLOCAL_CONFIG_DIR =\n")
                    draft.flush()
                    try:
                        self._door.read(["env", f"CONDOR_CONFIG={draft.name}", "condor_config_val", "-config"])
                    except NoAnswer as error:
                        raise MulliganError(f"HTCondor would not load {path}, so it is unchanged: {error}") from None

    def confirm(self, roles: Roles) -> None:
        if not has_condor():
            return
        import classad2  # here, because a lease host need not have the bindings

        last, loaded = own_files(self._door)[-1], sources(self._door)
        if last.exists() and last not in loaded:
            raise MulliganError(
                f"HTCondor does not load {last}. Where a file sets LOCAL_CONFIG_FILE, begin with $(LOCAL_CONFIG_FILE)"
            )
        # A startd ends at a START that it cannot parse.
        try:
            classad2.ExprTree(start := setting(self._door, "START", "-subsystem", "STARTD") or "true")
        except classad2.ClassAdException:
            if roles.worker:
                raise MulliganError(f"START would be {start!a}, which is no ClassAd expression") from None

    def reload(self, roles: Roles) -> None:
        self._door.change(["condor_reconfig"], "load the settings")
        if runs_daemon(self._door, "SCHEDD"):
            lease_s = number(setting(self._door, "MULLIGAN_LEASE")) or None
            retune_queue(self._door, None if self._door.dry_run else lease_s, site_default_s(self._door))

    def without_us(self, roles: Roles) -> dict[Path, bytes | None]:
        if not has_condor():
            return {}
        files: dict[Path, bytes | None] = dict.fromkeys([*own_files(self._door), *GATE_FILES, BAR_FILE])
        if self._keeps_runner(roles):
            files[own_files(self._door)[0]] = render("condor-leaving.conf", wrapper_config=WRAPPER_INCLUDE).encode()
        return files

    def hand_back(self, roles: Roles, cleared: Collection[str]) -> list[str]:
        if not has_condor():
            return []
        if runs_daemon(self._door, "SCHEDD"):
            avoids = f"{job_ad.AVOID_UNTIL} > time()"
            edit_jobs(self._door, avoids, "0", "let jobs run on any host", attribute=job_ad.AVOID_UNTIL)
            release = ["condor_release", "-constraint", standing.is_due_for_release("0")]
            self._door.change(release, "finish the requeues that a hold has stopped", nothing="Couldn't find")
            self._door.change(["condor_reschedule"], "match waiting jobs")
        notes = ["Held jobs. `condor_release JOB` resumes one, with its retained files."]
        if self._keeps_runner(roles):
            notes.append(
                f"{own_files(self._door)[0]}, with only the job wrapper: jobs submitted under mulligan may still "
                "come here. Run `mulligan uninstall` again once they have left the queue."
            )
        return notes

    def _keeps_runner(self, roles: Roles) -> bool:
        """Without it, a queued job would find no scratch, and a retained one none of its files."""
        return roles.worker and own_files(self._door)[0].exists() and self._may_have_our_jobs

    @cached_property
    def _may_have_our_jobs(self) -> bool:
        try:
            schedds = query(self._door, ["condor_status", "-schedd"], ["Name"])
            asks = (
                ["condor_q", "-name", name, "-allusers", "-limit", "1", "-constraint", _MARKED] for (name,) in schedds
            )
            return not schedds or any(query(self._door, ask, ["ClusterId"]) for ask in asks)
        except NoAnswer:
            return True
