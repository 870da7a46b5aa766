import shutil
import subprocess
import sys
from pathlib import Path

from mulligan.drill.image import ENVIRONMENT

CHECKOUT = Path(__file__).parents[2]


def copy_checkout(folder):
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    return folder


def build(kind, output, checkout=CHECKOUT):
    subprocess.run([checkout / "packaging/build", kind, output], check=True)
    (package,) = (file for file in output.rglob("*") if file.is_file())
    return package


def install_in_venv(folder, requirement):
    """Returns the folder of its commands."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], cwd="/", check=True)
    return folder / "bin"


def remove_labs_mulligan(host):
    host.run("rm", "-r", "/opt/mulligan", "/usr/local/bin/mulligan")


def on_host(host, *argv):
    """The command that runs this on a lab host, with no time limit."""
    return ["env", "-i", *(f"{name}={value}" for name, value in ENVIRONMENT.items()), *host._entering("shell", argv)]
