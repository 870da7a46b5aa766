"""The shared folder, which holds the post-task script and the alerts. A file server that hangs stalls no callback."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..common.alerts.alert import Alert
from ..common.alerts.spool import spool_alert
from .snapshot import SCRIPT_NAME, SPOOL_NAME

PATIENCE_S = 5
Result = TypeVar("Result")


class Share:
    def __init__(self, repository: Any, folder: str) -> None:
        self._repository, self._folder = repository, folder
        self._call = threading.Thread()
        self._overdue = False

    def script(self) -> str:
        """The post-task script's path on this machine."""
        return self._here(SCRIPT_NAME)

    def has(self, path: str) -> bool:
        return self._patiently(lambda: os.path.isfile(path))

    def spool(self, alert: Alert) -> None:
        folder = Path(self._here(SPOOL_NAME))

        def write() -> None:
            # Where the share is not mounted, a new folder would only hide the alert.
            if not folder.is_dir():
                raise FileNotFoundError(f"{folder} is not there")
            spool_alert(folder, alert)

        self._patiently(write)

    def _here(self, name: str) -> str:
        return str(self._repository.CheckPathMapping(f"{self._folder}/{name}"))

    def _patiently(self, call: Callable[[], Result]) -> Result:
        results: list[Result] = []
        errors: list[OSError] = []

        def run() -> None:
            try:
                results.append(call())
            except OSError as error:
                errors.append(error)

        if not (self._overdue and self._call.is_alive()):
            self._call = thread = threading.Thread(target=run, daemon=True)
            thread.start()
            thread.join(PATIENCE_S)
            self._overdue = thread.is_alive()
        if not results:
            raise errors[0] if errors else TimeoutError(f"{self._folder} did not answer in {PATIENCE_S} s")
        return results[0]
