"""What email and Slack have in common: their answers, their deadline, and their secrets."""

import os
import stat
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as TooLate
from typing import Protocol

from ..errors import MulliganError
from ..printable import printable
from .backlog import Pile

DEADLINE_S = 60
_LONGEST_SECRET = 4096


class Deferred(MulliganError):
    """Worth another try."""

    def __init__(self, answer: str, retry_after_s: float = 0, only_recipient: bool = False) -> None:
        super().__init__(answer)
        self.retry_after_s, self.only_recipient = retry_after_s, only_recipient


class Rejected(MulliganError):
    """The same message would be refused again."""


class Channel(Protocol):
    rest_s: float
    """Between two messages."""
    deadline_s: float
    """For one message."""

    def check(self) -> None:
        """Raises Deferred if a file that it needs is missing or unfit. It sends nothing."""

    def send(self, piles: Mapping[str, Pile], address: str, owner: str) -> str:
        """The server's answer. Raises Deferred or Rejected."""


def within_deadline(send: Callable[[], str], deadline_s: float = DEADLINE_S) -> str:
    """A socket's timeout covers neither a name lookup nor a server that answers a byte at a time."""
    answer: Future[str] = Future()

    def work() -> None:
        try:
            answer.set_result(send())
        except MulliganError as error:
            answer.set_exception(error)
        except Exception as error:  # its text might hold a secret
            answer.set_exception(Deferred(f"mulligan failed with {type(error).__name__}"))

    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(deadline_s)
    except TooLate:
        raise Deferred(f"no answer in {deadline_s:g} s") from None


def read_secret(key: str, path: str) -> str:
    """At each use, so that a new one needs no restart. A path that is no file may be the secret, so it is not shown."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            content = file.read(_LONGEST_SECRET + 1) if stat.S_ISREG(status.st_mode) else b""
    except OSError as error:
        raise Deferred(f"cannot read the file that {key} names: {error.strerror}") from None
    if status.st_mode & 0o077 or status.st_uid not in (0, os.geteuid()):
        raise Deferred(f"{path} is open to users other than root. Run: chown root {path}; chmod 600 {path}")
    secret = content.decode("utf-8-sig", errors="surrogateescape").strip()
    if not secret or not secret.isprintable() or len(content) > _LONGEST_SECRET:
        raise Deferred(f"{path} must hold the secret alone, on one line, as UTF-8")
    return secret


def without(secrets: list[str], answer: str) -> str:
    """A server may repeat what it was sent."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        answer = answer.replace(secret, "(secret)")
    return printable(" ".join(answer.split()))[:300]
