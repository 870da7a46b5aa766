"""The process that holds pyslurm, with a stand-in that fails on request. tests/contract uses the real one."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mulligan.common.door import Door
from mulligan.common.errors import NoAnswer
from mulligan.drill.lab import wait_for
from mulligan.slurm.controller import Controller
from mulligan.slurm.library import LIFE_S, REST_S, Library

STAND_IN = """
import os, pathlib, signal, time, types
__version__ = "25.11.2"
class RPCError(Exception): pass
def act(word):
    if "crash" in word: os.kill(os.getpid(), signal.SIGKILL)
    if "hang" in word: pathlib.Path(__file__).with_name("hanging").write_text(str(os.getpid())); time.sleep(999)
    if "refuse" in word: raise RPCError("Access denied")
    if "garble" in word: b"\\xff".decode()
    return ["library"]
utils = types.SimpleNamespace(nodelist_from_range_str=act)
class Node:
    def __init__(self, name="", **_): self.name = name
    def modify(self, changes): act(self.name)
"""
START = """
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module("mulligan.slurm.library_process", run_name="__main__")
"""


class Commands(Door):
    def __init__(self):
        super().__init__(timeout_s=120)
        self.version, self.ran = "slurm 25.11.7", []

    def read(self, argv, nothing=None):
        if argv[1] == "--version":
            return self.version
        self.ran.append(argv)
        return "commands"


class Bench:
    def __init__(self, folder):
        self.folder, self.door, self.now_s = folder, Commands(), 0
        self.library = Library(self.door, [sys.executable, "-c", START, str(folder)], lambda: self.now_s)
        self.controller = Controller(self.door, self.library)

    def start(self, module=STAND_IN):
        (self.folder / "pyslurm.py").write_text(module)
        wait_for(lambda: self.answerer() and self.library.state, "the library to start", 120)
        self.door.ran.clear()
        return self.library.state

    def answerer(self, word="fine"):
        return self.controller.expand(f"{word},")[0]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_TIME_FORMAT", "")  # the controller sets it
    bench = Bench(tmp_path)
    yield bench
    bench.library.close()


@pytest.mark.parametrize(
    ("module", "why"),
    [
        (STAND_IN.replace("25.11.2", "26.5.0"), "pyslurm 26.5.0 does not match slurm 25.11.7"),
        ("raise ImportError('libslurmfull.so: no such file')", "does not load: ImportError: libslurmfull.so"),
        ("import os; os._exit(1)", "did not start"),
    ],
    ids=["another release", "no C library", "fatal error"],
)
def test_a_pyslurm_that_does_not_fit_is_not_used(bench, module, why):
    assert why in bench.start(module)
    assert bench.answerer() == "commands"


def test_after_a_crash_the_commands_answer_until_the_library_has_rested(bench):
    assert (bench.start(), bench.answerer()) == ("using pyslurm 25.11.2", "library")
    assert (bench.answerer("crash"), bench.answerer()) == ("commands", "commands")
    bench.now_s += REST_S
    wait_for(lambda: bench.answerer() == "library", "the library to return", 120)


@pytest.mark.parametrize("fault", ["crash", "refuse", "garble"])
def test_a_change_that_may_have_been_made_is_not_made_again(bench, fault):
    bench.start()
    with pytest.raises(NoAnswer):
        bench.controller.set_node(fault, "down", "test", "lost")
    assert bench.door.ran == []


def test_a_dry_run_does_not_reach_the_library(bench):
    bench.start()
    bench.door.dry_run = True
    bench.controller.set_node("crash", "down", "test", "lost")
    assert (bench.answerer(), bench.door.ran) == ("library", [])


def test_an_answer_that_pyslurm_cannot_read_costs_only_that_call(bench):
    bench.start()
    assert (bench.answerer("garble"), bench.answerer()) == ("commands", "library")


def test_a_hang_ends_at_the_deadline(bench):
    bench.start()
    bench.door.timeout_s = 0.2
    with pytest.raises(NoAnswer, match="did not answer"):
        bench.answerer("hang")
    assert bench.answerer() == "commands"


def test_a_hang_holds_up_no_other_thread(bench):
    bench.start()
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(bench.answerer, "hang")
        pid = wait_for(
            lambda: (bench.folder / "hanging").exists() and (bench.folder / "hanging").read_text(), "the hang", 120
        )
        assert (bench.answerer(), hung.done()) == ("commands", False)
        os.kill(int(pid), signal.SIGKILL)


def test_an_upgrade_of_slurm_is_noticed(bench):
    bench.start()
    bench.door.version, bench.now_s = "slurm 26.05.1", LIFE_S
    wait_for(lambda: bench.answerer() and "does not match" in bench.library.state, "the next check", 120)
    assert bench.answerer() == "commands"
