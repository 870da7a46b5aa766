"""Carries out the policy when an attempt does not simply succeed."""

import os
import signal
import time

from ..durations import show_duration
from ..policy.attempts import (
    MEMORY_LIMIT,
    QUICK_S,
    TIME_LIMIT,
    Decision,
    Failure,
    Step,
    allows_second_opinion,
    decide,
    may_blame_host,
    may_keep_files,
    settings_in_force,
)
from . import trees
from .clerk_client import ask
from .job import Job, exit_code
from .link import Files, Look
from .seat import Leave, Seat, say
from .size_warning import SizeWarning
from .wording import headline, show_status, what_follows

_FAILED = 1 << 8
"""The status of exit code 1."""


class Retries:
    """Raises Leave once the scheduler has taken the job back."""

    def __init__(self, seat: Seat, job: Job) -> None:
        self._seat, self._job, self.link = seat, job, seat.link()
        self._standing = self.link.submitted()
        self._size_warning = SizeWarning(seat, self._keeps_files)
        self._restarted = self._overtaken = False
        self.stopping = False
        """A stop signal has come, and has been looked into."""

    def pick_up(self) -> None:
        """Before the first attempt of a later run."""
        self._seat.attempt = self._look().attempt
        try:
            self.link.pick_up()
        except OSError as error:
            # Running without them would end with a save that replaces them.
            why = f"its files could not be restored on {self._seat.host}: {error}"
            say(f"{why}. The job is held. Go on with: mulligan resume {self._seat.label}")
            self._seat.record(ended=time.time(), blame="host", why=why, next="retain")
            self._give_back("retain", why, _FAILED)
            raise

    def check(self) -> float:
        """While the job runs. Returns the seconds until the next check."""
        seat = self._seat
        if self._job.signals & seat.stop_signals and not self.stopping:
            # Asked now, because the scheduler may kill the runner together with a job that takes its time.
            look = self._look(signalled=True)
            if look.interrupted:
                self.stopping, seat.limit_at_s = True, None
            else:  # its owner's own signal
                self._job.signals -= seat.stop_signals
            if look.timed_out:
                self._meet_time_limit()
        if seat.limit_at_s and time.time() >= seat.limit_at_s:
            left_s = self._look().left_s
            seat.limit_at_s = time.time() + left_s if left_s and left_s > 0 else None
            if left_s is not None and left_s <= 0:
                self._meet_time_limit()
        self._size_warning.check(time.time())
        due = [due_s for due_s in (seat.limit_at_s, self._size_warning.due_s) if due_s]
        return min(due, default=float("inf")) - time.time()

    def follow(self, status: int, out_of_memory: bool) -> bool:
        """After an attempt. True if another is to run here."""
        seat, job, link = self._seat, self._job, self.link
        signalled = bool(job.signals & seat.stop_signals)
        peer = link.lost_peer(seat.began_s) if status and not signalled else ""
        look = self._look(signalled)
        if look.interrupted and not look.timed_out:
            seat.record_end(status, "scheduler", look.interrupted, "")
            return False
        limit = TIME_LIMIT if look.timed_out else MEMORY_LIMIT if out_of_memory else ""
        if not limit and status == 0:
            self.finish(status)
            return False
        if not limit and link.passes_on(status):
            seat.record_end(status, "scheduler", "it left a checkpoint", "")
            return False
        unrunnable = f"cannot run {job.program}: {os.strerror(job.start_error)}" if job.start_error else ""
        if not limit:
            self._doubt_host(status, unrunnable, peer)
        if unrunnable and (held := link.unrunnable(unrunnable)):
            seat.record_end(status, "job", unrunnable, "retain")
            raise Leave(held)
        decision = self._decide(Failure(seat.attempt, exit_code(status), limit))
        cause = limit or show_status(status)
        if decision.step == "restart":
            if job.kill_all() and link.end_steps():
                return self._restart(status, cause, decision)
            step: Step = "requeue" if self._standing.can_requeue else "end"
            decision = Decision(step, "some of its processes may still be there", keep_files=True)
        self._leave(status, cause, decision)
        return False

    def finish(self, status: int, blame: str = "", why: str = "", spent: bool = False) -> None:
        """The job ends, so what earlier runs have saved goes."""
        if self._seat.rerun:
            self.link.discard()
        self._seat.record_end(status, blame, why, "end", cleared=self._seat.rerun, spent=spent)

    def _look(self, signalled: bool = False) -> Look:
        look = self.link.look(signalled, patient=not self._job.pid or self._job.status is not None)
        self._standing = standing = look.standing
        if look.overtaken and standing.can_requeue and not standing.retry_owner and not self._overtaken:
            self._overtaken = True
            self._seat.record(overtaken=True)
        return look

    def _doubt_host(self, status: int, unrunnable: str, lost_peer: str) -> None:
        """Returns only if the failure is to count as the job's own."""
        seat = self._seat
        fault = lost_peer and f"{lost_peer} was unreachable meanwhile"
        fault = f"{seat.host} was shutting down" if self._job.shutting_down else fault
        if fault and may_blame_host(self._standing, seat.rules, seat.run):
            self._run_elsewhere(status, "host", f"{show_status(status)}, but {fault}")
        if seat.second_opinions and (why := self._seek_second_opinion(status)):
            why = f"{unrunnable or show_status(status)} on {seat.host}, and {why}"
            self._run_elsewhere(status, "", why, second_opinion=True)

    def _seek_second_opinion(self, status: int) -> str:
        """Tells the host of the failure. Returns why the job is to try another, if it is."""
        seat, code, ran_s = self._seat, exit_code(status), time.time() - self._seat.began_s
        has_progress = self._restarted or seat.has_unsaved_files or ran_s > QUICK_S
        allowed = allows_second_opinion(code, self._standing, seat.rules, has_progress)
        facts = {"code": code, "ran_s": ran_s, "workdir": seat.workdir(), "log": seat.owners_error_file()}
        try:
            opinion = ask(ask="opinion", **seat.identity, **facts, may_rerun=allowed)
        except OSError:
            return ""
        if opinion["note"]:
            say(opinion["note"])
        return str(opinion["why"])

    def _run_elsewhere(self, status: int, blame: str, why: str, second_opinion: bool = False) -> None:
        """For a failure that may not be the job's own. Returns only if the scheduler does not take it back."""
        what = "is queued again for a second opinion on another host" if second_opinion else "is queued again"
        say(f"{why}. It {what}, and spends no attempt.")
        self._job.kill_all()
        self._seat.record_end(status, blame, why, "requeue", second_opinion=second_opinion)
        self._give_back("requeue", why, status)

    def _decide(self, failure: Failure) -> Decision:
        decision = decide(failure, self._standing, self._seat.rules)
        if decision.step == "end":
            return decision
        judged = failure._replace(attempt=self.link.note_attempt(failure.attempt + 1))
        return decide(judged, self._standing, self._seat.rules)

    def _meet_time_limit(self) -> None:
        """If the policy goes on from here, it is the runner that ends the attempt, so that no one sees a failure."""
        decision = self._decide(Failure(self._seat.attempt, 128 + signal.SIGTERM, TIME_LIMIT))
        if decision.step == "end":
            return
        for files in self.link.places_at_risk() if decision.keep_files else ():
            self._seat.tell(**files.facts, log=self._seat.error_file())
            if files.stranded:
                say(f"{TIME_LIMIT}. If saving its files is cut short, it is held, and they stay in {files.path} here.")
        grace_s = self.link.end_for_limit(decision, lambda: self._job.send(signal.SIGTERM))
        self._job.wait(grace_s)
        self._job.kill_all()
        status = signal.SIGKILL if self._job.status is None else self._job.status
        self._leave(status, TIME_LIMIT, decision)
        raise Leave(status or signal.SIGTERM)

    def _restart(self, status: int, cause: str, decision: Decision) -> bool:
        say(f"{headline(self._seat, cause, decision)} It runs again here in {show_duration(decision.delay_s)}.")
        self._seat.record_end(status, "job", f"{cause}; {decision.reason}", "restart")
        self._delete_snapshots()
        self._seat.attempt += 1
        if not self._job.rest(decision.delay_s, self._seat.stop_signals):
            if (look := self._look(signalled=True)).timed_out:
                self._meet_time_limit()
            if look.interrupted:
                return False
        self._seat.make_scratch()
        self.stopping, self._restarted = False, True
        return True

    def _leave(self, status: int, cause: str, decision: Decision) -> None:
        seat, link, why = self._seat, self.link, f"{cause}; {decision.reason}"
        if decision.step == "end":
            if not decision.quiet:
                say(f"{headline(self._seat, cause, decision)} The job ends.")
            self.finish(status, "job", why, decision.spent)
            return
        ended_s, files, step = time.time(), Files(), decision.step
        self._job.kill_all()
        if decision.keep_files:
            link.end_steps()
            if step == "requeue":
                self._delete_snapshots()
            files = link.save()
        else:
            link.discard()
        if files.stranded:
            step = "retain"  # so that its owner can fetch them before it runs without them
            why += f"; saving its files failed: {files.stranded}"
        say(f"{headline(seat, cause, decision)} {what_follows(seat, step, files)}")
        facts = {**files.facts, "log": seat.error_file(), "ended": ended_s}
        facts |= {"cleared": not files.root, "spent": decision.spent}
        seat.record_end(status, "job", why, step, **facts)
        self._give_back(step, f"attempt {seat.attempt} failed: {why}", status or _FAILED)
        say("the scheduler did not take the job back, so it ends.")
        seat.record_end(status, "job", f"{why}; the scheduler did not take it back", "end", **facts)

    def _give_back(self, step: Step, why: str, status: int) -> None:
        """Returns only if the scheduler will not take it."""
        if last_status := self.link.give_back(step, why, status):
            raise Leave(last_status)

    def _settings(self) -> dict[str, str]:
        return settings_in_force(self._standing, self._seat.rules)

    def _delete_snapshots(self) -> None:
        if patterns := self._settings()["snapshot_files"]:
            try:
                trees.remove_matching(self._seat.scratch, patterns.split(","))
            except OSError as error:
                say(f"some snapshot_files could not be deleted: {error}")

    def _keeps_files(self) -> bool:
        self._look()
        return may_keep_files(self._settings())
