"""The virtual machine itself, as one of a lab's hosts."""

import shutil
from pathlib import Path

from mulligan.drill.lab import Host


class SystemdHost(Host):
    def __init__(self, lab, name):
        super().__init__(lab, name, number=100)
        self.disk = Path("/")

    def power_on(self):
        """It is on already, so this only joins it to the lab."""
        lab = self._lab
        shutil.copytree(lab.folder / "layer/etc", "/etc", dirs_exist_ok=True)
        Path("/etc/resolv.conf").write_text("")
        Path("/etc/hostname").write_text(f"{self.name}\n")
        self.run("hostname", self.name)
        self.run("mount", "--bind", str(lab.shared), "/shared")
        lab.configure_switch(f"link add name {self.name} up master switch type veth peer name eth0 netns 1")
        self.run("ip", "-batch", "-", input=f"address add {self.address}/24 dev eth0\nlink set eth0 up\n")

    def unit(self, name, what):
        return self.run("systemctl", "show", "--value", f"--property={what}", name).strip()

    def _entering(self, cgroup, argv):
        return list(argv)
