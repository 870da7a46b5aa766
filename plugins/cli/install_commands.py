"""The commands that change a host's files."""

from pathlib import Path

import click

from .options import need_root

_dry_run = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")


@click.command(short_help="On each host: set up the scheduler and the service.")
@_dry_run
@click.option(
    "--render",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="For Puppet or Ansible: write the files and the lines to add there, and edit nothing.",
)
@click.option(
    "--repository", metavar="DIR", type=click.Path(path_type=Path), help="For Deadline: put the plugin in this one."
)
@click.pass_obj
def install(folder: Path, dry_run: bool, render: Path | None, repository: Path | None) -> None:
    """On each host: set up the scheduler and the service for its roles."""
    if render is not None and (dry_run or repository is not None):
        raise click.UsageError("--render goes with no other option.")
    if repository is not None:
        from .deadline import install_repository

        install_repository(folder, repository, dry_run)
        return
    from .install import install_host, render_host

    if render is not None:
        need_root()
        render_host(folder, render)
        return
    need_root("changes the scheduler's configuration")
    install_host(folder, dry_run)


@click.command()
@_dry_run
@click.option("--force", is_flag=True, help="Even with lost workers, or with frozen jobs here.")
@click.pass_obj
def uninstall(folder: Path, dry_run: bool, force: bool) -> None:
    """On each host: give the scheduler its own settings back. Jobs go on."""
    from .uninstall import uninstall_host

    uninstall_host(folder, dry_run, force)


COMMANDS = (install, uninstall)
