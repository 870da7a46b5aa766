"""Runs the contract of the Slurm back ends on the controller. Its pyslurm half needs an image where that loads."""

import importlib.metadata
import shutil
from pathlib import Path

from mulligan.drill.image import VENV
from mulligan.drill.lab import wait_for

SUITE = Path(__file__).parents[1] / "contract/slurm_back_ends.py"
EXTRA = """
SlurmdTimeout=777
Prolog=/bin/true
Epilog=/bin/true
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PartitionName=hidden Nodes=n2 Hidden=YES
"""


def test_every_back_end_that_loads_keeps_the_contract(boot):
    cluster = boot("slurm", install=False, cpus=4, extra=EXTRA, lease_hosts=())
    folder = cluster.lab.shared / "contract"
    for package in ("pytest", "pluggy", "iniconfig", "packaging"):
        for file in (file for file in importlib.metadata.files(package) if ".." not in file.parts):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            if file.suffix != ".pyc":
                shutil.copy(file.locate(), folder / file)
    shutil.copy(SUITE, folder)
    command = f"cd /shared/contract; /{VENV}/bin/python -m pytest -xrs --tb=short {SUITE.name}; echo $? >status"
    cluster.head.start("contract", "sh", "-c", command)
    status = wait_for(lambda: (folder / "status").exists() and (folder / "status").read_text(), "the suite", 900)
    print(report := cluster.head.run("cat", "/var/log/contract.out"))
    assert status == "0\n", report
