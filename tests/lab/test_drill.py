import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mulligan.drill.image import HOME, RELEASE
from mulligan.drill.lab import Lab, wait_for

DRILL = [sys.executable, "-m", "mulligan", "drill"]
pytestmark = pytest.mark.usefixtures("image")
needs_condor = pytest.mark.skipif(not RELEASE.has_condor, reason="Debian 12 has no HTCondor")


def drill(*arguments):
    return subprocess.run([*DRILL, *arguments], capture_output=True, text=True, timeout=400)


@needs_condor
def test_the_drill_shows_the_recovery_on_both_schedulers():
    done = drill()
    assert done.returncode == 0, done.stdout + done.stderr
    for scheduler in done.stdout.split("HTCondor with mulligan"):
        steps = [scheduler.index(text) for text in ("loses power", "holds no lease", "is lost", "runs again")]
        assert steps == sorted(steps)
    assert done.stdout.count("after the power loss") == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        pytest.param(["cut-cable", "--scheduler", "condor"], "The old copy's last write came", marks=needs_condor),
        (["controller-outage", "--scheduler", "slurm"], "The job is running, after 1 start(s)"),
        (["--stock", "--limit", "8s", "--scheduler", "slurm"], "has not moved. Slurm has it as running"),
    ],
)
def test_the_other_scenarios(arguments, told):
    done = drill(*arguments)
    assert (done.returncode, told in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_drill_leaves_nothing(image, stop):
    with subprocess.Popen([*DRILL, "--scheduler", "slurm"], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "Starting a job" in line)
        children = psutil.Process(process.pid).children(recursive=True)
        lock = next(
            file.path for file in psutil.Process(process.pid).open_files() if file.path.startswith(f"{HOME}/lab-")
        )
        folder = Path(lock).parent
        cgroups = (folder / "cgroups").read_text().split()
        process.send_signal(stop)
    assert len(children) > 20
    wait_for(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children), "the hosts to end"
    )
    if stop == signal.SIGKILL:
        Lab(image, []).close()
    assert not any(map(os.path.exists, [folder, *cgroups]))


def test_without_root_the_drill_says_so(boot):
    done = boot("slurm", install=False, workers=1, lease_hosts=()).head.attempt("mulligan", "drill", user="user1")
    assert done.returncode == 1
    assert "needs root" in done.stderr
