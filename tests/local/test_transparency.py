"""The command cannot tell `mulligan run` from a shell, and neither can its user."""

import os
import pty
import select
import signal
import sys

import pytest

from tests.local.conftest import default_signals, wait_for

COUNTER = f"""#!{sys.executable}
import os, signal, sys
if sys.argv[1:]:
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, {{signal.SIGINT, signal.SIGTERM}})
open(os.environ["MULLIGAN_SCRATCH"] + "/work", "w").close()
with open("up", "a") as file:
    print(os.getpid(), file=file)
signal.sigwaitinfo({{signal.SIGINT, signal.SIGTERM}})
again = signal.sigtimedwait({{signal.SIGINT, signal.SIGTERM}}, 0.4)
sys.exit(12 if again else 11)
"""


class Terminal:
    """An interactive bash on a real pty."""

    def __init__(self, user):
        self.pid, self.descriptor = pty.fork()
        if not self.pid:
            default_signals()
            os.chdir(user.home)
            os.execve("/bin/bash", ["bash", "--norc", "--noediting", "-i"], user.environment | {"PS1": "<$?>"})
        self.seen = ""
        self.expect("<0>")

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, text):
        def arrived():
            if select.select([self.descriptor], [], [], 0)[0]:
                self.seen += os.read(self.descriptor, 4096).decode()
            return text in self.seen

        wait_for(arrived)
        self.seen = self.seen.partition(text)[2]


@pytest.fixture
def terminal(user):
    yield (terminal := Terminal(user))
    os.close(terminal.descriptor)
    os.waitpid(terminal.pid, 0)


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'exit 42'",
        "sh -c 'kill -USR1 $$'",
        "no-such-command",
        "./data",
        "./bin",
        "./no-first-line -- --help ''",
        "cat <data",
        "ls /proc/self/fd <&-",
        "grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "sh -c 'env | grep -Ev \"^(MULLIGAN_|_=)\" | sort'",
    ],
)
def test_status_and_output_are_the_bare_commands(user, command):
    (user.home / "data").write_text("text\n")
    user.script("no-first-line", 'printf "[%s]" "$@"')
    bare, run = (user.sh(f"trap '' HUP; {prefix} {command}") for prefix in ("", "mulligan run --"))
    assert (run.returncode, run.stdout) == (bare.returncode, bare.stdout)


@pytest.mark.parametrize("leaves_group", ["", "yes"])
def test_ctrl_c_reaches_the_command_once_and_nothing_is_retried(user, terminal, leaves_group):
    user.script("counter", COUNTER)
    terminal.type(f"mulligan run --error-policy restart ./counter {leaves_group}\n")
    wait_for(lambda: user.read("up"))
    terminal.type("\x03")
    terminal.expect("mulligan resume run-")
    terminal.expect("<11>")
    assert user.read("up").count("\n") == 1


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_reaches_the_command_once_and_its_files_stay(user, send):
    user.script("counter", COUNTER)
    running = user.start("exec mulligan run --error-policy restart ./counter")
    wait_for(lambda: user.read("up"))
    send(running.pid, signal.SIGTERM)
    assert user.finish(running).returncode == 11
    (job,) = user.jobs("explain last")
    assert (job["state"], len(job["attempts"]), os.listdir(job["files"][0]["path"])) == ("retained", 1, ["work"])


def test_ctrl_z_and_fg_work_and_the_command_reads_the_terminal(terminal):
    terminal.type("mulligan run sh -c 'echo asks$((1+1)); read a </dev/tty; echo got-$a; read a; exit $a'\n")
    terminal.expect("asks2")
    for _ in range(2):
        terminal.type("\x1a")
        terminal.expect("<148>")
        terminal.type("fg\n")
        wait_for(lambda: os.tcgetpgrp(terminal.descriptor) != terminal.pid and not is_stopped(terminal))
    terminal.type("this\n")
    terminal.expect("got-this")
    terminal.type("9\n")
    terminal.expect("<9>")


def test_ctrl_z_and_ctrl_c_work_between_attempts(terminal):
    terminal.type("mulligan run --error-policy restart --max-attempts 99 false\n")
    terminal.expect("runs again")
    terminal.type("\x1a")
    terminal.expect("<148>")
    terminal.type("fg\n")
    wait_for(lambda: os.tcgetpgrp(terminal.descriptor) != terminal.pid and not is_stopped(terminal))
    terminal.type("\x03")
    terminal.expect("<130>")


def is_stopped(terminal):
    with open(f"/proc/{os.tcgetpgrp(terminal.descriptor)}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] == "T"
