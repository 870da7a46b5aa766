"""Each contract in pyproject.toml fails when it should. scripts/test checks that the real package keeps them."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The start of a contract's name, a file, the line that it gains, and the import that is then reported.
VIOLATIONS = [
    ("Policy", "common/policy/blame.py", "import time", "policy.blame -> time"),
    ("Policy", "common/durations.py", "import socket", "durations -> socket"),
    ("Policy", "common/policy/opinions.py", "from .. import audit", "opinions -> mulligan.common.audit"),
    ("Common", "common/blame/probes.py", "import htcondor2", "probes -> htcondor2"),
    ("Common", "common/blame/ledger.py", "from ...slurm import conf", "ledger -> mulligan.slurm.conf"),
    ("Code that runs", "common/runner/job.py", "def late():\n    import unheard_of", "job -> unheard_of"),
    ("Code that runs", "slurm/__init__.py", "import unheard_of", "mulligan.slurm -> unheard_of"),
    ("Code that runs", "condor/link.py", "import classad2", "link -> classad2"),
    ("Code that runs", "local/run.py", "from ..common import rendering", "rendering -> jinja2"),
    ("Code that runs", "deadline/share.py", "import yaml", "share -> yaml"),
    ("The adapters", "condor/finished.py", "from ..slurm import conf", "finished -> mulligan.slurm.conf"),
    ("The adapters", "slurm/finished.py", "from ..cli import alert", "finished -> mulligan.cli.alert"),
    ("Within common", "common/blame/bench.py", "from ..services import desk", "bench -> mulligan.common.services.desk"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    shutil.copytree(ROOT / "plugins", folder / "mulligan", ignore=shutil.ignore_patterns("__pycache__"))
    for _, file, line, _ in VIOLATIONS:
        with (folder / "mulligan" / file).open("a") as source:
            source.write(f"\n{line}\n")
    linter = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    environment = os.environ | {"PYTHONPATH": str(folder), "COLUMNS": "500"}
    done = subprocess.run(linter, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done
    return done.stdout.partition("Broken contracts")[2]


def test_each_violation_is_reported_under_its_contract(report):
    starts = sorted(report.index(f"\n{contract}") for contract in {contract for contract, *_ in VIOLATIONS})
    sections = [report[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]
    missed = [
        found
        for contract, _, _, found in VIOLATIONS
        if not any(section.startswith(contract) and found in section for section in sections)
    ]
    assert not missed, report


def test_the_linter_is_given_this_checkout():
    assert Path(importlib.util.find_spec("mulligan").origin).parent.samefile(ROOT / "plugins")
