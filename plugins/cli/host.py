"""The checks that the admin's commands begin with."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.keys import check_keys
from ..common.roles import Roles, local_roles
from .adapters import open_site

if TYPE_CHECKING:
    from ..common.scheduler import Site


def open_host(folder: Path, dry_run: bool = False) -> tuple[Setup, Site, Roles]:
    setup = load_setup(folder)
    site = open_site(setup.config, Door(dry_run, timeout_s=30))
    roles = local_roles(setup.config, site.is_worker())
    check_keys(setup, roles)
    return setup, site, roles


def open_keys(folder: Path) -> tuple[Setup, Roles]:
    """For a command that only calls other hosts. It asks the scheduler nothing, so no host counts as a worker."""
    setup = load_setup(folder)
    check_keys(setup, roles := local_roles(setup.config, worker=False))
    return setup, roles
