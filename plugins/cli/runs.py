"""`set`, `resume`, `explain`, `discard` and the list, for what `mulligan run` started."""

import os
import shlex
from typing import Any, NoReturn

import click

from ..common.calls.reports import Report
from ..common.errors import MulliganError
from ..common.policy.attempts import Standing, settings_in_force
from ..common.policy.attributes import ATTRIBUTES, read_settings
from ..common.printable import printable
from ..local.finding import all_runs, find_run
from ..local.folder import runs_folder
from ..local.main import carry_out
from ..local.options import OUTCOMES, SETTINGS
from ..local.resuming import begin_again, place_for, take_over
from ..local.run import KEEP_S, Run
from ..local.seat import RULES
from .explain import aligned, describe_attempt, policy_at, show_jobs, show_time
from .jobs import print_json

_FINISHED_SHOWN = 20
_COMMAND_WIDTH = 80
_LOST = "its runner was killed, or its machine went down"


def set_run(name: str, runs_dir: str | None, text: str, as_json: bool) -> None:
    try:
        settings = read_settings(text, ATTRIBUTES | SETTINGS)
    except ValueError as error:
        raise MulliganError(f"{error}.".replace(", ".join(ATTRIBUTES), ", ".join(SETTINGS))) from None
    if foreign := settings.keys() - SETTINGS.keys():
        raise MulliganError(f"{min(foreign)} means nothing without a scheduler. A run has {', '.join(SETTINGS)}.")
    if not settings:
        raise MulliganError(f"Write NAME=VALUE. The names are {', '.join(SETTINGS)}.")
    run = find_run(name, runs_dir)
    run.refuse_if_finished()
    run.change(settings)
    if as_json:
        print_json({"jobs": [run.id], "set": settings})
    else:
        click.echo(f"Job {run.id}: " + " ".join(map("=".join, settings.items())))


def resume_run(name: str, runs_dir: str | None, here: bool, as_json: bool) -> NoReturn:
    run = find_run(name, runs_dir)
    take_over(run)
    notes = place_for(run, here)
    if not run.has_files():
        notes.append("It has no files, so it starts with an empty scratch.")
    begin_again(run)
    if as_json:
        print_json({"jobs": [run.id], "notes": notes})
        os.dup2(2, 1)  # so that a program reads nothing but the JSON
    else:
        for note in [*notes, f"{run.id} goes on with attempt {run.record['attempt']}."]:
            click.echo(f"mulligan: {printable(note)}", err=True)
    carry_out(run)


def discard_run(name: str, runs_dir: str | None, as_json: bool) -> None:
    run = find_run(name, runs_dir)
    take_over(run)
    if not run.finish("discarded"):
        raise MulliganError(printable(f"{run.id} is discarded, but some of {run.holder} could not be deleted."))
    if as_json:
        print_json({"jobs": [run.id]})
    else:
        click.echo(f"Job {run.id}: discarded, with its files.")


def explain_run(name: str, runs_dir: str | None, as_json: bool) -> None:
    run = find_run(name, runs_dir)
    state = run.state()
    record, in_force = run.record, settings_in_force(Standing(run.settings()), RULES)
    reports = [Report(run.id, **fields) for fields in record["attempts"]]
    running, waits = reports[-1] if reports and state == "running" else None, state in ("retained", "lost")
    if state == "running":
        next_ = f"if attempt {record['attempt']} fails, {OUTCOMES[policy_at(record['attempt'], in_force)]}"
    else:
        next_ = f"it waits for `mulligan resume {run.label}` or `mulligan discard {run.label}`" if waits else "nothing"
    kept = {"path": run.scratch, "host": None, "until": record["seen"] + KEEP_S}
    job = _summary(run, state) | {
        "settings": None if state == "finished" else {name: in_force.get(name, "") for name in SETTINGS},
        "attempts": [describe_attempt(report, _LOST if report is not running else "") for report in reports],
        "files": [kept] if waits and run.has_files() else [],
        "next": next_,
    }
    show_jobs([job], [], as_json)


def list_runs(runs_dir: str | None, everything: bool, as_json: bool) -> None:
    folder = runs_folder(runs_dir)
    runs, troubles = all_runs(folder)
    states = [(run, run.state()) for run in runs]
    older = set() if everything else set([run for run, state in states if state == "finished"][:-_FINISHED_SHOWN])
    jobs = [_summary(run, state) for run, state in states if run not in older]
    if as_json:
        print_json({"jobs": jobs, "left_out": len(older), "unknown": troubles})
        return
    lines = aligned([("run", "state", "attempt", "exit", "host", "began", "command"), *map(_row, jobs)])
    more = [f"--all shows {len(older)} more that have finished."] if older else []
    click.echo("\n".join(map(printable, [*(lines if jobs else [f"You have no runs in {folder}."]), *more, *troubles])))


def _summary(run: Run, state: str) -> dict[str, Any]:
    record = run.record
    last = record["attempts"][-1] if record["attempts"] else {}
    return {
        "job": run.id,
        "state": state,
        "detail": _LOST if state == "lost" else record["detail"],
        **{name: record[name] for name in ("command", "directory", "host", "began")},
        "attempt": last.get("attempt", record["attempt"]),
        "exit_code": last.get("code"),
    }


def _row(job: dict[str, Any]) -> tuple[str, ...]:
    code, command = "-" if job["exit_code"] is None else str(job["exit_code"]), shlex.join(job["command"])
    command = command if len(command) <= _COMMAND_WIDTH else f"{command[: _COMMAND_WIDTH - 3]}..."
    return job["job"], job["state"], str(job["attempt"]), code, job["host"], show_time(job["began"]), command
