import importlib.metadata
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from mulligan.drill.image import RELEASE
from mulligan.drill.lab import Lab
from tests.lab.conftest import boot, image  # noqa: F401

from .building import copy_checkout, on_host


@pytest.fixture(scope="session")
def deb(image, tmp_path_factory):  # noqa: F811
    """Built on a lab host, as it must suit their Python. They reach no index, so the libraries are fetched here."""
    needs = [need.partition(";")[0] for need in importlib.metadata.requires("mulligan") if _is_packed(need)]
    with closing(Lab(image, ["builder"])) as lab:
        lab.boot()
        copy_checkout(lab.shared / "source")
        target = ["--only-binary=:all:", f"--python-version={RELEASE.python}", f"--dest={lab.shared}/wheels"]
        subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", *target, "setuptools", *needs], check=True)
        command = "PIP_NO_INDEX=1 PIP_FIND_LINKS=/shared/wheels /shared/source/packaging/build deb /shared"
        subprocess.run(on_host(lab.hosts["builder"], "sh", "-c", command), check=True)
        (package,) = lab.shared.glob("*.deb")
        return shutil.copy(package, tmp_path_factory.mktemp("deb"))


def _is_packed(requirement):
    return "extra" not in requirement or "condor" in requirement
