"""What the commands share."""

import getpass
import os

import click

from ..common.errors import MulliganError

json_option = click.option("--json", "as_json", is_flag=True, help="For programs.")


def admin_name() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def need_root(why: str = "reads keys that only root may read") -> None:
    if os.geteuid() != 0:
        raise MulliganError(f"`{click.get_current_context().command_path}` {why}. Run it with sudo.")
    os.umask(0o022)  # every user's scheduler commands read the files that we add to its config
