"""pip installs a whole mulligan, which needs no checkout."""

import subprocess
import zipfile

import pytest

from .building import CHECKOUT, build, copy_checkout, install_in_venv

PLACES = {"plugins": "mulligan", "config-templates": "mulligan/templates"}


def test_the_wheel_holds_every_file_of_the_source_and_nothing_from_an_earlier_build(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    stale = checkout / "build/lib/mulligan/long_gone.py"
    stale.parent.mkdir(parents=True, exist_ok=True)
    stale.touch()
    with zipfile.ZipFile(build("wheel", tmp_path / "output", checkout)) as wheel:
        names = set(wheel.namelist())
    assert {name for name in names if ".dist-info/" not in name} == {
        f"{place}/{file.relative_to(checkout / folder)}"
        for folder, place in PLACES.items()
        for file in (checkout / folder).rglob("*")
        if file.is_file()
    }
    assert [name for name in names if name.endswith("/LICENSE")]


@pytest.mark.thorough
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_the_drill_outside_the_checkout(source, tmp_path):
    """git gives the last commit, without the edits since."""
    requirement = build("wheel", tmp_path / "output") if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    command = install_in_venv(tmp_path / "venv", requirement) / "mulligan"
    argv = [command, "drill", "power-loss", "--scheduler", "slurm"]
    done = subprocess.run(argv, cwd="/", capture_output=True, text=True)
    assert (done.returncode, "job 1 runs again" in done.stdout) == (0, True), done.stdout + done.stderr
