"""Follows each quick start with the commands on its page.

The lab has no route out, no sshd and no systemd. So pip's index is a folder, `ssh` passes its command through /shared,
`systemctl` does nothing, and `mulligan serve` is started as the page says. `apt` finds etcd already there.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mulligan.drill.image import SITE_PACKAGES
from mulligan.drill.lab import wait_for
from tests.lab.steps import stop_serving

CHECKOUT = Path(__file__).parents[2]
SSH = """#!/bin/sh
host=$1 call=$(mktemp -d /shared/ssh/call.XXXXXX)
shift
echo "$*" >$call/command
cat >$call/input
echo $call >/shared/ssh/$host
until [ -s $call/status ]; do sleep 0.1; done
cat $call/output
exit $(cat $call/status)
"""
SSHD = """mkfifo $0; exec <>$0
while read call; do sh $call/command <$call/input >$call/output 2>&1; echo $? >$call/status; done
"""


class Admin:
    def __init__(self, cluster):
        self.cluster = cluster
        page = (CHECKOUT / f"docs/quick-start-{cluster.scheduler}.md").read_text()
        self.sections = dict(part.split("\n", 1) for part in page.split("\n## ")[1:])
        self.unread = set(self.blocks(*self.sections))

    def blocks(self, *titles, kind="sh"):
        return re.findall(rf"```{kind}\n(.*?)```", "".join(self.sections[title] for title in titles), re.DOTALL)

    def follow(self, title):
        output = "".join(map(self.type, self.blocks(title)))
        for line in "".join(self.blocks(title, kind="text")).splitlines():
            assert line in output.splitlines()

    def type(self, block):
        """On all of its hosts at once, as with pdsh."""
        self.unread.discard(block)
        where, _, as_user = block.partition("\n")[0].removeprefix("# ").partition(", ")
        hosts, outputs = self.cluster.hosts, []
        folder = "/shared" if as_user else "/shared/checkout"

        def type_on(host):
            argv = ["bash", "-eo", "pipefail", "-c", f"exec 2>&1; cd {folder}\n{block}"]
            output = host.run(*argv, user="user1" if as_user else "root")
            print(f"--- {host.name}\n{output}")
            outputs.append(output)
            if "Start `mulligan serve`" in output:
                if host.processes("mulligan"):
                    stop_serving(host)
                self.cluster.serve(host)

        self.cluster.each(hosts.values() if where == "every host" else [hosts[name] for name in where.split()], type_on)
        return "".join(outputs)

    def check(self):
        self.cluster.wait_until_armed()
        self.follow("4. Check")


def make_bare(cluster):
    shared = cluster.lab.shared
    needs = [need for need in importlib.metadata.requires("mulligan") if "extra" not in need or "condor" in need]
    python = Path(SITE_PACKAGES).parent.name.removeprefix("python")
    download = ["download", "--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={shared}/index"]
    subprocess.run(
        [sys.executable, "-m", "pip", *download, "setuptools", *(n.partition(";")[0] for n in needs)], check=True
    )
    shutil.copytree(
        CHECKOUT, shared / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    )
    (shared / "ssh").mkdir(mode=0o700)
    cluster.head.write("/etc/pip.conf", "[global]\nno-index = true\nfind-links = /shared/index\n")
    cluster.head.write("/usr/local/bin/ssh", SSH, mode="755")
    for host in cluster.hosts.values():
        host.run("rm", "-r", "/opt/mulligan", "/usr/local/bin/mulligan")
        host.write("/usr/local/bin/systemctl", "#!/bin/sh\n", mode="755")
        host.start("sshd", "sh", "-c", SSHD, f"/shared/ssh/{host.name}")
        wait_for((shared / "ssh" / host.name).exists, f"the stand-in for sshd on {host.name}")


def scheduler_files(cluster):
    """Less the node hooks, which `uninstall` leaves, and a file that HTCondor writes by itself."""
    find = ["find", f"/etc/{cluster.scheduler}", "-type", "f", "!", "-name", "mulligan-*log"]
    find += ["!", "-name", "known_hosts", "-exec", "sha256sum", "{}", "+"]
    return {(name, line) for name, host in cluster.hosts.items() for line in host.run(*find).splitlines()}


@pytest.mark.thorough
def test_the_quick_start_works_as_written(boot, scheduler):
    cluster = boot(scheduler, install=False, workers=2)
    make_bare(cluster)
    admin, before, began_s = Admin(cluster), scheduler_files(cluster), time.monotonic()
    for title in ("1. Install the package", "2. Make the config and the keys", "3. Install"):
        admin.follow(title)
        print(f"=== {time.monotonic() - began_s:.0f} s: {title}")
    admin.check()
    print(f"=== {time.monotonic() - began_s:.0f} s from a bare cluster to armed")
    admin.follow("5. Run a job")
    admin.follow("Undoing it")
    assert scheduler_files(cluster) == before
    assert not any(host.processes("mulligan") for host in cluster.hosts.values())

    for host in cluster.hosts.values():
        host.run("rm", "-rf", "/etc/mulligan", "/var/lib/mulligan", "/root/export")
    (keys,) = admin.blocks("2. Make the config and the keys")
    admin.type(keys.replace("mulligan init", "mulligan init --observe"))
    admin.follow("3. Install")
    assert {file for file in scheduler_files(cluster) if not file[1].endswith("99-zz-mulligan.conf")} == before
    if scheduler == "condor":
        added = cluster.head.run("cat", "/etc/condor/config.d/99-zz-mulligan.conf")
        assert re.findall(r"^\w+", added, re.MULTILINE) == ["MULLIGAN_STAMP"]
    observing = ("observe mode moves no job", "watcher: running")
    wait_for(lambda: all(map(cluster.head.attempt("mulligan", "doctor").stdout.count, observing)), "doctor", every_s=1)
    admin.follow("Watching first")
    admin.check()
    assert not admin.unread
