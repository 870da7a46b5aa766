"""`mulligan set` and `mulligan resume`. They use the caller's own access to the scheduler, so they need no daemon."""

import json
import os
import pwd
import re
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import click
import msgspec

from ..common.calls.reports import JobView, Story
from ..common.config_file import load_setup
from ..common.door import Door
from ..common.errors import MulliganError, NoAnswer
from ..common.job_rules import snapshot_of
from ..common.policy.attempts import refusal, settings_in_force
from ..common.policy.attributes import read_settings, show_settings
from ..common.policy.rules import rules_for
from ..common.printable import printable
from ..common.runner.clerk_client import ask_for_json
from .adapters import open_jobs


class _Reply(msgspec.Struct):
    answer: list[Story] = []
    """One from each controller."""
    trouble: str = ""


class OwnJobs:
    """The caller's job, array or cluster with this id. Root may name anyone's."""

    def __init__(self, folder: Path, typed: str) -> None:
        config = load_setup(folder).config
        self.site, self.jobs = snapshot_of(config), open_jobs(config, Door(timeout_s=30))
        self.id = re.sub(r"(?<![0-9])0+(?=[0-9])", "", typed.strip().removesuffix("."))
        if not re.fullmatch(self.jobs.id_pattern, self.id, re.ASCII):
            raise MulliganError(f"{typed!a} is not a job id. Write one such as {self.jobs.id_example}.")

    def in_queue(self) -> list[JobView]:
        views, uid = self.jobs.find(self.id), os.getuid()
        if uid and any(view.owner != pwd.getpwuid(uid).pw_name for view in views):
            raise MulliganError(f"Job {self.id} is not yours.")
        return views

    def unfinished(self) -> list[JobView]:
        if not (views := [view for view in self.in_queue() if view.state != "finished"]):
            raise MulliganError(f"Job {self.id} is not in the queue. `mulligan explain {self.id}` shows how it ended.")
        return views

    def story(self, job: str) -> Story:
        try:
            reply = msgspec.json.decode(ask_for_json(ask="story", job=job), type=_Reply)
        except (FileNotFoundError, ConnectionRefusedError):
            raise NoAnswer("`mulligan serve` does not run on this host") from None
        except OSError as error:
            raise NoAnswer(str(error)) from None
        except msgspec.DecodeError:
            raise NoAnswer("the clerk's answer was cut short") from None
        if reply.trouble:
            raise NoAnswer(reply.trouble)
        parts = reply.answer
        if len(parts) == 1:
            return Story(sorted(parts[0].attempts, key=attrgetter("run", "began")), parts[0].files)
        # An attempt's start and its end can have gone to different controllers.
        reports = sorted(
            (report for part in parts for report in part.attempts), key=lambda r: (r.run, r.began, r.ended or 0)
        )
        attempts = {(report.job, report.owner, report.began): report for report in reports}
        return Story(list(attempts.values()), [kept for part in parts for kept in part.files])

    def settings(self, view: JobView) -> dict[str, str]:
        return settings_in_force(view.standing, rules_for(self.site, view.partitions[0], view.group))


def set_attributes(folder: Path, job: str, text: str, as_json: bool) -> None:
    try:
        settings = read_settings(text)
    except ValueError as error:
        raise MulliganError(f"{error}.") from None
    own = OwnJobs(folder, job)
    views = own.unfinished()
    for view in views:
        asked = view.standing._replace(own=settings)
        problems = [refusal(asked, rules_for(own.site, partition, view.group)) for partition in view.partitions]
        if not view.watched:
            problems.append("it has no runner: it is interactive, or was submitted without one")
        if problem := next(filter(None, problems), "") if settings.keys() != {"lost_after"} else "":
            raise MulliganError(f"Job {view.job} is unchanged: {problem}.")
    own.jobs.change(views, settings)
    if as_json:
        print_json({"jobs": [view.job for view in views], "set": settings})
    else:
        click.echo(f"{_named(views)}: {show_settings(settings)}")


def resume_jobs(folder: Path, job: str, as_json: bool) -> None:
    own = OwnJobs(folder, job)
    views = own.unfinished()
    if not (retained := [view for view in views if view.state == "retained"]):
        states = {view.state.replace("held", "held, but not by mulligan") for view in views}
        raise MulliganError(f"Job {own.id} is not retained: it is {' or '.join(sorted(states))}.")
    ids, notes = {view.job for view in retained}, []
    with suppress(NoAnswer):
        for kept in own.story(retained[0].job if len(ids) == 1 else own.id).files:
            if kept.job in ids and kept.stage in ("removing", "removed"):
                notes.append(f"The files of job {kept.job} were deleted for their age.")
            elif kept.job in ids and kept.stranded:
                notes.append(f"The last files of job {kept.job} are only in {kept.path} on {kept.saved_on}.")
    own.jobs.resume(retained)
    if as_json:
        print_json({"jobs": [view.job for view in retained], "notes": notes})
    else:
        click.echo("\n".join(map(printable, [*notes, f"{_named(retained)}: queued again."])))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _named(views: Sequence[JobView]) -> str:
    return f"Job {views[0].job}" if len(views) == 1 else f"{len(views)} jobs, {views[0].job} to {views[-1].job}"
