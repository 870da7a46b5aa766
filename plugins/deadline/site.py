"""The farm as the admin's host reaches it: through deadlinecommand, which runs workers.py. This is not shipped."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct

from ..common.config import Config
from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.rendering import render
from ..common.roles import Roles
from ..common.scheduler import Review
from .repository import PACKAGE
from .workers import ANSWER_MARK

_USUAL_FOLDER = "/opt/Thinkbox/Deadline10/bin"


class FarmWorker(Struct, frozen=True):
    name: str
    enabled: bool
    reason: str
    """Why mulligan disabled it, if it did."""


class DeadlineSite:
    """This host runs nothing of Deadline's that needs setting up: all that is in the repository."""

    def __init__(self, config: Config, door: Door) -> None:
        self._config, self._door = config, door

    def is_worker(self) -> bool:
        return False

    def files(self, roles: Roles) -> dict[Path, bytes]:
        return {}

    def activate(self, roles: Roles, changed: bool) -> None:
        pass

    def review(self) -> Review:
        raise NoAnswer("mulligan does not read Deadline's timers")

    def workers(self) -> list[str]:
        return [worker.name for worker in self.farm()]

    def farm(self) -> list[FarmWorker]:
        return sorted(self._ask(None, ""), key=lambda worker: worker.name.lower())

    def set_worker(self, name: str, reason: str) -> FarmWorker | None:
        """How it stood before, if there is one of that name. An empty reason enables it."""
        found: list[FarmWorker] = []
        self._door.act(name, reason or "enable", lambda: found.extend(self._ask(name, reason)))
        return next(iter(found), None)

    def _ask(self, name: str | None, reason: str) -> list[FarmWorker]:
        # The script and the code are this host's own: root runs nothing that users could have put in the repository.
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "mulligan_command.py")
            script.write_text(render("deadline/command.py", folder=str(PACKAGE), load=render("deadline/load.py")))
            order = json.dumps([name, reason]).encode().hex()
            output = self._door.read([self._command(), "-ExecuteScriptNoGui", str(script), order])
        try:
            return msgspec.json.decode(output.partition(ANSWER_MARK)[2].partition("\n")[0], type=list[FarmWorker])
        except msgspec.DecodeError:
            raise NoAnswer(f"deadlinecommand gave no answer, but: {' '.join(output.split())[:300]!a}") from None

    def _command(self) -> str:
        path = os.pathsep.join(filter(None, (os.environ.get("DEADLINE_PATH"), os.environ.get("PATH"), _USUAL_FOLDER)))
        if not (command := self._config.deadline.command or shutil.which("deadlinecommand", path=path)):
            raise NoAnswer("deadlinecommand is not on this host. Install Deadline's client, or set deadline.command")
        return command
