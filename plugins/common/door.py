"""The one way to a scheduler. It owns the deadline, dry runs and the audit record."""

import shlex
import subprocess
from collections.abc import Callable, Sequence

from . import audit
from .errors import NoAnswer, Silent


class Door:
    def __init__(self, dry_run: bool = False, timeout_s: float = 10) -> None:
        self.dry_run = dry_run
        self.timeout_s = timeout_s

    def read(self, argv: Sequence[str], nothing: str | None = None) -> str:
        """The output of a command that changes nothing. A failure whose message has `nothing` is an empty answer."""
        try:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self.timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise Silent(f"{argv[0]} did not answer in {self.timeout_s:g} s") from None
        except OSError as error:
            raise NoAnswer(f"cannot run {argv[0]}: {error.strerror}") from None
        complaint = " ".join(f"{done.stderr} {done.stdout}".split()) if done.returncode else ""
        if done.returncode and not (nothing and nothing in complaint):
            raise NoAnswer(f"{argv[0]} failed: {complaint[:300] or f'exit {done.returncode}'}")
        return done.stdout

    def change(self, argv: Sequence[str], why: str, nothing: str | None = None) -> None:
        self.act(shlex.join(argv), why, lambda: self.read(argv, nothing))

    def act(self, what: str, why: str, action: Callable[[], object]) -> None:
        audit.record("would" if self.dry_run else "change", f"{'would ' if self.dry_run else ''}{why}: {what}")
        if not self.dry_run:
            action()
