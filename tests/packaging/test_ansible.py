"""The role takes a bare cluster to armed. Ansible reaches the lab's hosts through a stand-in for ssh."""

import base64
import json
import os
import re
import shlex
import subprocess

import pytest

from .building import CHECKOUT, install_in_venv, on_host, remove_labs_mulligan

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def ansible(tmp_path_factory):
    return install_in_venv(tmp_path_factory.mktemp("ansible"), "ansible-core") / "ansible-playbook"


def make_inventory(cluster, folder, **variables):
    hosts = {}
    for name, host in cluster.hosts.items():
        ssh = folder / f"ssh-{name}"
        ssh.write_text(f'#!/bin/bash\nexec {shlex.join(on_host(host, "sh", "-c"))} "${{@: -1}}"\n')
        ssh.chmod(0o755)
        hosts[name] = {"ansible_ssh_executable": str(ssh)}
    connection = {"ansible_ssh_transfer_method": "piped", "ansible_pipelining": True, "ansible_user": "root"}
    inventory = folder / "inventory.json"
    inventory.write_text(json.dumps({"mulligan": {"hosts": hosts, "vars": connection | variables}}))
    return inventory


def key_files(host):
    return sorted(host.run("find", "/etc/mulligan/keys", "-printf", "%P %m %u\n").splitlines())


def test_it_arms_a_cluster_once_and_keeps_each_key_where_it_belongs(boot, deb, ansible, tmp_path):
    cluster = boot("slurm", install=False, workers=2, lease_hosts=("head", "login1", "n1"))
    cluster.each(cluster.hosts.values(), remove_labs_mulligan)
    inventory = make_inventory(
        cluster,
        tmp_path,
        mulligan_scheduler="slurm",
        mulligan_controller="head",
        mulligan_lease_hosts=cluster.lease_hosts,
        mulligan_settings={"failover": {"min_wait": "5s"}},
        mulligan_package=deb,
    )
    log = []

    def play(*options, succeeds=True, **variables):
        """How many tasks changed something."""
        site = CHECKOUT / "packaging/ansible/site.yml"
        argv = [ansible, "-vvv", "--diff", "-i", inventory, "-e", json.dumps(variables), *options, site]
        environment = os.environ | {"ANSIBLE_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
        log.append(done.stdout + done.stderr)
        (tmp_path / "log").write_text("".join(log))
        assert (done.returncode == 0) == succeeds, f"see {tmp_path / 'log'}"
        return sum(map(int, re.findall(r" changed=(\d+) ", done.stdout)))

    # The lab has no systemd to start the service.
    assert play(mulligan_doctor=False) > 0
    cluster.each(cluster.hosts.values(), cluster.serve)
    assert play() == 0
    assert "Failover is armed on every worker" in log[-1]

    config = cluster.head.run("cat", "/etc/mulligan/mulligan.yaml")
    assert "min_wait: 5s" in config
    for name, host in cluster.hosts.items():
        assert host.run("cat", "/etc/mulligan/mulligan.yaml") == config
        own = [f"host-{name}.pem"] * (name in cluster.lease_hosts)
        if host is not cluster.head:
            assert key_files(host) == [" 700 root", *(f"{key} 600 root" for key in ("ca.crt", "client.pem", *own))]
        assert not host.attempt("grep", "-rl", "PRIVATE KEY", "/tmp", "/root").stdout
    for key in cluster.head.disk.glob("etc/mulligan/keys/*"):
        assert key.read_text().splitlines()[2] not in "".join(log)
        assert base64.b64encode(key.read_bytes()).decode()[120:180] not in "".join(log)

    play("--limit=head", succeeds=False, mulligan_settings={"failover": {"min_wiat": "5s"}})
    assert "min_wiat" in log[-1].partition("fatal")[2]
    assert cluster.head.run("cat", "/etc/mulligan/mulligan.yaml") == config
    assert play("--check", "--limit=head", mulligan_settings={"mode": "observe"}) == 1
    assert cluster.head.run("cat", "/etc/mulligan/mulligan.yaml") == config
