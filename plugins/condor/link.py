"""The runner's side of HTCondor.

It needs no more than every job may do: an exit, which the job's on_exit expressions read, Chirp's delayed updates, and
a checkpoint. `WantIOProxy` would open the owner's files on the access point to whatever runs as the job's user.
"""

import json
import os
import pwd
import re
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..common.policy.attempts import AVOID_HOST_S, Decision, Standing, Step
from ..common.policy.attributes import valid_settings
from ..common.runner import saving
from ..common.runner.clerk_client import SilentWatcher, ask
from ..common.runner.disk import read_text
from ..common.runner.link import SPOOL, Files, Look
from ..common.runner.removal import remove
from ..common.runner.seat import say
from . import job_ad
from .seat import CondorSeat
from .standing import attempt_of, obeys, standing_of
from .tools import number, quote

_CHIRP_S = 20
_PATIENCE_S, _RECONNECT_S = 600, 10
_LONGEST_GRACE_S = 10


class CondorLink:
    def __init__(self, seat: CondorSeat) -> None:
        self._seat, self._ad = seat, seat.ad
        self._standing = standing_of(seat.ad)
        self._transfers = os.path.realpath(seat.ad["iwd"]).startswith(os.path.realpath(seat.sandbox))
        self._checkpoints = self._transfers and seat.ad.get("transfercheckpoint") == job_ad.ARCHIVE
        self._may_checkpoint = self._checkpoints
        self._limit_at_s, self._began_s = seat.limit_at_s, time.time()
        self._spool_stands = False
        """It has files from an earlier run, which no empty checkpoint may replace until they are saved or given up."""
        self._spare = ""
        """The scratch, out of the sandbox until the spool is known to have it."""

    def submitted(self) -> Standing:
        return self._standing

    def look(self, signalled: bool, patient: bool) -> Look:
        """`.job.ad` never changes, so the watcher is asked for what `mulligan set` has done since."""
        if signalled:
            return Look(self._standing, interrupted="it was removed, held or evicted")
        with suppress(OSError):
            self._standing = self._standing._replace(own=valid_settings(self._ask(patient)["own"]))
        left_s = self._limit_at_s and self._limit_at_s - time.time()
        return Look(self._standing, max(attempt_of(self._ad), number(read_text(self._seat.count))), left_s=left_s)

    def pick_up(self) -> None:
        # If this fails, the job is held with no new checkpoint, so that the spool keeps the last one.
        checkpoints, self._checkpoints = self._checkpoints, False
        self._restore()
        self._checkpoints = checkpoints

    def _restore(self) -> None:
        seat, retain_dir = self._seat, self._seat.site["retain_dir"]
        if not saving.is_empty(seat.holder):
            return  # the starter has restarted it in place, after a checkpoint of its own
        if os.path.exists(seat.archive):
            if os.path.getsize(seat.archive):
                self._spool_stands = True
                saving.restore_from_archive(seat.holder, seat.archive)
            os.unlink(seat.archive)
        if retain_dir and attempt_of(self._ad) > 1 and not os.path.isdir(retain_dir):
            raise OSError(f"{retain_dir} is missing")
        if self._folder:
            saving.restore_from_folder(seat.holder, self._folder)

    def unrunnable(self, error: str) -> int | None:
        """With no wrapper, the starter would hold it."""
        say(error)
        self._tell_why("retain", error)
        return job_ad.VERDICT_SIGNALS["retain"] if obeys(self._ad.get("onexithold", ""), "retain") else None

    def passes_on(self, status: int) -> bool:
        if self._ad.get("successcheckpointexitbysignal") == "true":
            return os.WIFSIGNALED(status) and str(os.WTERMSIG(status)) == self._ad.get("successcheckpointexitsignal")
        return os.WIFEXITED(status) and str(os.WEXITSTATUS(status)) == self._ad.get("successcheckpointexitcode")

    def lost_peer(self, since_s: float) -> str:
        return ""

    def note_attempt(self, attempt: int) -> int:
        with suppress(OSError), open(self._seat.count, "w") as file:
            file.write(str(attempt))
        limit_holds = attempt_of(self._ad | {job_ad.FAILURES.lower(): "0"}) - 1
        self._chirp({job_ad.FAILURES: str(attempt - 1 - limit_holds)})
        return attempt - 1

    def end_steps(self) -> bool:
        return True

    def end_for_limit(self, decision: Decision, stop: Callable[[], None]) -> float:
        stop()
        return min((time.time() - self._began_s) / 20, _LONGEST_GRACE_S)

    def places_at_risk(self) -> list[Files]:
        return []

    def save(self) -> Files:
        seat, most, self._spool_stands = self._seat, self._seat.site["retain_size"], False
        if saving.is_empty(seat.holder):
            self.discard()
            return Files()
        try:
            if self._folder:
                return Files(saving.save_to_folder(seat.holder, self._folder, most), self._folder)
            if not self._checkpoints:
                raise OSError(
                    "the job's own checkpoints or streamed output rule out the spool, and no retain_dir is set"
                )
            saving.save_to_archive(seat.holder, seat.archive, most)
        except OSError as error:
            remove(seat.archive)
            self._checkpoints = False  # an empty checkpoint would replace the last good one
            root = self._move_out()
            return Files(root and f"{root}/scratch", root, stranded=str(error))
        self._spare = self._move_out()
        return Files(SPOOL, SPOOL)

    def discard(self) -> None:
        self._spool_stands = False
        if self._folder:
            remove(self._folder)

    def give_back(self, step: Step, why: str, status: int) -> int | None:
        seat = self._seat
        if not self._standing.can_requeue:
            return None
        self._tell_why(step, why + (f". Go on with: mulligan resume {seat.label}" * (step == "retain")))
        status = job_ad.VERDICT_SIGNALS[step]
        if not self._checkpoints or self._spool_stands:
            return status
        # Even with no files: the checkpoint also takes the output so far to the next host.
        try:
            with open(seat.archive, "ab") as archive, open(seat.farewell, "w") as farewell:
                json.dump({"status": status, "spare": self._spare, "bytes": archive.tell()}, farewell)
        except OSError:
            remove(seat.farewell)
            return status
        return job_ad.CHECKPOINT_SIGNAL

    @property
    def _folder(self) -> str:
        """Where no file is transferred, HTCondor has no way to the spool, but the job has its own folder."""
        place = self._seat.site["retain_dir"] or ("" if self._transfers else self._ad["iwd"])
        if self._may_checkpoint and pwd.getpwuid(os.getuid()).pw_name != self._seat.owner:
            return ""  # its next run may have another slot's account
        return place and f"{place}/mulligan-{self._seat.label}-{self._ad.get('qdate', '')}"

    def _ask(self, patient: bool) -> Any:
        """With the schedd away the job could not end anyway, and a checkpoint or a count would be lost."""
        seat, deadline_s, waited = self._seat, time.monotonic() + _PATIENCE_S, False
        while True:
            try:
                if answer := ask(ask="job", **seat.identity):
                    time.sleep(_RECONNECT_S * waited)
                    return answer
            except SilentWatcher:
                if not self._standing.own:  # it may be only a firewall, so a job with no policy does not wait
                    raise
            if not patient or signal.sigpending() & seat.stop_signals or time.monotonic() > deadline_s:
                raise OSError("the schedd is away")
            waited = True
            time.sleep(2)

    def _move_out(self) -> str:
        """HTCondor deletes the sandbox. Returns the folder that now holds the scratch, if there is one."""
        root = f"{self._seat.site['scratch_dir']}/{self._seat.label}-{os.urandom(6).hex()}"
        try:
            os.mkdir(root, 0o700)
            saving.call("mv", "--", self._seat.scratch, root)
        except OSError:
            return root if os.path.isdir(f"{root}/scratch") else ""
        return root

    def _tell_why(self, step: Step, why: str) -> None:
        machine = job_ad.read_ad(read_text(self._seat.environment.get("_CONDOR_MACHINE_AD", ""))).get("machine", "")
        self._chirp(
            {
                job_ad.WHY: quote("mulligan: " + re.sub(r'[^ -~]|["\\]', "?", why)[:400]),
                job_ad.AVOID: quote(machine),
                job_ad.AVOID_UNTIL: str(int(time.time()) + AVOID_HOST_S if step == "requeue" else 0),
                job_ad.NEXT: quote(step),
                job_ad.RUN: str(self._seat.run),
            }
        )

    def _chirp(self, expressions: dict[str, str]) -> None:
        """The starter's Chirp server takes one request a line, and answers 0 for success."""
        with suppress(OSError, ValueError):
            host, port, cookie = self._seat.chirp_config.split()
            with socket.create_connection((host, int(port)), _CHIRP_S) as chirp, chirp.makefile("rw") as lines:
                escaped = {name: re.sub(r"([\\ ])", r"\\\1", value) for name, value in expressions.items()}
                for request in (f"cookie {cookie}", *(f"set_job_attr_delayed {n} {v}" for n, v in escaped.items())):
                    print(request, file=lines, flush=True)
                    if lines.readline().strip() != "0":
                        return


def finish_leaving(seat: CondorSeat) -> int:
    """After the checkpoint. The starter does not say whether it arrived, so the watcher is asked."""
    farewell = json.loads(read_text(seat.farewell))
    remove(seat.archive)  # or it would be sent back as output
    if spare := farewell["spare"]:
        arrived = False
        with suppress(OSError):
            arrived = ask(ask="job", **seat.identity).get("spooled_bytes") == farewell["bytes"]
        if arrived:
            remove(spare)
        else:
            say(f"the spool may not have the job's files, so they also stay in {spare}/scratch on {seat.host}.")
            seat.tell(files=f"{spare}/scratch", root=spare, stranded=True)
    return int(farewell["status"])
