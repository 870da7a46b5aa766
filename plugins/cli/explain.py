"""`mulligan explain`."""

import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ..common.calls.reports import JobView, Kept, Report, Story
from ..common.errors import MulliganError, NoAnswer
from ..common.policy.attributes import POLICIES
from ..common.policy.job_ids import family_of, task_ranges
from ..common.printable import printable
from .jobs import OwnJobs, print_json

_REPORT_LAG_S, _ASK_AGAIN_S = 1, 0.2
_MOST_IN_FULL = 20
_THEN = {"end": "the job ended", "restart": "restarted in place", "requeue": "queued again", "retain": "held", "": ""}
_UNSEEN = "its end has not been reported: it has only just ended, its host failed, or mulligan did not run there"


def explain_jobs(folder: Path, job: str, as_json: bool, unfolded: bool) -> None:
    own = OwnJobs(folder, job)
    views: dict[str, JobView] | None = None
    story, troubles = Story([], []), []
    try:
        views = {view.job: view for view in own.in_queue()}
    except NoAnswer as error:
        troubles.append(f"The queue is unknown: {error}.")
    try:
        story = _story(own, views or {})
    except NoAnswer as error:
        troubles.append(f"The history is unknown: {error}.")
    attempts, files = defaultdict(list), defaultdict(list)
    for report in story.attempts:
        attempts[report.job].append(report)
    for kept in story.files:
        files[kept.job].append(kept)
    if not (found := [*attempts, *(id for id in views or () if id not in attempts)]):
        raise MulliganError(" ".join(troubles) or f"You have no job {own.id} in the queue or in the history.")
    if len(found) > _MOST_IN_FULL and not (as_json or unfolded):
        lines, found = fold_jobs(own.id, found, views, attempts)
        click.echo("\n".join(lines) + "\n" * bool(found or troubles))
    if found or troubles:
        jobs = [_describe(own, id, views, attempts[id], files[id]) for id in sorted(found, key=_numbers)]
        show_jobs(jobs, troubles, as_json)


def fold_jobs(
    family: str, ids: list[str], views: Mapping[str, JobView] | None, attempts: Mapping[str, list[Report]]
) -> tuple[list[str], list[str]]:
    """A count of the jobs by how they stand, and the few that are worth showing in full."""
    counts, pressing, troubled = Counter[str](), [], []
    for id in ids:
        reports, state = attempts.get(id, []), _state(id, views)
        if state in ("finished", "unknown") and reports and reports[-1].next == "end":
            state = "failed" if reports[-1].code else "succeeded"
        counts[state] += 1
        if state in ("failed", "retained", "held"):
            pressing.append(id)
        elif len(reports) > 1 or (reports and (reports[0].code or reports[0].blame)):
            troubled.append(id)
    shown = [*sorted(pressing, key=_numbers), *sorted(troubled, key=_numbers)][:_MOST_IN_FULL]
    totals = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    which = f"Below are {len(shown)} of the {len(pressing) + len(troubled):,} that failed, are held or ran again"
    return [
        f"Job {family}: {len(ids):,} jobs: {totals}.",
        f"{which if shown else 'No attempt is known to have failed'}. --all shows every job.",
    ], shown


def _numbers(id: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", id)))


def _state(id: str, views: Mapping[str, JobView] | None) -> str:
    return "unknown" if views is None else views[id].state if id in views else "finished"


def show_jobs(jobs: list[dict[str, Any]], troubles: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"jobs": jobs, "unknown": troubles})
    else:
        click.echo("\n\n".join("\n".join(map(printable, lines)) for lines in [*map(_lines, jobs), troubles] if lines))


def _story(own: OwnJobs, views: dict[str, JobView]) -> Story:
    id = own.id
    if len(views) == 1 and not task_ranges(id) and family_of(only := next(iter(views))) != id:
        id = only  # as the scheduler names it: an array's task has an id besides
    deadline_s = time.monotonic() + _REPORT_LAG_S
    while _lags(story := own.story(id), views) and time.monotonic() < deadline_s:
        time.sleep(_ASK_AGAIN_S)
    return story


def _lags(story: Story, views: dict[str, JobView]) -> bool:
    """The end of a job that has just finished may still be on its way."""
    if not story.attempts:
        return all(view.state == "finished" for view in views.values())
    last = {report.job: report for report in story.attempts}
    return any(r.ended is None and not (job in views and views[job].state == "running") for job, r in last.items())


def _describe(
    own: OwnJobs, id: str, views: dict[str, JobView] | None, reports: list[Report], files: list[Kept]
) -> dict[str, Any]:
    view, state = (views or {}).get(id), _state(id, views)
    settings = own.settings(view) if view and state != "finished" else None
    running = reports[-1] if reports and state in ("running", "ending", "unknown") else None
    return {
        "job": id,
        "state": state,
        "detail": view.detail if view else "",
        "settings": settings,
        "attempts": [describe_attempt(report, _UNSEEN if report is not running else "") for report in reports],
        "files": [
            {"path": kept.path, "host": kept.saved_on if kept.stranded else None, "until": kept.until_s}
            for kept in files
            if kept.stage not in ("removing", "removed") and (state != "finished" or kept.orphan)
        ],
        "next": _next(id, state, view, settings or {}),
    }


def describe_attempt(report: Report, why_unended: str) -> dict[str, Any]:
    return {
        "attempt": report.attempt,
        "host": report.host,
        "began": report.began,
        "ended": report.ended,
        "exit_code": report.code,
        "blame": report.blame or None,
        "why": why_unended if report.ended is None and why_unended else report.why,
        "then": report.next or None,
    }


def policy_at(attempt: int, settings: dict[str, str]) -> str:
    """The one that a failure of this attempt will meet."""
    policy = settings["error_policy"]
    spent = policy in ("restart", "requeue") and attempt >= int(settings["max_attempts"])
    return settings["after_last_attempt"] if spent or policy == "reclaim" else policy


def _next(id: str, state: str, view: JobView | None, settings: dict[str, str]) -> str:
    if not view or state == "finished":
        return "nothing: it has left the queue" if state == "finished" else "unknown"
    if state in ("retained", "held"):
        return f"it waits for `mulligan resume {id}`" if state == "retained" else "it is held, but not by mulligan"
    if not view.watched:
        return "the scheduler's own rules apply: it has no runner"
    policy, aside = policy_at(view.attempt, settings), view.standing.retry_owner
    return f"if attempt {view.attempt} fails, {POLICIES[policy]}" + (f" ({aside} owns its retries)" if aside else "")


def _lines(job: dict[str, Any]) -> list[str]:
    lines = [f"Job {job['job']}: {job['state']}" + (f" ({job['detail']})" if job["detail"] else "")]
    if "command" in job:
        lines.append(f"  Command: {shlex.join(job['command'])} (in {job['directory']})")
    if job["settings"]:
        lines.append("  " + " ".join(f"{name}={value}" for name, value in job["settings"].items() if value))
    rows = [("attempt", "host", "began", "ended", "exit", "blame", "why")] if job["attempts"] else []
    for attempt in job["attempts"]:
        code = "-" if attempt["exit_code"] is None else str(attempt["exit_code"])
        times = (show_time(attempt["began"]), show_time(attempt["ended"]))
        why = " -> ".join(filter(None, (attempt["why"], attempt["why"] and _THEN[attempt["then"] or ""])))
        rows.append((str(attempt["attempt"]), attempt["host"], *times, code, attempt["blame"] or "-", why))
    lines += [f"  {line}" for line in aligned(rows)]
    for kept in job["files"]:
        where = f" on {kept['host']}" if kept["host"] else ""
        lines.append(f"  Files: in {kept['path']}{where}, to be deleted at {show_time(kept['until'])}.")
    return [*lines, f"  Next: {job['next']}."]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def show_time(seconds: float | None) -> str:
    return "-" if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
