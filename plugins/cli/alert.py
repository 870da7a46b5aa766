"""`mulligan alert test`."""

import time
from functools import partial
from pathlib import Path

import click

from ..common.alerts.alert import Alert
from ..common.alerts.backlog import SLACK, Pile, address_of, admin_boxes, channel_of
from ..common.alerts.channel import Deferred, Rejected, within_deadline
from ..common.alerts.intake import Entry
from ..common.alerts.sender import open_channels, open_wording
from ..common.config_file import load_setup
from ..common.errors import MulliganError


def send_test(folder: Path) -> bool:
    """Straight to each channel, past the spool, so that the answer is the server's own."""
    setup = load_setup(folder)
    alerts, wording = setup.config.alerts, open_wording(setup)
    if not (boxes := admin_boxes(alerts)):
        raise MulliganError(f"{setup.file} names no channel. Set alerts.email.to, or alerts.slack.webhook_file.")
    channels = open_channels(setup, wording)
    alert = Alert("unwell", "mulligan", "An admin ran `mulligan alert test`. Nothing is wrong.")
    piles, failed = {"test": Pile.of(Entry(time.time(), alert))}, False
    for box in boxes:
        address = address_of(box, alerts)
        try:
            answer = within_deadline(partial(channels[channel_of(box)].send, piles, address, ""))
            mark = click.style("ok  ", fg="green")
        except (Deferred, Rejected) as error:
            answer, mark, failed = str(error), click.style("FAIL", fg="red", bold=True), True
        click.echo(f"{mark}  {SLACK if box == SLACK else f'email to {address}'}: {answer}")
    for trouble in wording.broken.values():
        click.echo(f"{click.style('FAIL', fg='red', bold=True)}  {trouble}")
    return not (failed or wording.broken)
