"""Checks an edit of Slurm's files before it is made, and takes mulligan out again."""

import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..common.config import Config
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.history.database import FILE_NAME
from ..common.history.store import History
from ..common.paths import STATE_DIR
from ..common.policy.blame import BY_HAND, DISABLED, SUSPECT
from ..common.roles import Roles
from .conf import SlurmConf, conf_candidates, find_conf
from .controller import Controller
from .hooks import hook_files, remove_lua
from .queue import REASON_PREFIX
from .site import SlurmSite, may_edit
from .squeue import FINISHED, list_jobs
from .worker import SlurmWorker, node_name


class SlurmFitting:
    def __init__(self, config: Config, door: Door) -> None:
        self._door, self._controller, self._site = door, Controller(door), SlurmSite(config, door)

    def is_running(self, roles: Roles) -> bool:
        try:
            return bool(roles.controller or roles.worker) and "UP" in self._door.read(["scontrol", "ping"], "is UP")
        except NoAnswer:
            return False

    def check(self, changes: Mapping[Path, bytes | None]) -> None:
        if not changes or not conf_candidates():
            return
        with tempfile.TemporaryDirectory() as folder:
            (draft := Path(folder, "slurm.conf")).write_bytes(SlurmConf(find_conf(), changes).flattened())
            try:
                self._door.read(["env", f"SLURM_CONF={draft}", "scontrol", "show", "aliases"])
            except NoAnswer as error:
                raise MulliganError(
                    f"Slurm would not load the edited {find_conf()}, so it is unchanged: {error}"
                ) from None

    def confirm(self, roles: Roles) -> None:
        """`check` has read all that Slurm will."""

    def reload(self, roles: Roles) -> None:
        self._site.activate(roles, changed=True)

    def without_us(self, roles: Roles) -> dict[Path, bytes | None]:
        """The node hooks stay: a slurmd that has not reloaded, or a stale copy of slurm.conf, still names them."""
        if not conf_candidates() or not may_edit(conf := SlurmConf(find_conf()), roles):
            return {}
        conf.untune()
        scripts = remove_lua(conf)
        # The notes in slurm.conf outlast the lines in its includes, and the scripts outlast the plugin.
        return dict(reversed(conf.files().items())) | scripts

    def hand_back(self, roles: Roles, cleared: Collection[str]) -> list[str]:
        if not (roles.controller or roles.worker):
            return []
        notes = [*self._lift_drains(roles, cleared), *(self._stop_avoiding() if roles.controller else ())]
        if hooks := list(map(str, hook_files(SlurmConf(find_conf())))):
            notes.append(f"{', '.join(hooks)}: delete them once no host's slurm.conf names them.")
        return [*notes, "Held jobs. `scontrol release JOB` resumes one, with its retained files."]

    def _lift_drains(self, roles: Roles, cleared: Collection[str]) -> Iterator[str]:
        own = node_name(self._door) if roles.worker else None
        for node in self._controller.nodes():
            if not node.out_for.startswith(REASON_PREFIX) or not (roles.controller or node.name == own):
                continue
            lost = "DOWN" in node.flags or not node.reason.startswith((SUSPECT, DISABLED, BY_HAND))
            # Never `idle`, which skips the registration that makes Slurm forget the old copies.
            lift = ["scontrol", "update", f"nodename={node.name}", f"state={'resume' if lost else 'undrain'}"]
            if not lost or node.name in cleared or (node.name == own and not SlurmWorker(self._door).starts()):
                self._door.change(lift, f"lift our drain ({node.reason!a})")
            else:
                yield f"{node.name} is out, because old copies may run there. After a reboot: {' '.join(lift)}"

    def _stop_avoiding(self) -> Iterator[str]:
        if not (file := STATE_DIR / FILE_NAME).exists():
            return
        for errand in reversed(History(file).due_errands(math.inf)):
            if errand.undo is None:
                continue
            ours = {*self._controller.expand(errand.undo), errand.host} - {""}
            for row in list_jobs(self._door, ("State", "UserName", "ExcNodes"), f"--jobs={errand.job}")[:1]:
                ended = row["State"] in FINISHED or row["UserName"] != errand.owner
                if ended or set(self._controller.expand(row["ExcNodes"])) != ours:
                    continue
                argv = ["scontrol", "update", f"jobid={errand.job}", f"excnodelist={errand.undo}"]
                if row["State"] == "PENDING":
                    self._door.change(argv, f"let it run on {errand.host} again", nothing="no longer pending")
                else:
                    yield f"Job {errand.job} runs, and would avoid {errand.host} if it were requeued."
