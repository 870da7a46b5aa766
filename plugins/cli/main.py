"""The command line. Each command imports its own work, so that `--help` and `status` stay quick."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from ..common.errors import MulliganError
from ..common.paths import CONFIG_DIR
from ..common.policy.attributes import ATTRIBUTES, POLICIES
from .run_commands import discard, names_run, run, runs, runs_dir_option
from .run_commands import json_option as _json

_SCENARIOS = (
    *("power-loss", "cut-cable", "controller-outage", "ticket-1985", "chaos"),
    *("black-hole", "goes-bad", "black-hole-separate-jobs", "broken-arrays", "short-jobs", "sweep"),
)
_job = click.argument("job")


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MulliganError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"{error.filename or 'mulligan'}: {error.strerror or error}") from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config-dir", type=click.Path(path_type=Path), default=CONFIG_DIR, show_default=True)
@click.version_option(package_name="mulligan")
@click.pass_context
def main(context: click.Context, config_dir: Path) -> None:
    """A bad host costs users seconds, and never a job."""
    context.obj = config_dir.absolute()


def _need_root(why: str = "reads keys that only root may read") -> None:
    if os.geteuid() != 0:
        raise MulliganError(f"`{click.get_current_context().command_path}` {why}. Run it with sudo.")
    os.umask(0o022)  # every user's scheduler commands read the files that we add to its config


@main.command()
@click.argument("scheduler", type=click.Choice(["slurm", "condor", "deadline"], case_sensitive=False))
@click.option("--lease-hosts", metavar="A,B,C", help="Three or five hosts to run etcd. Failover needs them.")
@click.option("--observe", is_flag=True, help="Record what would be done, and change nothing.")
@click.pass_obj
def init(folder: Path, scheduler: str, lease_hosts: str | None, observe: bool) -> None:
    """On the controller: write mulligan.yaml and the keys."""
    from .init import init_controller

    _need_root("writes keys that only root may read")
    init_controller(folder, scheduler, lease_hosts, observe)


@main.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--host", metavar="NAME", help="Add the key of this lease host or other controller.")
@click.pass_obj
def export(folder: Path, directory: Path, host: str | None) -> None:
    """Write what a worker, or a lease host, needs in its /etc/mulligan."""
    from .init import export_files

    _need_root()
    export_files(folder, directory, host)


@main.command()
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

    _need_root("changes the scheduler's configuration")
    install_host(folder, dry_run)


@main.command()
@click.pass_obj
def serve(folder: Path) -> None:
    """Run this host's roles (watcher, guard, clerk, etcd) in the foreground."""
    from .serve import serve_host

    _need_root()
    serve_host(folder)


@main.command()
@click.pass_obj
def doctor(folder: Path) -> None:
    """Exit 0 if failover is armed on every worker, or name the cause and the fix."""
    from .doctor import examine

    _need_root()
    sys.exit(0 if examine(folder) else 1)


@main.command()
@_json
@click.pass_obj
def status(folder: Path, as_json: bool) -> None:
    """Show the watcher, etcd and each worker."""
    from .status import show_status

    _need_root()
    show_status(folder, as_json)


@main.group()
def host() -> None:
    """Tell mulligan about a worker."""


@host.command()
@click.argument("name")
@click.pass_obj
def lost(folder: Path, name: str) -> None:
    """Move this worker's jobs now, because you know that it is off."""
    from .host_lost import declare_lost

    _need_root()
    declare_lost(folder, name)


@host.command()
@click.argument("name")
@click.option("--reason", default="", help="Shown by the scheduler.")
@click.pass_obj
def disable(folder: Path, name: str, reason: str) -> None:
    """Give this worker no new jobs. Those that run there finish."""
    from .host_gate import disable_host

    _need_root()
    disable_host(folder, name, reason)


@host.command()
@click.argument("name")
@click.pass_obj
def enable(folder: Path, name: str) -> None:
    """Undo mulligan's disabling of this worker, and clear its count of failures."""
    from .host_gate import enable_host

    _need_root()
    enable_host(folder, name)


@main.group()
def alert() -> None:
    """Email and Slack."""


@alert.command("test")
@click.pass_obj
def test_alert(folder: Path) -> None:
    """On the controller: send a message on each channel, and show its answer."""
    from .alert import send_test

    _need_root("reads secrets that only root may read")
    sys.exit(0 if send_test(folder) else 1)


def _attribute_help() -> str:
    entries = (
        f"{a.name}: {a.meaning}. Write {a.expects}. Default: {a.default or 'none'}." for a in ATTRIBUTES.values()
    )
    return "\n\n".join([*entries, *(f"With {name}, {meaning}." for name, meaning in POLICIES.items())])


@main.command("set", epilog=_attribute_help())
@_job
@click.argument("settings", metavar="NAME=VALUE...", nargs=-1, required=True)
@runs_dir_option
@_json
@click.pass_obj
def set_(folder: Path, job: str, settings: tuple[str, ...], runs_dir: str | None, as_json: bool) -> None:
    """Change the attributes of your queued or running job, array, cluster or run."""
    if names_run(job, runs_dir):
        from .runs import set_run

        set_run(job, runs_dir, " ".join(settings), as_json)
        return
    from .jobs import set_attributes

    set_attributes(folder, job, " ".join(settings), as_json)


@main.command()
@_job
@runs_dir_option
@click.option("--here", is_flag=True, help="For a run: go on in the current directory, and not in its own.")
@_json
@click.pass_obj
def resume(folder: Path, job: str, runs_dir: str | None, here: bool, as_json: bool) -> None:
    """Run your retained job or run again, on any host, with its files."""
    if names_run(job, runs_dir):
        from .runs import resume_run

        resume_run(job, runs_dir, here, as_json)
    if here:
        raise click.UsageError("--here is for what `mulligan run` started.")
    from .jobs import resume_jobs

    resume_jobs(folder, job, as_json)


@main.command()
@_job
@runs_dir_option
@_json
@click.pass_obj
def explain(folder: Path, job: str, runs_dir: str | None, as_json: bool) -> None:
    """Show your job's or run's attempts, who was blamed and why, and what happens next."""
    if names_run(job, runs_dir):
        from .runs import explain_run

        explain_run(job, runs_dir, as_json)
        return
    from .explain import explain_jobs

    explain_jobs(folder, job, as_json)


for _command in (run, runs, discard):
    main.add_command(_command)


@main.command()
@click.argument("scenario", type=click.Choice(_SCENARIOS, False), default="power-loss")
@click.option("--scheduler", type=click.Choice(["slurm", "condor"], False), help="Only this one.  [default: both]")
@click.option("--stock", is_flag=True, help="Without mulligan. A recovery then takes 10 to 55 minutes.")
@click.option(
    "--limit", metavar="DURATION", help="Stop watching this long after the fault (chaos: the last write), such as 2m."
)
@click.option("--seed", type=int, metavar="N", help="For chaos: picks the faults and the jobs.  [default: 1]")
@click.option("--faults", type=click.IntRange(1), metavar="N", help="For chaos: about 6 s each.  [default: 200]")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="For chaos.  [default: 5 for each fault]")
def drill(scenario: str, scheduler: str | None, stock: bool, limit: str | None, **chaos: int | None) -> None:
    """Boot a throw-away cluster on this machine, break it, and watch it recover."""
    from .drill import run_chaos, run_drill

    if scenario != "chaos" and any(value is not None for value in chaos.values()):
        raise click.UsageError("--seed, --faults and --jobs are for `mulligan drill chaos`.")
    _need_root("needs root to make namespaces, mounts and cgroups")
    if scenario == "ticket-1985" and scheduler == "condor":
        raise click.UsageError("ticket-1985 is about Slurm.")
    names = [scheduler] if scheduler else ["slurm"] if scenario == "ticket-1985" else ["slurm", "condor"]
    kept = run_chaos(names, stock, limit, **chaos) if scenario == "chaos" else run_drill(scenario, names, stock, limit)
    sys.exit(0 if kept else 1)
