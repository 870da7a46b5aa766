"""`mulligan doctor`, for a person and for Nagios."""

from pathlib import Path

import click

from ..common.errors import MulliganError
from ..common.printable import printable
from .checks import Check, Level, check_cluster, check_farm
from .host import open_host
from .options import need_root
from .survey import Survey, take_survey

_GRAVEST_FIRST = (Level.CRITICAL, Level.UNKNOWN, Level.WARNING, Level.OK)
_LONGEST_TEXT = 600
"""Old versions of NRPE pass on 1,024 bytes, and the performance data comes last."""


def examine(folder: Path) -> bool:
    """Whether no check fails."""
    checks, survey = _run_checks(folder)
    for check in checks:
        word, colour = ("FAIL", "red") if check.fails else ("warn", "yellow") if check.fix else ("ok  ", "green")
        fix = f"\n      Fix: {check.fix}." if check.fix else ""
        click.echo(f"{click.style(word, fg=colour, bold=colour != 'green')}  {printable(check.text)}.{fix}")
    well = not any(check.fails for check in checks)
    if survey and {check.level for check in checks if check.fails} == {Level.UNKNOWN}:
        click.echo("It is unknown whether failover is armed on every worker.")
    elif survey:
        click.echo(f"Failover is {'' if well else 'not '}armed on every worker.")
    return well


def examine_for_nagios(folder: Path) -> Level:
    try:
        need_root()
        checks, survey = _run_checks(folder)
    except Exception as error:  # a traceback's exit status would pass for a warning
        text = str(error) if isinstance(error, MulliganError | OSError) else repr(error)
        checks, survey = [Check(text, level=Level.UNKNOWN)], None
    level, line = nagios_verdict(checks, survey)
    click.echo(line)
    return level


def nagios_verdict(checks: list[Check], survey: Survey | None) -> tuple[Level, str]:
    troubles = sorted((check for check in checks if check.level), key=lambda check: _GRAVEST_FIRST.index(check.level))
    level = troubles[0].level if troubles else Level.OK
    text = printable("; ".join(check.text for check in troubles) or _good_news(survey)).replace("|", "/")
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    return level, f"MULLIGAN {level.name} - {text} | {' '.join([f'problems={len(troubles)};;;0', *_figures(survey)])}"


def _run_checks(folder: Path) -> tuple[list[Check], Survey | None]:
    setup, site, roles = open_host(folder)
    if setup.config.scheduler == "deadline":
        return check_farm(setup), None
    survey = take_survey(setup)
    return check_cluster(setup, site, roles, survey), survey


def _good_news(survey: Survey | None) -> str:
    if not survey:
        return "the Deadline plugin is up to date"
    if not survey.failover:
        return f"{len(survey.workers)} worker(s), with failover off"
    return f"{survey.worker_counts['armed']} of {len(survey.workers)} workers armed"


def _figures(survey: Survey | None) -> list[str]:
    """What is unknown is left out."""
    if not survey:
        return []
    figures = []
    if not survey.scheduler_trouble:
        figures.append(f"workers={len(survey.workers)};;;0")
        figures += [f"{state}={survey.out_counts[state]};;;0" for state in ("disabled", "suspect")]
    if survey.members_up:
        figures += [f"{state}={survey.worker_counts[state]};;;0" for state in ("armed", "lost")]
    if survey.failover:
        figures.append(f"etcd_members={survey.members_up};;;0;{len(survey.member_troubles)}")
    return figures
