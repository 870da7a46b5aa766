"""What the runner tells a job's owner about a failed attempt."""

import os
import signal

from ..durations import show_duration
from ..policy.attempts import Decision, Step
from .link import Files
from .seat import Seat


def show_status(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"signal {os.WTERMSIG(status)} ({signal.strsignal(os.WTERMSIG(status))})"
    return f"exit code {os.WEXITSTATUS(status)}"


def headline(seat: Seat, cause: str, decision: Decision) -> str:
    return f"attempt {seat.attempt} failed on {seat.host}: {cause}; {decision.reason}."


def what_follows(seat: Seat, step: Step, files: Files) -> str:
    """For a job that goes back to the scheduler."""
    what = "It is queued again." if step == "requeue" else f"It is held. Go on with: mulligan resume {seat.label}"
    days = show_duration(seat.site["retain_for_s"])
    if files.stranded and not files.path:
        return f"Its files could not be kept: {files.stranded}. {what}"
    if files.stranded:
        return f"Saving its files failed: {files.stranded}. They stay in {files.path} on this host for {days}. {what}"
    return f"Its files are kept in {files.path} for {days}. {what}" if files.path else what
