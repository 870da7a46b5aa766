"""Boots the disk, with no network, to run pytest on the checks in `guest`."""

import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from mulligan.drill.image import ENVIRONMENT, VENV, need_programs
from mulligan.drill.package import install_package

from .disk import ensure_disk

_LIMIT_S = 3600
_RUN = """
exec >>/payload/pytest.log 2>&1
if [ -d /opt/guest ]; then
    boot=2 chosen=after_the_reboot
else
    boot=1 chosen='not after_the_reboot'
    cp -R /payload/root/. /
fi
cd /opt
env -i PATH={path} HOME=/root LANG=C.UTF-8 SCHEDULER={scheduler} /{venv}/bin/python -um pytest \
    --verbose --tb=short --durations=0 -k "$chosen" {arguments} && touch /payload/passed-$boot
journalctl --output=short-unix >/payload/journal.log
touch /run/checks-ended
"""


def run_checks(scheduler, payload, *arguments, boots=1):
    """`arguments` are for pytest in the machine. It sees the folder `payload`, and leaves its logs there.

    With two boots, the last check reboots it, and then those run that have `after_the_reboot` in their names.
    """
    need_programs(**{"qemu-system-x86_64": "qemu-system-x86"})
    disk = ensure_disk()
    install_package(payload / "root")
    shutil.copytree(Path(__file__).with_name("guest"), payload / "root/opt/guest")
    shutil.copytree(Path(__file__).parents[2] / "packaging/systemd", payload / "root/etc/systemd/system")
    shutil.copytree(Path(__file__).parents[2] / "packaging", payload / "root/opt/packaging")
    script = _RUN.format(path=ENVIRONMENT["PATH"], scheduler=scheduler, venv=VENV, arguments=shlex.join(arguments))
    (payload / "run.sh").write_text(script)
    with suppress(subprocess.TimeoutExpired):
        argv = [*_qemu(disk, payload), *(["-no-reboot"] if boots == 1 else [])]
        subprocess.run(argv, stdin=subprocess.DEVNULL, check=True, timeout=_LIMIT_S)
    report = payload / "pytest.log"
    print((report if report.exists() else payload / "console.log").read_text(errors="replace"))
    assert len(list(payload.glob("passed-*"))) == boots, (
        f"a check failed in the machine, or never ended. Its logs are in {payload}"
    )


def _qemu(disk, payload):
    return [
        # Emulation works everywhere, also inside another virtual machine.
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "3G"),
        # The guest's clock counts instructions, so a busy machine slows the test down but lets no lease lapse.
        *("-icount", "shift=0,sleep=off", "-rtc", "clock=vm"),
        *("-nic", "none", "-display", "none", "-serial", f"file:{payload / 'console.log'}"),
        *("-kernel", disk / "vmlinuz", "-initrd", disk / "initrd.img"),
        *("-append", "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off systemd.unit=payload.service"),
        *("-drive", f"file={disk / 'disk'},format=raw,if=virtio,snapshot=on"),
        # Again, for the hosts that are namespaces: they must not see what the worker writes.
        *("-drive", f"file={disk / 'disk'},format=raw,if=virtio,readonly=on"),
        *("-virtfs", f"local,path={payload},mount_tag=payload,security_model=none"),
    ]
