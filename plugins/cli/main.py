"""The command line. Each command imports its own work, so that `--help` and `status` stay quick."""

import sys
from pathlib import Path
from typing import Any

import click

from ..common.errors import MulliganError
from ..common.paths import CONFIG_DIR
from ..common.policy.attributes import ATTRIBUTES, POLICIES
from . import admin_commands, install_commands, key_commands, watch_commands
from .options import json_option, need_root
from .run_commands import discard, names_run, run, runs, runs_dir_option
from .version import installed_version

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


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        click.echo(f"mulligan, version {installed_version()}")
        context.exit()


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config-dir", type=click.Path(path_type=Path), default=CONFIG_DIR, show_default=True)
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_show_version, help="Show the version."
)
@click.pass_context
def main(context: click.Context, config_dir: Path) -> None:
    """A bad host costs users seconds, and never a job."""
    context.obj = config_dir.absolute()


def _attribute_help() -> str:
    entries = (
        f"{a.name}: {a.meaning}. Write {a.expects}. Default: {a.default or 'none'}." for a in ATTRIBUTES.values()
    )
    return "\n\n".join([*entries, *(f"With {name}, {meaning}." for name, meaning in POLICIES.items())])


@main.command("set", short_help="Change the attributes of your job or run.", epilog=_attribute_help())
@_job
@click.argument("settings", metavar="NAME=VALUE...", nargs=-1, required=True)
@runs_dir_option
@json_option
@click.pass_obj
def set_(folder: Path, job: str, settings: tuple[str, ...], runs_dir: str | None, as_json: bool) -> None:
    """Change the attributes of your queued or running job, array, cluster or run."""
    if names_run(job, runs_dir):
        from .runs import set_run

        set_run(job, runs_dir, " ".join(settings), as_json)
        return
    from .jobs import set_attributes

    set_attributes(folder, job, " ".join(settings), as_json)


@main.command(short_help="Run your retained job or run again, with its files.")
@_job
@runs_dir_option
@click.option("--here", is_flag=True, help="For a run: go on in the current directory, and not in its own.")
@json_option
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


@main.command(short_help="Show the attempts of your job or run, and what is next.")
@_job
@click.option("--all", "unfolded", is_flag=True, help="Every job of a large array, and not a summary.")
@runs_dir_option
@json_option
@click.pass_obj
def explain(folder: Path, job: str, unfolded: bool, runs_dir: str | None, as_json: bool) -> None:
    """Show your job's or run's attempts, who was blamed and why, and what happens next."""
    if names_run(job, runs_dir):
        from .runs import explain_run

        explain_run(job, runs_dir, as_json)
        return
    from .explain import explain_jobs

    explain_jobs(folder, job, as_json, unfolded)


for _module in (key_commands, install_commands, watch_commands, admin_commands):
    for _command in _module.COMMANDS:
        main.add_command(_command)
for _command in (run, runs, discard):
    main.add_command(_command)


@main.command(short_help="Break a throw-away cluster, and watch it recover.")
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
    need_root("needs root to make namespaces, mounts and cgroups")
    if scenario == "ticket-1985" and scheduler == "condor":
        raise click.UsageError("ticket-1985 is about Slurm.")
    names = [scheduler] if scheduler else ["slurm"] if scenario == "ticket-1985" else ["slurm", "condor"]
    kept = run_chaos(names, stock, limit, **chaos) if scenario == "chaos" else run_drill(scenario, names, stock, limit)
    sys.exit(0 if kept else 1)
