"""One config file, read by the tools of other HTCondor releases. docs/versions.md says how to get them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from mulligan.common.config import Config, Failover, NativeTuning, Seconds
from mulligan.common.door import Door
from mulligan.common.roles import Roles
from mulligan.condor.fitting import CondorFitting
from mulligan.condor.site import CondorSite

pytestmark = pytest.mark.thorough
PREFIXES = [Path(name) for name in os.environ.get("MULLIGAN_CONDOR_PREFIXES", "").split()]
CONFIG = Config("condor", "head", failover=Failover(("a", "b", "c")), condor=NativeTuning(Seconds(300)))
SITE = "START = TARGET.Wanted =?= true\nSTARTER_HANDLES_ALIVES = false\nSTARTER_UPLOAD_TIMEOUT = 50\n"


def run(*argv, check=True):
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=check, timeout=60).stdout.strip()


@pytest.fixture(params=PREFIXES, ids=lambda prefix: prefix.name)
def folder(request, tmp_path, monkeypatch):
    """The newest release writes the file and each reads it, as after an upgrade or in a shared folder."""
    (tmp_path / "config.d").mkdir()
    (tmp_path / "config").write_text(f"LOCAL_CONFIG_DIR = {tmp_path}/config.d\n{SITE}")
    monkeypatch.setenv("CONDOR_CONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", f"{PREFIXES[-1]}/bin:{os.defpath}")
    files = CondorSite(CONFIG, Door()).files(Roles("head", False, None))
    monkeypatch.setenv("PATH", f"{request.param}/bin:{os.defpath}")
    CondorFitting(Door()).check(files)
    for path, content in files.items():
        path.write_bytes(content)
    return tmp_path


def evaluate(ad, expression):
    """The schedd reads a submit requirement with the job as TARGET, and with escapes that -af does not take."""
    return run("condor_status", "-ads", str(ad), "-af:V", expression.replace("TARGET.", "MY.").replace("\\\\", "\\"))


def submit(folder, attributes):
    """The job's ad after the schedd's transforms, and the reasons for which the schedd would refuse it."""
    ad = folder / "job.ad"
    ad.write_text(f"JobUniverse = 5\nRequirements = true\nJobLeaseDuration = 2400\n{attributes}\n")
    names = ",".join(run("condor_config_val", "JOB_TRANSFORM_NAMES").split())
    # It exits 1 even when it works.
    ad.write_text(run("condor_transform_ads", "-jobtransforms", names, "-in", str(ad), check=False) + "\n")
    knobs = [f"SUBMIT_REQUIREMENT_{name}" for name in run("condor_config_val", "SUBMIT_REQUIREMENT_NAMES").split()]
    failed = [knob for knob in knobs if evaluate(ad, run("condor_config_val", knob)) != "true"]
    return ad, [evaluate(ad, run("condor_config_val", f"{knob}_REASON")) for knob in failed]


def test_the_settings_follow_the_release_that_reads_them(folder):
    release = tuple(map(int, re.findall(r"\d+", run("condor_config_val", "CONDOR_VERSION"))))
    assert run("condor_config_val", "STARTER_HANDLES_ALIVES") == ("true" if release < (25, 4) else "false")
    (ad := folder / "slot.ad").write_text('MulliganReason = "disabled"\n')
    knobs = (
        "STARTER_UPLOAD_TIMEOUT",
        "STARTER_UPDATE_INTERVAL_MAX",
        "SCHEDD_INTERVAL",
        "NEGOTIATOR_CYCLE_DELAY",
        "START",
    )
    assert [evaluate(ad, run("condor_config_val", knob)) for knob in knobs] == ["50", "50", "100", "1", "false"]


def test_a_job_gets_its_policy_and_the_lease(folder):
    ad, refusals = submit(folder, "error_policy = requeue\nno_retry_on = 2-5")
    found = [evaluate(ad, name) for name in ("error_policy", "no_retry_on", "MulliganRunner", "JobLeaseDuration")]
    assert (found, refusals) == (['"requeue"', '"2-5"', '"requeues"', "300"], [])


def test_a_bad_value_is_refused_with_the_choices(folder):
    assert "error_policy must be" in submit(folder, 'error_policy = "again"')[1][0]
