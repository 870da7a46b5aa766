"""The clerk: each host's go-between for users, who hold no key. It knows a caller by the socket's credentials."""

import os
import pwd
import socket
import socketserver
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ..blame.warden_service import WardenService
from ..calls.hearings import Opinion
from ..calls.reports import Count, JobId, JobIds, Name, Report, Text, Time
from ..calls.watchers import Watchers
from ..errors import NoAnswer, Refused, Silent
from ..policy.blame import Strike
from ..processes import read_process
from ..runner.clerk_client import SOCKET

_CREDENTIALS = struct.Struct("3i")
_MAX_BYTES = 16384
_READ_S = 2
_CALLS_AT_ONCE = 256
"""For each user, so that none can crowd out another."""
_MAX_OPEN = 20_000


class _Question(msgspec.Struct):
    ask: str
    job: JobIds
    owner: str = ""
    schedd: str = ""


class _Failure(msgspec.Struct):
    job: JobId
    run: Count
    code: Annotated[int, msgspec.Meta(gt=0, lt=256)]
    ran_s: Time
    many: bool
    may_rerun: bool
    schedd: Name
    workdir: Text
    log: Text


class Clerk(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 4096

    def __init__(
        self,
        watchers: Watchers,
        send: Callable[[Report], None],
        stand_ins: Collection[str],
        warden: WardenService | None,
    ) -> None:
        """`stand_ins` are the accounts that the scheduler runs other users' jobs as."""
        self._watchers, self._send, self._stand_ins, self._warden = watchers, send, stand_ins, warden
        self._lock = threading.Lock()
        self._calls: Counter[int] = Counter()
        self._open: dict[int, Report] = {}
        self._ended: dict[int, float] = {}
        self._missing: set[int] = set()
        with suppress(FileNotFoundError):
            os.unlink(SOCKET)
        super().__init__(SOCKET, socketserver.BaseRequestHandler)
        os.chmod(SOCKET, 0o666)

    def verify_request(self, request: socket.socket, _: object) -> bool:  # type: ignore[override]
        uid = _peer(request)[1]
        with self._lock:
            if self._calls[uid] >= _CALLS_AT_ONCE:
                return False
            self._calls[uid] += 1
        return True

    def finish_request(self, request: socket.socket, _: object) -> None:  # type: ignore[override]
        pid, uid = _peer(request)
        try:
            with suppress(OSError, ValueError, KeyError):  # not one of our messages, or no such account
                fields, user = _read_fields(request), pwd.getpwuid(uid).pw_name
                owner = fields.get("owner", user) if user in self._stand_ins else user
                if fields.get("ask") == "opinion":
                    request.sendall(self._hear(pid, msgspec.convert(fields, _Failure, strict=False), user, owner))
                elif "ask" in fields:
                    request.sendall(self._answer(msgspec.convert(fields, _Question), user, owner))
                else:
                    self._take(pid, msgspec.convert(fields | {"owner": owner, "user": user}, Report, strict=False))
        finally:
            with self._lock:
                self._calls[uid] -= 1

    def notice_deaths(self) -> None:
        """A runner that is killed outright reports no end. Its last report may be on its way, hence two looks."""
        with self._lock:
            missing = {pid for pid in self._open if not read_process(pid)}
            dead = [self._open.pop(pid) for pid in missing & self._missing]
            self._missing, self._ended = (
                missing,
                {pid: began for pid, began in self._ended.items() if pid in self._open},
            )
        for report in dead:
            why = "it was killed outright, by the scheduler, for memory or by its owner"
            self._send(replace(report, ended=time.time(), blame="scheduler", why=why))

    def _hear(self, pid: int, failure: _Failure, user: str, owner: str) -> bytes:
        opinion = Opinion()
        if self._warden and self._warden.vouches_for(pid, failure.job, failure.schedd, failure.run):
            # The log may later be added to as the owner, so only the owner's own account can name it.
            log, owner = failure.log * (owner == user), msgspec.convert(owner, Name)
            facts = (failure.code, failure.many, failure.ran_s, failure.run, failure.schedd, log)
            with suppress(NoAnswer):
                strike = Strike(failure.job, owner, time.time(), *facts)
                opinion = self._warden.hear(strike, failure.workdir, failure.may_rerun)
        return msgspec.json.encode({"answer": opinion})

    def _take(self, pid: int, report: Report) -> None:
        report = self._warden.note(pid, report) if self._warden else replace(report, vouched=False)
        with self._lock:
            # Each message has a thread of its own, so a short job's end can overtake its start.
            if report.ended is not None:
                self._ended[pid] = report.began
                if pid in self._open and self._open[pid].began <= report.began:
                    del self._open[pid]
            elif report.attempt and self._ended.get(pid) != report.began and len(self._open) < _MAX_OPEN:
                self._open[pid] = report
        self._send(report)

    def _answer(self, question: _Question, user: str, owner: str) -> bytes:
        try:
            if question.ask in ("job", "unreachable"):
                words = (f"/{question.ask}", question.job, owner, question.schedd)
                answer = self._watchers.ask(question.schedd, lambda watcher: watcher.relay(*words))
                return b'{"answer":%b}' % answer
            stories = self._watchers.ask_all(lambda watcher: watcher.relay("/story", question.job, user))
            return b'{"answer":[%b]}' % b",".join(stories)
        except NoAnswer as error:
            kinds = {"silent": isinstance(error, Silent), "refused": isinstance(error, Refused)}
            return msgspec.json.encode({"trouble": str(error), **kinds})


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return pid, uid


def _read_fields(connection: socket.socket) -> dict[str, str]:
    data, deadline_s = b"", time.monotonic() + _READ_S
    connection.settimeout(_READ_S)
    while piece := connection.recv(_MAX_BYTES):
        data += piece
        if len(data) > _MAX_BYTES or time.monotonic() > deadline_s:
            raise ValueError("too long")
    return dict(field.split("=", 1) for field in data.decode(errors="replace").split("\0") if field)
