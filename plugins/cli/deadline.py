"""The commands under `scheduler: deadline`."""

from pathlib import Path

from ..common.config import Setup


def install_repository(folder: Path, repository: Path, dry_run: bool) -> None:
    raise NotImplementedError


def uninstall_repository(setup: Setup, dry_run: bool) -> None:
    raise NotImplementedError


def set_worker(setup: Setup, name: str, reason: str) -> str:
    """An empty reason enables it. Returns the sentence to print."""
    raise NotImplementedError
