"""`mulligan doctor`."""

import math
from collections import defaultdict
from pathlib import Path

import click

from ..common.alerts.channel import Deferred
from ..common.alerts.sender import open_channels, open_wording
from ..common.config import Setup
from ..common.durations import show_duration
from ..common.errors import NoAnswer
from ..common.launchers import review_worker
from ..common.policy.timing import RECOVERY_OVERHEAD_S, job_wait_s, longest_wait_s
from ..common.scheduler import Finding, Review
from .deadline import review_farm
from .host import open_host
from .survey import Survey, take_survey

_SERVE = "run `mulligan install`, and `mulligan serve` if there is no systemd"
_WORKER_FIXES = {
    "unguarded": f"Copy the files of `mulligan export` there, and {_SERVE}",
    "silent": f"Check its power, its network and its keys, then {_SERVE}",
    "lost": "Bring it back with mulligan running: it returns to service by itself",
}


def examine(folder: Path) -> bool:
    setup, site, roles = open_host(folder)
    if setup.config.scheduler == "deadline":
        return _show(review_farm(setup) + _check_alerts(setup))
    survey = take_survey(setup, site)
    findings = _check_services(setup, survey) + _check_workers(survey)
    if setup.config.runner and roles.worker:
        findings += review_worker(setup.config)
    if roles.controller:
        findings += _check_alerts(setup)
    try:
        review = site.review()
        findings += review.findings + _recovery_times(setup, review)
    except NoAnswer as error:
        findings.append(Finding(f"the scheduler's settings are unknown: {error}", "Start it, and run this again"))
    armed = _show(findings)
    click.echo("Failover is armed on every worker." if armed else "Failover is not armed on every worker.")
    return armed


def _show(findings: list[Finding]) -> bool:
    """Whether none is a failure."""
    for finding in findings:
        word, colour = ("warn", "yellow") if finding.of_policies else ("FAIL", "red")
        mark = click.style(word, fg=colour, bold=True) if finding.fix else click.style("ok  ", fg="green")
        click.echo(f"{mark}  {finding.text}." + (f"\n      Fix: {finding.fix}." if finding.fix else ""))
    return not any(finding.fix for finding in findings if not finding.of_policies)


def _check_services(setup: Setup, survey: Survey) -> list[Finding]:
    config = setup.config
    if not survey.failover:
        fix = f"Name three in failover.lease_hosts of {setup.file}, then init, export and install again"
        return [Finding("there are no lease hosts, so only the scheduler's own timers recover jobs", fix)]
    findings = []
    if config.observe:
        findings.append(Finding("observe mode moves no job", f"Set `mode: enforce` in {setup.file} on every host"))
    for trouble in filter(None, survey.member_troubles.values()):
        ports = config.failover.ports
        fix = f"On each lease host, {_SERVE}. Open ports {ports.etcd_client} and {ports.etcd_peer}"
        findings.append(Finding(f"etcd: {trouble}", "Repair that member" if config.failover.etcd else fix))
    if not any(survey.member_troubles.values()):
        findings.append(Finding(f"etcd: all {len(survey.member_troubles)} members answer"))
    fix = f"On {config.controller}, {_SERVE}; see its log. Open port {config.failover.ports.watcher}"
    findings.append(Finding(f"watcher: {survey.watcher_trouble or 'running'}", survey.watcher_trouble and fix))
    return findings


def _check_alerts(setup: Setup) -> list[Finding]:
    """A trouble is a warning: failover does not depend on them."""
    findings = []
    for name, channel in open_channels(setup, open_wording(setup)).items():
        try:
            channel.check()
            findings.append(Finding(f"alerts by {name}: set up. `mulligan alert test` sends one"))
        except Deferred as error:
            fix = "Correct that, and run `mulligan alert test`"
            findings.append(Finding(f"alerts by {name}: {error}", fix, of_policies=True))
    return findings


def _check_workers(survey: Survey) -> list[Finding]:
    if survey.scheduler_trouble:
        return [Finding(f"the workers are unknown: {survey.scheduler_trouble}", "Start the scheduler")]
    if not survey.workers:
        return [Finding("the scheduler lists no worker", "Start one, and run this again")]
    groups = defaultdict(list)
    for worker in survey.workers if survey.failover else ():
        groups[worker.state, "" if worker.state == "armed" else worker.detail].append(worker.name)
    findings = []
    for (state, detail), names in groups.items():
        hosts = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
        if state == "armed":
            findings.append(Finding(f"{hosts}: armed"))
        elif state == "unarmed":
            cause, _, fix = detail.partition(". ")
            findings.append(Finding(f"{hosts}: {cause}", fix))
        elif state == "unknown":
            findings.append(Finding(f"{hosts}: unknown without etcd", "Bring back a majority of its members"))
        else:
            findings.append(Finding(f"{hosts}: {detail}", _WORKER_FIXES[state]))
    return findings


def _recovery_times(setup: Setup, review: Review) -> list[Finding]:
    limits, native_s = setup.config.failover.limits, review.native_recovery_s
    native = "never: the scheduler's timer is off" if math.isinf(native_s) else show_duration(native_s)
    findings = [Finding(f"worst-case recovery by the scheduler's own timers: {native}")]
    if setup.config.failover.enabled:
        waits_s = (job_wait_s(0, review.timer_s, limits), longest_wait_s(review.timer_s, limits))
        young, old = (show_duration(wait_s + RECOVERY_OVERHEAD_S) for wait_s in waits_s)
        findings.append(
            Finding(f"worst-case recovery on an armed worker: {young} for a young job, {old} for an old one")
        )
    return findings
