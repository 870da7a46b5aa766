"""`mulligan status`."""

from pathlib import Path

import click
import msgspec

from ..common.durations import show_duration
from .host import open_host
from .survey import take_survey


def show_status(folder: Path, as_json: bool) -> None:
    setup, site, _ = open_host(folder)
    if setup.config.scheduler == "deadline":
        from .deadline import show_farm

        show_farm(setup, as_json)
        return
    survey = take_survey(setup, site)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(survey)))
        return
    click.echo(f"{setup.config.scheduler}: {survey.scheduler_trouble or 'answers'}; mode: {survey.mode}")
    if survey.failover:
        up = sum(not trouble for trouble in survey.member_troubles.values())
        click.echo(f"watcher on {setup.config.controller}: {survey.watcher_trouble or 'running'}")
        click.echo(f"etcd: {up} of {len(survey.member_troubles)} members answer")
    else:
        click.echo("failover: off, because there are no lease hosts")
    width = max([len("WORKER"), *(len(worker.name) for worker in survey.workers)])
    click.echo(f"\n{'WORKER':{width}}  {'STATE':9}  {'WAIT':7}  DETAIL")
    for worker in survey.workers:
        state = click.style(f"{worker.state:9}", fg="green" if worker.state == "armed" else "red")
        wait = "-" if worker.wait_s is None else show_duration(worker.wait_s)
        click.echo(f"{worker.name:{width}}  {state}  {wait:7}  {worker.detail}".rstrip())
