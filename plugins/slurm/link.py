"""The runner's calls to slurmctld, made as the job's owner."""

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..common.door import Door
from ..common.errors import NoAnswer, Silent
from ..common.marked_rows import Row
from ..common.policy.attempts import Decision, Standing, Step, settings_in_force
from ..common.policy.attributes import read_settings
from ..common.runner import saving
from ..common.runner.clerk_client import AbsentWatcher, ask
from ..common.runner.disk import read_text
from ..common.runner.link import Files, Look
from ..common.runner.removal import remove
from .comment import split_comment, with_settings
from .seat import LIMIT_LEAD_S, SlurmSeat
from .squeue import ACTIVE, list_jobs, parse_elapsed

Answer = TypeVar("Answer")
_FIELDS = ("JobID", "State", "Reason", "Requeue", "RestartCnt", "PreemptTime", "TimeLeft", "WorkDir", "Comment")
_AWAY = re.compile("Unable to contact|timed out|Zero Bytes|missing socket|standby|Rate limit|temporarily unavailable")
"""From slurm_errno.c. Slurm's commands exit alike for an outage and a refusal, and any other text ends the wait."""
_PATIENCE_S = 3600
"""While slurmctld is away the job could not end anyway: its slurmstepd waits too."""
_STEPS_GONE_S = 60
_WATCHER_BACK_S = 15
"""A wide job that has failed holds its nodes this long for a watcher that is restarting."""
_NUMBER = "number"
"""Holds the number that the scratch would have had as a saved copy."""
_KEEP = 0o1700
"""The sticky bit tells the Prolog and the Epilog to leave the folder. Setting it needs no room on the disk."""


class SlurmLink:
    def __init__(self, seat: SlurmSeat) -> None:
        self._seat, self._door = seat, Door(timeout_s=20)
        _, retry_owner, settings = seat.submitted.split(";", 2)
        self._submitted = Standing(read_settings(settings), retry_owner, can_requeue=retry_owner != "--no-requeue")
        # With no answer, every restart may have been a failure.
        self._last = Look(self._submitted, attempt=seat.run + 1 if seat.rerun else 1)
        self._comment: str | None = None
        self._workdir = seat.workdir() or seat.environment.get("SLURM_SUBMIT_DIR", "")
        self._given_back: Step | None = None
        os.environ["PATH"] = f"{seat.site['commands']}:{os.defpath}"
        os.environ.update({name: seat.environment[name] for name in ("SLURM_CONF",) if name in seat.environment})

    def submitted(self) -> Standing:
        return self._submitted

    def look(self, signalled: bool, patient: bool) -> Look:
        if not self._last.interrupted:
            try:
                self._last = self._read(self._patiently(self._row) if patient else self._row())
            except NoAnswer:
                return self._last._replace(interrupted="Slurm told it to stop" if signalled else "")
        return self._last

    def pick_up(self) -> None:
        holder, policy = self._seat.holder, settings_in_force(self._last.standing, self._seat.rules)["error_policy"]
        # Slurm runs a job in /tmp if its working directory is missing. That suits one that has no files there.
        store = self._seat.site["retain_dir"] or (self._workdir if policy == "retain" else "")
        stranded = os.stat(holder).st_mode & 0o1000 and not saving.is_empty(holder)
        stranded_as = read_text(f"{holder}/{_NUMBER}")
        if stranded and (not stranded_as.isdigit() or int(stranded_as) > saving.last_copy(self._folder)):
            self._seat.has_unsaved_files = True  # the only copy, so it stays marked until it is saved or discarded
        elif store and self._last.attempt > 1 and not os.path.isdir(store):
            raise OSError(f"{store} is missing")
        else:
            saving.restore_from_folder(holder, self._folder)

    def unrunnable(self, error: str) -> int | None:
        with suppress(OSError):
            os.write(2, os.fsencode(f"mulligan: {error}\n"))
        return None

    def passes_on(self, status: int) -> bool:
        return False

    def lost_peer(self, since_s: float) -> str:
        """srun or MPI can fail over a lost node before anyone has given that node up."""
        variables = self._seat.environment.items()
        nodes = ",".join(value for name, value in variables if name.startswith("SLURM_JOB_NODELIST"))
        with suppress(OSError, NoAnswer):
            wait_s = 0
            for _ in range(2 if nodes != self._seat.host else 0):
                time.sleep(wait_s)
                answer = self._ask_for_unreachable()
                ago_s, wait_s = answer["ago_s"], answer["noticed_within_s"]
                if lately := {host for host, seconds in ago_s.items() if time.time() - seconds >= since_s}:
                    ours = self._door.read(["scontrol", "show", "hostnames", nodes]).split()
                    if lost := lately.intersection(ours):
                        return str(min(lost))
        return ""

    def _ask_for_unreachable(self) -> Any:
        deadline_s = time.monotonic() + _WATCHER_BACK_S
        while True:
            try:
                return ask(ask="unreachable", job=self._seat.label)
            except AbsentWatcher:
                if time.monotonic() > deadline_s or signal.SIGTERM in signal.sigpending():
                    raise
            time.sleep(0.5)

    def note_attempt(self, attempt: int) -> int:
        if self._comment is not None:
            comment = with_settings(self._comment, {"attempt": str(attempt)})
            with suppress(NoAnswer):
                self._control("update", f"jobid={self._seat.label}", f"comment={comment}")
                return attempt - 1
        # The site refuses owners' edits. The watcher then writes the count, and the restarts bound it without one.
        return attempt - 1 if self._last.attempt > 1 else max(attempt - 1, self._seat.run + 1)

    def end_steps(self) -> bool:
        """srun's tasks are children of other slurmstepds, and outlive a killed srun."""
        deadline_s = time.monotonic() + _STEPS_GONE_S
        parts = [id for name, id in self._seat.environment.items() if name.startswith("SLURM_JOB_ID_HET_GROUP_")]
        ids = ",".join(parts if parts and self._seat.id in parts else [self._seat.label])
        argv = ["squeue", "--noheader", "--all", "--steps", f"--jobs={ids}", "--format=%i"]
        with suppress(NoAnswer):
            while not self._given_back and time.monotonic() < deadline_s:
                listed = self._patiently(lambda: self._door.read(argv))
                if not (steps := re.findall(r"^\S+\.\d+(?:\+\d+)?$", listed, re.MULTILINE)):
                    return True
                with suppress(NoAnswer):  # one may have just ended
                    self._door.change(["scancel", "--signal=KILL", *steps], "end the failed attempt")
                time.sleep(0.2)
        return False

    def end_for_limit(self, decision: Decision, stop: Callable[[], None]) -> float:
        """The requeue comes first: Slurm then stops the job as it would at the limit, and kills all after KillWait."""
        if decision.keep_files:
            self._keep()
        # With files to save it is held until they are whole.
        if (
            not self.give_back("retain" if decision.keep_files else decision.step, "", signal.SIGTERM)
            and not self._last.timed_out
        ):
            stop()
        kill_wait_s = 30
        with suppress(NoAnswer):
            kill_wait_s = int(self._setting("KillWait", "config") or kill_wait_s)
        return kill_wait_s * (0.5 if decision.keep_files else 0.9)

    def places_at_risk(self) -> list[Files]:
        return [Files(self._folder, self._folder), Files(self._seat.scratch, self._seat.scratch, "it was cut short")]

    def save(self) -> Files:
        holder = self._seat.holder
        if saving.is_empty(holder):
            self.discard()
            return Files()
        self._keep()
        try:
            path = saving.save_to_folder(holder, self._folder, self._seat.site["retain_size"], self._seat.run + 1)
        except OSError as error:
            return Files(self._seat.scratch, self._seat.scratch, stranded=str(error))
        os.chmod(holder, 0o700)
        return Files(path, self._folder)

    def discard(self) -> None:
        remove(self._folder)
        with suppress(OSError):
            os.chmod(self._seat.holder, 0o700)

    def give_back(self, step: Step, why: str, status: int) -> int | None:
        label = self._seat.label
        try:
            if step != self._given_back:
                # Without `incomplete` it would revive a cancelled job. With it, it skips one that has timed out.
                guard = [] if self._last.timed_out else ["incomplete"]
                verbs = ("uhold", "release") if self._given_back else ("requeuehold", "requeue")
                verb = verbs[step != "retain"]
                self._control(verb, *([] if self._given_back else guard), label)
        except NoAnswer:
            if self._given_back:
                return status
            if not self._was_requeued():  # by a call that timed out
                return None
        self._given_back = step
        return status

    @property
    def _folder(self) -> str:
        return self._seat.saved_folder(self._workdir)

    def _keep(self) -> None:
        os.chmod(self._seat.holder, _KEEP)
        remove(note := f"{self._seat.holder}/{_NUMBER}")
        with suppress(OSError), open(note, "w") as file:
            file.write(str(self._seat.run + 1))

    def _row(self) -> Row | None:
        rows = list_jobs(self._door, _FIELDS, "--states=all", f"--jobs={self._seat.id}")
        # Slurm would requeue only those parts of a heterogeneous job that allow it.
        whole = {} if "_" in self._seat.label else {"Requeue": min((row["Requeue"] for row in rows), default="")}
        return next(({**row, **whole} for row in rows if row["JobID"] == self._seat.id), None)

    def _read(self, row: Row | None) -> Look:
        if not row:
            return self._last._replace(interrupted="Slurm no longer has the job")
        self._comment, self._workdir = row["Comment"], row["WorkDir"] or self._workdir
        settings = split_comment(self._comment)[1]
        attempt = int(settings.pop("attempt", 1))
        standing = self._submitted._replace(own={**self._submitted.own, **settings}, can_requeue=row["Requeue"] != "0")
        if int(row["RestartCnt"]) != self._seat.run:
            return Look(standing, attempt, "it was requeued or preempted")
        if row["State"] not in ACTIVE:
            timed_out = row["Reason"] == "TimeLimit"
            return Look(standing, attempt, "it was cancelled or preempted", timed_out, overtaken=not timed_out)
        if row["PreemptTime"][:1].isdigit():
            return Look(standing, attempt, "it was preempted")
        return Look(standing, attempt, left_s=self._left_s(row["TimeLeft"]))

    def _left_s(self, left: str) -> float | None:
        if left in ("UNLIMITED", "NOT_SET"):
            return None
        if (left_s := parse_elapsed(left) - LIMIT_LEAD_S) > 0:
            return left_s
        own = self._setting("OverTimeLimit", "partition", self._seat.environment.get("SLURM_JOB_PARTITION", ""))
        # Where the site lets jobs run over, it is Slurm that says when the time is up.
        return left_s if (own if own not in ("", "NONE") else self._setting("OverTimeLimit", "config")) == "0" else None

    def _setting(self, name: str, *where: str) -> str:
        match = re.search(rf"\b{name} *= *(\w+)", self._door.read(["scontrol", "show", *where]))
        return match[1] if match else ""

    def _control(self, *words: str) -> None:
        self._patiently(lambda: self._door.change(["scontrol", *words], "carry out the job's policy"))

    def _patiently(self, call: Callable[[], Answer]) -> Answer:
        deadline_s = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return call()
            except NoAnswer as error:
                away = isinstance(error, Silent) or _AWAY.search(str(error))
                stopped = self._last.interrupted or signal.SIGTERM in signal.sigpending()
                if stopped or not away or time.monotonic() > deadline_s:
                    raise
            time.sleep(2)

    def _was_requeued(self) -> bool:
        with suppress(NoAnswer):
            return bool((row := self._row()) and int(row["RestartCnt"]) > self._seat.run)
        return False
