"""The checks that `install`, `serve`, `doctor` and `status` all begin with."""

from pathlib import Path

from ..common.config import Setup
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.keys import check_keys
from ..common.roles import Roles, local_roles
from ..common.scheduler import Site
from .adapters import open_site


def open_host(folder: Path, dry_run: bool = False) -> tuple[Setup, Site, Roles]:
    setup = load_setup(folder)
    site = open_site(setup.config, Door(dry_run, timeout_s=30))
    roles = local_roles(setup.config, site.is_worker())
    check_keys(setup, roles)
    return setup, site, roles
