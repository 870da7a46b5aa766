"""The .deb and the .rpm install a mulligan that users can run, and touch nothing of the site's."""

import shutil
import subprocess

import pytest

from tests.lab.steps import stop_serving
from tests.lab.users import FAIL_ONCE, Task, boot_for_policies, install_policies

from .building import build, remove_labs_mulligan

pytestmark = pytest.mark.thorough

# On a throw-away copy of this machine's files, whose Python the package was built for.
IN_A_COPY = """
mount -t tmpfs tmpfs "$1"; cd "$1"; mkdir upper work root
mount -t overlay copy -o lowerdir=/,upperdir=upper,workdir=work root
mount -t tmpfs tmpfs root/run; mount --rbind /dev root/dev; mount -t proc proc root/proc
cp "$2" root/run/mulligan.rpm
exec chroot root env -i PATH=/usr/sbin:/usr/bin sh -exc "$3"
"""
# --nodeps, because rpm does not know that a Debian machine has Python.
RPM_LIFE = """
rm -rf /etc/mulligan
rpm --install --nodeps /run/mulligan.rpm
test ! -e /etc/mulligan
setpriv --reuid=65534 --regid=65534 --clear-groups mulligan run -- true
/usr/lib/mulligan/bin/python -c 'import htcondor2'
mulligan init slurm
mkdir -p /var/lib/mulligan; touch /var/lib/mulligan/state
rpm --verify --nodeps mulligan
rpm --reinstall --nodeps /run/mulligan.rpm | grep 'mulligan install'
rpm --erase mulligan
test ! -e /usr/lib/mulligan
ls /etc/mulligan/mulligan.yaml /etc/mulligan/keys/ca.key /var/lib/mulligan/state
"""
# dnf checks what a package requires, so another one stands for Debian's Python and shell.
DNF_LIFE = """
cat >/run/debian.spec <<END
Name: debian
Version: 1
Release: 1
Summary: What this machine has
License: none
Provides: /bin/sh $(realpath /usr/bin/python3)
%description
%files
END
rpmbuild -bb --quiet --define '_rpmdir /run' /run/debian.spec
dnf="dnf --assumeyes --releasever=1 --setopt=reposdir=/run/none"
if $dnf install /run/mulligan.rpm; then exit 1; fi
$dnf install /run/*/debian-1-1.*.rpm /run/mulligan.rpm
mulligan run -- true
$dnf reinstall /run/mulligan.rpm 2>&1 | grep 'mulligan install'
$dnf remove mulligan
test ! -e /usr/lib/mulligan
ls /etc/mulligan/mulligan.yaml /var/lib/mulligan/state
"""


def digests(host, *folders):
    return sorted(host.run("find", *folders, "-type", "f", "-exec", "sha256sum", "{}", "+").splitlines())


def test_the_deb_serves_a_cluster_and_leaves_its_files_alone(boot, deb):
    cluster = boot_for_policies(boot, "slurm", install=False, workers=1)
    head, (worker,) = cluster.head, cluster.workers
    shutil.copy(deb, cluster.lab.shared / "mulligan.deb")
    before = digests(head, "/etc")
    cluster.each([head, worker], remove_labs_mulligan)
    cluster.each([head, worker], lambda host: host.run("apt-get", "install", "--yes", "/shared/mulligan.deb"))
    assert digests(head, "/etc") == before

    install_policies(cluster)
    task = Task(cluster, FAIL_ONCE, "error_policy=restart")
    assert (task.result(), task.attempts) == (0, [1, 2])
    assert "mulligan" not in worker.run("dpkg", "--verify", "mulligan")

    stop_serving(worker)
    kept = digests(worker, "/etc", "/var/lib/mulligan")
    assert "mulligan install" in worker.run("dpkg", "--install", "/shared/mulligan.deb")
    worker.run("dpkg", "--purge", "mulligan")
    assert digests(worker, "/etc", "/var/lib/mulligan") == kept
    assert worker.attempt("test", "-e", "/usr/lib/mulligan").returncode == 1
    assert Task(cluster, "exit 7", "error_policy=restart").result() == 7


@pytest.mark.skipif(not shutil.which("rpmbuild"), reason="needs rpmbuild. On Debian: apt install rpm")
def test_the_rpm_installs_runs_and_leaves_config_and_state_behind(tmp_path):
    package = build("rpm", tmp_path / "output")
    (tmp_path / "copy").mkdir()
    life = RPM_LIFE + (DNF_LIFE if shutil.which("dnf") else "")
    argv = ["unshare", "--mount", "--net", "sh", "-ec", IN_A_COPY, "sh", tmp_path / "copy", package, life]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
