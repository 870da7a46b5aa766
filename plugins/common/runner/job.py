"""The job's process, made to look as if the scheduler had started it."""

from __future__ import annotations

import posix as os
import time

from ..signals import Long, call_libc, wait_for_signal
from .disk import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Collection, Mapping
    from typing import NoReturn
else:
    import _signal as signal

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 36
_SEEK_SET, _SEEK_CUR = 0, 1
_TITLE = b"mulligan"
_DELIVERY_S = 0.05
_KILL_S = 30
_ALL = signal.valid_signals()


class Job:
    def __init__(self, command: list[str], own_group: bool, broadcasts: bool) -> None:
        """With `broadcasts`, the scheduler sends some signals to the runner alone and some to more processes."""
        self._command, self._own_group, self._broadcasts = command, own_group, broadcasts
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
        self._witnesses: list[_Witness] = []
        self.program = command[0]
        self.pid = self._input_at = 0
        self.status: int | None = None
        """As `wait` gives it."""
        self.start_error = 0
        self.shutting_down = False
        """init has told the runner to stop."""
        self.signals: set[int] = set()
        """Those that the runner got during this attempt."""

    def start(self, environment: Mapping[str, str], pid_variable: str = "") -> None:
        if not self.pid:
            call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            _retitle()
        self._rewind_input()
        self._post_witnesses()
        session = os.getsid(0) == os.getpid()
        errors, error_pipe = os.pipe()
        if not (pid := os.fork()):
            code = 127
            try:
                if self._own_group:  # for `kill -- -$$`
                    os.setsid() if session else os.setpgid(0, 0)
                self.become({**environment, pid_variable: str(os.getpid())} if pid_variable else environment)
            except OSError as error:
                os.write(error_pipe, bytes([error.errno or code]))
                code = self._code_for(error.errno or code)
            finally:
                os._exit(code)
        self.pid, self.status, self.signals = pid, None, set()
        os.close(error_pipe)
        self.start_error = int.from_bytes(os.read(errors, 1), "little")
        os.close(errors)

    def become(self, environment: Mapping[str, str]) -> NoReturn:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        os.execve(self._command[0], self._command, environment)

    def wait(self, timeout_s: float, until: Collection[int] = ()) -> bool:
        """Passes signals on. True once the job has ended, and False at the timeout or at a signal in `until`."""
        deadline_s = time.monotonic() + timeout_s
        while self._reap() is None:
            if self.signals.intersection(until) or not (caught := self._next_signal(deadline_s)):
                return False
            if caught != signal.SIGCHLD:
                self._pass_on(caught)
        self.signals.update(iter(lambda: self._next_signal(0), 0))
        return True

    def rest(self, seconds: float, stop_signals: Collection[int]) -> bool:
        """Between attempts. False if one of these signals has come. Any other has no job to go to."""
        deadline_s = time.monotonic() + seconds
        while caught := self._next_signal(deadline_s):
            if caught in stop_signals:
                self.signals.add(caught)
                return False
        return True

    def send(self, number: int, group: bool = False) -> None:
        if self.status is None:
            try_kill(-self.pid if group and self._leads_group() else self.pid, number)

    def kill_all(self) -> bool:
        """Every process that the job has left. Each orphan becomes the runner's child, whatever it did to hide."""
        self._dismiss_witnesses()
        deadline_s = time.monotonic() + _KILL_S
        while children := self._children():
            if time.monotonic() > deadline_s:
                return False
            for pid in children:
                try_kill(pid, signal.SIGKILL)
            wait_for_signal({signal.SIGCHLD}, 0.01)
            self._reap()
        return True

    def exit(self, status: int) -> NoReturn:
        """With the job's own exit code or signal."""
        self._dismiss_witnesses()
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            call_libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)  # our core would overwrite the job's
            if number != signal.SIGKILL:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            os.kill(os.getpid(), number)
        os._exit(exit_code(status))

    def _next_signal(self, deadline_s: float) -> int:
        while True:
            number, sender = wait_for_signal(_ALL, deadline_s - time.monotonic())
            self.shutting_down |= (number, sender) == (signal.SIGTERM, 1)
            if number and sender != os.getpid():  # not the SIGPIPE or SIGXFSZ of a write of our own
                return number
            if not number and time.monotonic() >= deadline_s:
                return 0

    def _code_for(self, start_error: int) -> int:
        return start_error

    def _leads_group(self) -> bool:
        return self._own_group

    def _children(self) -> list[int]:
        return [pid for pid, parent in parents().items() if parent == os.getpid()]

    def _rewind_input(self) -> None:
        try:
            self._input_at = os.lseek(0, self._input_at, _SEEK_SET if self.pid else _SEEK_CUR)
        except OSError:
            return  # not a file

    def _reap(self) -> int | None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid and self.status is None:
                    self.status = ended[1]
                self._witnesses = [witness for witness in self._witnesses if witness.pid != ended[0]]
        except ChildProcessError:
            pass
        return self.status

    def _pass_on(self, first: int) -> None:
        caught = [first]
        if self._witnesses:
            deadline_s = time.monotonic() + _DELIVERY_S
            while number := self._next_signal(deadline_s):
                caught += [number] if number != signal.SIGCHLD else []
        self.signals.update(caught)
        for number in caught:
            reached = {witness.apart for witness in self._witnesses if witness.got(number)}
            if not reached or (reached == {False} and self._leads_group()):
                self.send(number, group=bool(reached))
        self._post_witnesses()

    def _post_witnesses(self) -> None:
        self._dismiss_witnesses()
        for apart in (False, True) if self._broadcasts else ():
            try:
                self._witnesses.append(_Witness(apart))
            except OSError:
                return  # every signal is then passed on

    def _dismiss_witnesses(self) -> None:
        while self._witnesses:
            self._witnesses.pop().dismiss()


class _Witness:
    """An idle process that keeps its signals pending, and so shows who else was sent one.

    One shares the runner's process group, and one is `apart`. What reaches that one has reached the job too.
    """

    def __init__(self, apart: bool) -> None:
        self.apart = apart
        idle, self._lifeline = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, stream, "/dev/null", os.O_WRONLY, 0) for stream in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, idle, 0), *quiet]
        try:
            self.pid = os.posix_spawn(
                "/bin/cat", ["cat"], {}, file_actions=actions, setpgroup=0 if apart else os.getpgrp()
            )
        finally:
            os.close(idle)

    def got(self, number: int) -> bool:
        return is_pending(self.pid, number)

    def dismiss(self) -> None:
        os.close(self._lifeline)
        try_kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def exit_code(status: int) -> int:
    """As a shell gives it."""
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def try_kill(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return


def stat_of(pid: str) -> list[str]:
    """From the third field on."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def parents() -> dict[int, int]:
    """Of every process."""
    return {int(pid): int(fields[1]) for pid in os.listdir("/proc") if pid.isdigit() and (fields := stat_of(pid))}


def is_pending(pid: int, number: int) -> bool:
    pending = read_text(f"/proc/{pid}/status").partition("ShdPnd:")[2].split()
    return bool(pending) and bool(int(pending[0], 16) >> (number - 1) & 1)


def _retitle() -> None:
    """So that the job's `killall python` or `pgrep -f` of its own script does not find the runner."""
    call_libc("prctl", _PR_SET_NAME, _TITLE, 0, 0, 0)
    start, end = map(int, stat_of("self")[45:47] or (0, 0))
    if end - start > len(_TITLE):
        call_libc("memmove", Long(start), _TITLE.ljust(end - start, b"\0"), Long(end - start))
