import ast
import configparser
import json
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from mulligan.cli.deadline import set_worker
from mulligan.common.config_file import parse_config
from mulligan.common.errors import MulliganError
from mulligan.deadline import share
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
    [code] = farm.repository.glob("custom/events/Mulligan/mulligan_*")
    assert all(content == (PACKAGE / path.relative_to(code)).read_bytes() for path, content in contents(code).items())
    nodes = [node for file in farm.repository.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {module.partition(".")[0] for module in modules} - (sys.stdlib_module_names - UNIX_ONLY) == {"Deadline"}


def test_a_new_install_replaces_old_code_and_a_reloaded_plugin_takes_the_new_settings(farm):
    farm.install("r1").submit(1, bad_frames=[0])
    farm.render("r1")
    (old := farm.repository / "custom/events/Mulligan/mulligan_0123456789ab").mkdir()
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


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("failover: {lease_hosts: [a, b, c]}", "failover"),
        ("hosts: {health_command: /bin/true}", "hosts.health_command"),
        ("jobs: {error_policy: Restart}", "jobs.error_policy"),
        ("jobs: {groups: {gpu: {no_retry_on: [2]}}}", "jobs.groups.gpu.no_retry_on"),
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
    farm.as_admin(lambda: set_worker(farm.setup, "r1", "new fan"))
    assert json.loads(farm.mulligan("status", "--json").output)["workers"][1]["enabled"]
    for words, code, text in [
        (["status"], 0, "r1  mulligan: disabled by an admin: new fan"),
        (["host", "enable", "R1"], 0, "r1 is enabled"),
        (["host", "disable", "r2", "--reason", "noisy"], 0, "r2 is disabled"),
        (["doctor"], 0, "lists 2 Workers"),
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
    farm.command.write_text("#!/bin/sh\necho Could not connect")
    assert "Mulligan.py is missing or out of date" in farm.mulligan("doctor").output
    assert "Could not connect" in farm.mulligan("status").output


def test_a_file_server_that_hangs_holds_up_one_call_briefly_and_then_none(monkeypatch):
    answers, calls = threading.Event(), []
    monkeypatch.setattr(share, "PATIENCE_S", 0.05)
    monkeypatch.setattr(Path, "is_dir", lambda path: calls.append(path) or not answers.wait())
    hung = share.Share(SimpleNamespace(CheckPathMapping=str), "/farm")
    try:
        for _ in range(3):
            with pytest.raises(TimeoutError):
                hung.spool(None)
        assert len(calls) <= 1
    finally:
        answers.set()
