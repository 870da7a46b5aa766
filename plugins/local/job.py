"""The command's process, made to look as if the user's shell had started it.

It stays in the runner's process group, so the terminal, pipelines and the shell's job control reach it directly.
"""

import errno
import os
import signal
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NoReturn

from ..common.runner.job import Job, is_pending, parents, stat_of, try_kill
from ..common.signals import call_libc, wait_for_signal

_PR_SET_PDEATHSIG = 1
_ENDING = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_PAUSING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class ShellJob(Job):
    def __init__(self, command: list[str]) -> None:
        super().__init__(command, own_group=False, broadcasts=True)
        self._runner_pid = os.getpid()
        self.stop_signals = frozenset(number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN)
        """nohup ignores one, and a script's `&` two."""
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD, *self.stop_signals):  # Python changes some
            signal.signal(number, signal.SIG_DFL)
        self._inherited: list[int] = []
        """The shell's, such as the `tee` in `> >(tee log)`."""
        with suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self._inherited = self._children()

    def become(self, environment: Mapping[str, str]) -> NoReturn:
        if os.getpid() != self._runner_pid:
            call_libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be passed on
            for number in self.stop_signals:
                if is_pending(self._runner_pid, number):  # sent to the group before we were in it
                    os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        failure = errno.ENOENT
        for file in candidates_for(self.program):
            try:
                os.execve(file, self._command, environment)
            except OSError as error:
                if error.errno == errno.ENOEXEC and _is_text(file):
                    os.execve("/bin/sh", ["sh", file, *self._command[1:]], environment)
                if "/" in self.program or (error.errno != errno.ENOENT and os.path.isfile(file)):
                    failure = error.errno or failure
        raise OSError(failure, os.strerror(failure))

    def rest(self, seconds: float, stop_signals: Collection[int]) -> bool:
        deadline_s = time.monotonic() + seconds
        while True:
            self.signals.clear()
            if super().rest(deadline_s - time.monotonic(), {*stop_signals, signal.SIGTSTP}):
                return True
            if signal.SIGTSTP not in self.signals:
                self.status = min(self.signals)  # a shell's loop ends only if we die by the signal
                return False
            os.kill(os.getpid(), signal.SIGTSTP)
            _let_in(signal.SIGTSTP)

    def send(self, number: int, group: bool = False) -> None:
        """A pause and a SIGCONT each wipe the other from a witness. Sent again, the earlier would undo the later."""
        opposites = _PAUSING if number == signal.SIGCONT else (signal.SIGCONT,) if number in _PAUSING else ()
        if not any(witness.got(opposite) for witness in self._witnesses for opposite in opposites):
            super().send(number, group)

    def terminate(self, grace_s: float) -> None:
        """Every process gets SIGTERM and the same time to end: a script dies at once, and its program may not."""
        family, parent_of = [pid for pid in self._children() if pid not in {w.pid for w in self._witnesses}], parents()
        for member in family:
            family += [pid for pid, parent in parent_of.items() if parent == member]
        for number in (signal.SIGTERM, signal.SIGCONT):
            for pid in family:
                try_kill(pid, number)
        deadline_s = time.monotonic() + grace_s
        self.wait(grace_s)
        self._dismiss_witnesses()
        while self._children() and time.monotonic() < deadline_s:
            wait_for_signal({signal.SIGCHLD}, 0.1)
            self._reap()
        self.kill_all()

    def _code_for(self, start_error: int) -> int:
        return 127 if start_error == errno.ENOENT else 126

    def _leads_group(self) -> bool:
        """Some programs, such as `timeout`, make a group of their own, which Ctrl-C does not reach."""
        return os.getpgid(self.pid) == self.pid

    def _children(self) -> list[int]:
        return [pid for pid in super()._children() if pid not in self._inherited]

    def _reap(self) -> int | None:
        if super()._reap() is None:
            self._pause_with_job()
        return self.status

    def _pause_with_job(self) -> None:
        """The shell watches the runner, and gives its prompt back only when that stops."""
        try:
            stop = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG)
        except ChildProcessError:  # it has just ended
            return
        # Whoever sends SIGSTOP to the command alone will send SIGCONT to it alone. But `top` answers Ctrl-Z with one.
        if not stop or not (stop.si_status in _PAUSING or signal.SIGTSTP in self.signals | signal.sigpending()):
            return
        number = stop.si_status if stop.si_status in _PAUSING else signal.SIGTSTP
        self.signals.discard(signal.SIGTSTP)
        os.kill(os.getpid(), number)  # before the look, because any later SIGCONT cancels it
        if stat_of(str(self.pid))[:1] == ["T"]:
            _let_in(number)
        else:
            wait_for_signal({number}, 0)


def candidates_for(program: str) -> list[str]:
    if "/" in program or not program:
        return [program] if program else []
    return [f"{folder or '.'}/{program}" for folder in os.environ.get("PATH", os.defpath).split(":")]


def _let_in(number: int) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})


def _is_text(file: str) -> bool:
    with open(file, "rb") as opened:
        return b"\0" not in opened.readline(128)
