"""Talks to this host's clerk, which knows the caller by the socket. A message is `name=value` fields and NULs."""

from __future__ import annotations

import _socket

from .disk import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET = "/run/mulligan/clerk"
_ANSWER_S = 15
_LOOK_S = 1


class AbsentWatcher(OSError):
    """It does not run, or cannot be reached."""


class SilentWatcher(AbsentWatcher):
    """Not even a refusal came from the watcher's host."""


def tell(**fields: object) -> None:
    """Without a clerk, the history has a gap and the job goes on."""
    try:
        connection = _send(fields, timeout_s=0)
        try:
            if "ended" in fields:  # the clerk believes an end only from a process that it can look at
                connection.settimeout(_LOOK_S)
                connection.recv(1)
        finally:
            connection.close()
    except OSError:
        return


def ask(**fields: object) -> Any:
    """Raises OSError without an answer."""
    import json

    try:
        reply = json.loads(ask_for_json(**fields))
    except ValueError:
        raise OSError("the clerk's answer was cut short") from None
    if "trouble" in reply:
        kind = SilentWatcher if reply.get("silent") else AbsentWatcher if reply.get("refused") else OSError
        raise kind(reply["trouble"])
    return reply["answer"]


def ask_for_json(**fields: object) -> bytes:
    """An object with the `answer` or the `trouble`, for a caller that has a quicker decoder."""
    connection = _send(fields, _ANSWER_S)
    try:
        return b"".join(iter(lambda: connection.recv(1 << 16), b"")) or b'{"trouble": "it hung up"}'
    finally:
        connection.close()


def _send(fields: dict[str, object], timeout_s: float) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(timeout_s)
        connection.connect(SOCKET)
        connection.sendall(b"".join(encode(f"{name}={value}\0") for name, value in fields.items()))
        connection.shutdown(1)
    except OSError:
        connection.close()
        raise
    return connection
