import ast
import configparser
import os
import re
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from mulligan.common.config_file import parse_config
from mulligan.common.errors import MulliganError
from mulligan.deadline.repository import PACKAGE

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="these commands need root")
UNIX_ONLY = {"fcntl", "grp", "pwd", "posix", "pty", "resource", "signal", "syslog", "termios", "tty"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@as_root
def test_init_and_install_lay_down_a_plugin_that_every_worker_can_read(farm):
    assert farm.mulligan("init", "Deadline").exit_code == 0
    assert [path.name for path in farm.etc.iterdir()] == ["mulligan.yaml"]
    assert farm.mulligan("install", "--repository", farm.repository, "--dry-run").exit_code == 0
    assert contents(farm.repository) == {}
    assert farm.mulligan("install", "--repository", farm.repository).exit_code == 0
    assert "up to date" in farm.mulligan("install", "--repository", farm.repository).output
    assert all(path.stat().st_mode & 0o004 for path in farm.repository.rglob("*"))
    (param := configparser.ConfigParser()).read(farm.repository / "custom/events/Mulligan/Mulligan.param")
    assert param["State"]["Items"] == "Global Enabled;Opt-In;Disabled"


def test_the_shipped_code_is_the_common_code_and_imports_only_what_windows_has(farm):
    farm.install()
    [code] = map(ZipFile, farm.repository.glob("custom/events/Mulligan/*.zip"))
    assert all(code.read(name) == (PACKAGE / name).read_bytes() for name in code.namelist())
    sources = [*map(code.read, code.namelist()), *(file.read_bytes() for file in farm.repository.rglob("*.py"))]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {module.partition(".")[0] for module in modules} - (sys.stdlib_module_names - UNIX_ONLY) == {"Deadline"}


def test_the_fake_has_no_call_that_the_manual_does_not_list():
    fake = "".join(file.read_text() for file in Path(__file__).with_name("fake").rglob("*.py"))
    names = set(re.findall(r'(?:def |self\.|")((?:[A-Z][a-z]+){2,})\b', fake))
    listed = (Path(__file__).parents[2] / "docs/deadline.md").read_text().partition("## What it assumes")[2]
    assert len(names) > 30 and names - set(re.findall(r"`(\w+)`", listed)) == set()


@pytest.mark.parametrize("way", ["its own file", "a path mapping"])
def test_a_copy_of_the_plugin_finds_its_code(farm, tmp_path, way):
    farm.install()
    installed, farm.world["plugin"] = farm.world["plugin"], str(tmp_path / "copy")
    os.rename(installed, farm.world["plugin"])
    farm.world |= {"sets_file": True} if way == "its own file" else {"mappings": {installed: farm.world["plugin"]}}
    assert farm.job(farm.submit(1))["JobPostTaskScript"]


def test_a_new_install_replaces_old_code_and_a_reloaded_plugin_takes_the_new_settings(farm):
    farm.install("r1").submit(1, bad_frames=[0])
    farm.render("r1")
    (old := farm.repository / "custom/events/Mulligan/mulligan_0123456789ab.zip").touch()
    farm.install(hosts={"rule": "plain", "max_consecutive_failures": 2})
    farm.event("r1", "reload")
    farm.render("r1")
    assert (farm.disabled(), old.exists()) == (["r1"], False)


def test_install_writes_nothing_outside_a_repository_or_through_a_link(farm, tmp_path):
    farm.configure()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert "has no folder `custom`" in farm.mulligan("install", "--repository", elsewhere).output
    farm.shared.symlink_to(elsewhere)
    assert "is a link" in farm.mulligan("install", "--repository", farm.repository).output
    assert (contents(farm.repository), list(elsewhere.iterdir())) == ({}, [])
    farm.shared.unlink()
    farm.shared.mkdir()
    (farm.shared / "mulligan_post_task.py").symlink_to(elsewhere / "file")
    farm.install()
    assert list(elsewhere.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("failover: {lease_hosts: [a, b, c]}", "failover"),
        ("hosts: {health_command: /bin/true}", "hosts.health_command"),
        ("jobs: {error_policy: Restart}", "jobs.error_policy"),
        ("jobs: {no_retry_on: [2]}", "jobs.no_retry_on"),
        ("jobs: {partitions: {comp: {max_attempts: 2}}}", "jobs.partitions"),
        ("slurm: {lease: 5m}", "slurm.lease"),
        ("deadline: {shared_dir: farm}", "deadline.shared_dir"),
        ("deadline: {state_dirs: {windows: Temp}}", "deadline.state_dirs.windows"),
    ],
)
def test_a_setting_that_means_nothing_on_deadline_is_refused(text, key):
    with pytest.raises(MulliganError, match=f"^file: {key}: "):
        parse_config(f"scheduler: deadline\ncontroller: head\n{text}".encode(), "file")


@as_root
def test_every_command_gives_a_result_or_one_clear_message(farm, tmp_path):
    farm.configure()
    for command in ("doctor", "install", "serve"):
        assert "Run `mulligan install --repository DIR`" in farm.mulligan(command).output
    farm.install("r1", "r2")
    for words, code, text in [
        (["status"], 0, "0 of 2 Workers out"),
        (["status", "--json"], 0, '"name": "r2"'),
        (["host", "disable", "r9"], 1, "No Worker named 'r9'"),
        (["doctor"], 0, "2 Workers have run it"),
        (["export", tmp_path / "out"], 1, "need no files"),
        (["init", "deadline", "--lease-hosts", "a,b,c"], 1, "Leave out --lease-hosts"),
        (["host", "lost", "r1"], 1, "in the Monitor"),
        (["set", "12", "max_attempts=2"], 1, "use the Monitor"),
        (["resume", "12"], 1, "use the Monitor"),
        (["explain", "65a1f0c2d4e5b6a7c8d9e0f1"], 1, "use the Monitor"),
    ]:
        result = farm.mulligan(*words)
        assert (result.exit_code, text in result.output) == (code, True), (words, result.output)
    farm.configure(hosts={"rule": "plain"})
    assert "Mulligan.py is missing or out of date" in farm.mulligan("doctor").output
    farm.shared.rename(tmp_path / "unmounted")
    assert "cannot read the shared folder" in farm.mulligan("status").output
