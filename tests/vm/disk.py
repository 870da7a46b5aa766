"""The machine's disk: the lab image with a kernel, systemd and pytest. It is built once."""

import fcntl
import hashlib
import shutil

from mulligan.drill.image import HOME, VENV, chroot, ensure_image, need_programs, step

_CUSTOMIZE = f"""
mount -t proc proc /proc
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    linux-image-amd64 systemd-sysv dbus python3-pytest
apt-get clean
sed -i 's/^include-system-site-packages.*/include-system-site-packages = true/' /{VENV}/pyvenv.cfg

# The checks start a scheduler once it has its config, and mulligan runs etcd itself.
systemctl disable condor slurmd slurmctld munge etcd
systemctl mask timers.target getty.target

mkdir /payload /image
cat >/etc/fstab <<END
payload /payload 9p trans=virtio 0 0
/dev/vdb /image ext4 ro 0 0
END
cat >/etc/systemd/system/payload.service <<END
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=sh /payload/run.sh
Delegate=yes
END
"""


def ensure_disk():
    """A folder with `disk`, `vmlinuz` and `initrd.img`. It holds no mulligan code, so it outlasts changes to that."""
    image = ensure_image()
    folder = HOME / f"vm-{hashlib.sha256((image.name + _CUSTOMIZE).encode()).hexdigest()[:12]}"
    with (HOME / "vm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            need_programs(mke2fs="e2fsprogs")
            draft = HOME / "vm-draft"
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _build(image, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _build(image, folder):
    root = folder / "root"
    folder.mkdir()
    step("copying", ["cp", "--archive", str(image), str(root)], print)
    step("kernel and systemd", chroot(root, "sh", "-ec", _CUSTOMIZE), print)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / name, folder)
    step("file system", ["mke2fs", "-q", "-t", "ext4", "-d", str(root), str(folder / "disk"), "4G"], print)
    shutil.rmtree(root)
