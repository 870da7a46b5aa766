"""The commands that change a host's files."""

from pathlib import Path

import click

from .options import need_root


@click.command()
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option(
    "--repository", metavar="DIR", type=click.Path(path_type=Path), help="For Deadline: put the plugin in this one."
)
@click.pass_obj
def install(folder: Path, dry_run: bool, repository: Path | None) -> None:
    """On each host: set up the scheduler and the service for its roles."""
    if repository is not None:
        from .deadline import install_repository

        install_repository(folder, repository, dry_run)
        return
    from .install import install_host

    need_root("changes the scheduler's configuration")
    install_host(folder, dry_run)


COMMANDS = (install,)
