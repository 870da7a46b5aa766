"""`mulligan alert test`."""

from pathlib import Path

from ..common.errors import MulliganError


def send_test(folder: Path) -> bool:
    raise MulliganError(f"{folder}/mulligan.yaml names no channel.")
