import pytest

from mulligan.common.config_file import load_setup, parse_config
from mulligan.common.errors import MulliganError

CLEAN = """\
scheduler: slurm
controller: head
mode: enforce
failover:
  lease_hosts: [head, login1, login2]
  min_wait: 4s
  max_wait: 2m
  wait_fraction: 0.2
slurm:
  lease: 5m
"""


def parse(text):
    return parse_config(text if isinstance(text, bytes) else text.encode(), "mulligan.yaml")


def test_a_clean_file_gives_its_values():
    config = parse(CLEAN)
    assert (config.scheduler, config.controller, config.observe, config.native_lease_s) == ("slurm", "head", False, 300)
    assert config.failover.lease_hosts == ("head", "login1", "login2")
    limits = config.failover.limits
    assert (limits.min_wait_s, limits.max_wait_s, limits.wait_fraction) == (4, 120, 0.2)


def test_the_defaults_leave_the_schedulers_timers_alone():
    config = parse("scheduler: condor\ncontroller: head\nfailover:\ncondor:\n  # lease: 5m\n")
    assert (config.native_lease_s, config.failover.enabled) == (None, False)
    assert (config.failover.min_wait, config.failover.max_wait, config.failover.wait_fraction) == (2, 180, 0.1)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.rstrip(),
        "---\n\n" + CLEAN.replace("\n", "   # why\n\n"),
        CLEAN.replace("slurm\n", '" Slurm "\n').replace("4s", "'4 s'").replace("0.2", '"0.2"'),
        CLEAN.replace("[head, login1, login2]", "head, login1,login2"),
        CLEAN.replace("[head, login1, login2]", "\n    - head\n    - login1\n    - login2"),
        CLEAN.replace("min_wait", "min-wait").replace("2m", "120 seconds").replace("0.2", "20%"),
    ],
)
def test_a_file_as_people_type_or_save_it_gives_the_same_config(text):
    assert parse(text) == parse(CLEAN)


def test_host_names_that_yaml_would_take_for_other_things_stay_names():
    assert parse(CLEAN.replace("head, login1, login2", "no, 010, 1.10")).failover.lease_hosts == ("no", "010", "1.10")


@pytest.mark.parametrize(
    ("old", "new", "key", "fix"),
    [
        ("min_wait", "min_wiat", "failover.min_wiat", "Change it to min_wait"),
        ("mode: enforce", "colour: red", "colour", "Use one of: scheduler, controller"),
        ("4s", "soon", "failover.min_wait", "such as 3s"),
        ("4s", "4", "failover.min_wait", "a number and a unit"),
        ("4s", "-4s", "failover.min_wait", "a number and a unit"),
        ("4s", "1s", "failover.min_wait", "Set 2s or more"),
        ("2m", "3s", "failover.max_wait", "Raise it to 4s"),
        ("0.2", "nan", "failover.wait_fraction", "from 0 to 1"),
        ("0.2", "0,2", "failover.wait_fraction", "such as 0.1"),
        (", login2", "", "failover.lease_hosts", "Name 3 or 5 hosts"),
        ("login2", "HEAD", "failover.lease_hosts", "head is there twice"),
        ("login2", "../etc", "failover.lease_hosts", "is not a host name"),
        ("[head, login1, login2]", "{a: b}", "failover.lease_hosts", "write a list"),
        ("enforce", "watch", "mode", "Write enforce or observe"),
        ("controller: head\n", "", "controller", "Add it"),
        ("  max_wait", "  min_wait: 5s\n  max_wait", "failover.min_wait", "set again on line 7"),
        ("slurm:\n", "condor:\n", "condor.lease", "Set slurm.lease"),
        ("5m", "20s", "slurm.lease", "Set 1m or more"),
        ("  min_wait: 4s", "  ports: {watcher: 7379}", "failover.ports", "three different ports"),
        ("  min_wait", "\tmin_wait", "line 6", "indent with spaces"),
        ("slurm:\n  lease: 5m", "slurm: 5m", "slurm", "keys from: lease"),
    ],
)
def test_a_fault_gets_one_line_with_the_file_the_key_and_the_fix(old, new, key, fix):
    with pytest.raises(MulliganError) as caught:
        parse(CLEAN.replace(old, new))
    assert str(caught.value).startswith(f"mulligan.yaml: {key}")
    assert fix in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "scheduler: missing"),
        (b"\xff\x00\x81", "Save it as UTF-8"),
        (b"#" * 100_000, "larger than 64 KiB"),
        (b"[" * 20_000, "not a YAML text"),
        (b"failover: &a {lease_hosts: [*a]}", "write a single value"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_config_is_refused(content, cause):
    with pytest.raises(MulliganError, match=cause):
        parse(content)


def test_a_missing_file_says_where_one_comes_from(tmp_path):
    with pytest.raises(MulliganError, match=r"mulligan.yaml is missing.*mulligan init.*mulligan export"):
        load_setup(tmp_path)
