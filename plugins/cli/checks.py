"""What `doctor` finds, and how grave each finding is."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from ..common.alerts.channel import Deferred
from ..common.alerts.sender import open_channels, open_wording
from ..common.config import Setup
from ..common.durations import show_duration
from ..common.errors import MulliganError, NoAnswer
from ..common.keys import Keys
from ..common.launchers import review_worker
from ..common.paths import STATE_DIR
from ..common.policy.records import Pace
from ..common.policy.timing import recovery_range_s
from ..common.roles import Roles
from ..common.scheduler import Finding, Site
from ..common.services.checkup import disk_trouble, history_trouble
from .deadline import review_farm
from .host_list import natural_order
from .survey import Survey
from .upkeep import KEY_WARNING_S, changed_files, key_expiries

_SERVE = "run `mulligan install`, and `mulligan serve` if there is no systemd"
_REACH = "Start the scheduler, or run this on a host that is set up to reach it"
_WORKER_FIXES = {
    "unguarded": f"Copy the files of `mulligan export` there, and {_SERVE}",
    "silent": f"Check its power, its network and its keys, then {_SERVE}",
    "lost": "Bring it back with mulligan running: it returns to service by itself",
}
_MOST_NAMED = 10


class Level(IntEnum):
    """As Nagios numbers them."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


class Check(NamedTuple):
    text: str
    fix: str = ""
    level: Level = Level.OK
    fails: bool = False
    """Because of it, failover is not armed on every worker."""


def check_farm(setup: Setup) -> list[Check]:
    level = Level.WARNING if setup.config.observe else Level.CRITICAL
    return _graded(review_farm(setup), level) + _check_alerts(setup)


def check_cluster(setup: Setup, site: Site, roles: Roles, survey: Survey) -> list[Check]:
    with ThreadPoolExecutor(1) as pool:
        settings = pool.submit(_check_settings, setup, site, Pace(survey.renew_s))  # on HTCondor, a command for each
        checks = check_services(setup, survey) + check_workers(survey)
        if setup.config.runner and roles.worker:
            checks += _graded(review_worker(setup.config))
        if roles.controller:
            checks += check_state(STATE_DIR) + _check_alerts(setup)
        return checks + check_files(site, roles) + check_expiry(setup, time.time()) + settings.result()


def check_services(setup: Setup, survey: Survey) -> list[Check]:
    config, checks = setup.config, []
    if not survey.failover:
        fix = f"Name three in failover.lease_hosts of {setup.file}, then init, export and install again"
        checks.append(_fail("there are no lease hosts, so only the scheduler's own timers recover jobs", fix, Level.OK))
    elif config.observe:
        checks.append(_fail("observe mode moves no job", f"Set `mode: enforce` in {setup.file} on every host"))
    if survey.paused:
        checks.append(_fail(f"mulligan is paused: {survey.paused}", "Run `mulligan unpause`"))
    ports = config.failover.ports
    for trouble in filter(None, survey.member_troubles.values()):
        fix = f"On each lease host, {_SERVE}. Open ports {ports.etcd_client} and {ports.etcd_peer}"
        level = Level.WARNING if survey.members_up else Level.CRITICAL
        checks.append(_fail(f"etcd: {trouble}", "Repair that member" if config.failover.etcd else fix, level))
    if survey.failover and not any(survey.member_troubles.values()):
        checks.append(Check(f"etcd: all {len(survey.member_troubles)} members answer"))
    if survey.watcher_trouble:
        fix = f"On {config.controller}, {_SERVE}; see its log. Open port {ports.watcher}"
        level = Level.WARNING if survey.watchers_well else Level.CRITICAL
        checks.append(_fail(f"watcher: {survey.watcher_trouble}", fix, level))
    elif survey.watchers:
        checks.append(Check("watcher: running"))
    return checks


def check_workers(survey: Survey) -> list[Check]:
    if survey.scheduler_trouble:
        return [_fail(f"the workers are unknown: {survey.scheduler_trouble}", _REACH, Level.UNKNOWN)]
    if not survey.workers:
        return [_fail("the scheduler lists no worker", "Start one, and run this again")]
    groups = defaultdict(list)
    for worker in survey.workers if survey.failover else ():
        groups[worker.state, "" if worker.state == "armed" else worker.detail].append(worker.name)
    none_armed = not (survey.worker_counts["armed"] or survey.paused or survey.mode == "observe")
    on_purpose = {host.name for host in survey.out if host.state in ("manual", "site")}
    checks = []
    for (state, detail), names in groups.items():
        hosts = _some(sorted(names, key=natural_order))
        level = Level.CRITICAL if none_armed else Level.OK if on_purpose.issuperset(names) else Level.WARNING
        if state == "armed":
            checks.append(Check(f"{hosts}: armed"))
        elif state == "unarmed":
            cause, _, fix = detail.partition(". ")
            checks.append(_fail(f"{hosts}: {cause}", fix, level))
        elif state == "unknown":
            checks.append(_fail(f"{hosts}: unknown without etcd", "Bring back a majority of its members", level))
        else:
            checks.append(_fail(f"{hosts}: {detail}", _WORKER_FIXES[state], level))
    if disabled := [host.name for host in survey.out if host.state == "disabled"]:
        fix = "`mulligan status` says why. After the repair, run `mulligan host enable NAME`"
        checks.append(Check(f"{_some(disabled)}: disabled for failing jobs", fix, Level.WARNING))
    return checks


def check_files(site: Site, roles: Roles) -> list[Check]:
    """A warning, because the daemons go on with what they have loaded."""
    try:
        changed = changed_files(site, roles)
    except (MulliganError, OSError) as error:
        text = f"cannot tell whether mulligan's lines are in place here: {str(error).removesuffix('.')}"
        return [Check(text, "Correct that, and run this again", Level.WARNING)]
    if not changed:
        return [Check("the scheduler's files here have mulligan's lines")]
    text = f"mulligan's lines are missing or out of date in {_some([str(path) for path in changed])}"
    fix = "Run `mulligan install` here; --dry-run shows the change. If Puppet or Ansible put them back, make it there"
    return [Check(text, fix, Level.WARNING)]


def check_state(folder: Path) -> list[Check]:
    checks = []
    if trouble := disk_trouble(folder):
        text = f"{trouble}, and the watcher moves no job whose verdict it cannot write there"
        checks.append(_fail(text, "Make room, or repair the disk", Level.CRITICAL))
    if trouble := history_trouble(folder):
        fix = "If the file is damaged, stop mulligan here, move history.db* away, and start it again"
        checks.append(Check(f"the history cannot be used: {trouble}", fix, Level.WARNING))
    return checks


def check_expiry(setup: Setup, now_s: float) -> list[Check]:
    try:
        expiries = key_expiries(setup)
    except MulliganError as error:
        return [Check(str(error), "Replace it", Level.WARNING)]
    checks = []
    renew = f"Run `mulligan keys renew` on {setup.config.controller}"
    for ours, fix in ((True, renew), (False, "Get a new one from the authority of your etcd")):
        own = [(end_s, file) for file, end_s in expiries.items() if (file.parent == Keys.of(setup).folder) == ours]
        if not own:
            continue
        end_s, file = min(own)
        day = time.strftime("%Y-%m-%d", time.localtime(end_s))
        if end_s <= now_s:
            checks.append(_fail(f"{file} expired on {day}", fix, Level.CRITICAL))
        elif end_s - now_s < KEY_WARNING_S:
            checks.append(Check(f"{file} expires on {day}, in {show_duration(end_s - now_s)}", fix, Level.WARNING))
        else:
            checks.append(Check(f"{'the keys' if ours else 'the keys for your etcd'} here are valid until {day}"))
    return checks


def _check_alerts(setup: Setup) -> list[Check]:
    """A trouble is a warning: failover does not depend on them."""
    checks = []
    for name, channel in open_channels(setup, open_wording(setup)).items():
        try:
            channel.check()
            checks.append(Check(f"alerts by {name}: set up. `mulligan alert test` sends one"))
        except Deferred as error:
            fix = "Correct that, and run `mulligan alert test`"
            checks.append(Check(f"alerts by {name}: {error}", fix, Level.WARNING))
    return checks


def _check_settings(setup: Setup, site: Site, pace: Pace) -> list[Check]:
    try:
        review = site.review()
    except NoAnswer as error:
        return [_fail(f"the scheduler's settings are unknown: {error}", _REACH, Level.UNKNOWN)]
    limits, native_s = setup.config.failover.limits, review.native_recovery_s
    native = "never: the scheduler's timer is off" if math.isinf(native_s) else show_duration(native_s)
    checks = [*_graded(review.findings), Check(f"worst-case recovery by the scheduler's own timers: {native}")]
    if setup.config.failover.enabled:
        young, old = map(show_duration, recovery_range_s(review.timer_s, limits.at(pace)))
        checks.append(Check(f"worst-case recovery on an armed worker: {young} for a young job, {old} for an old one"))
        if pace.lease_s > limits.min_wait_s:
            text = f"this many guards renew only every {pace.renew_s:g} s, so no wait is under {pace.lease_s} s"
            checks.append(Check(f"{text}. If the lease hosts have CPU to spare, raise failover.max_renewals"))
    return checks


def _graded(findings: Iterable[Finding], failure: Level = Level.CRITICAL) -> list[Check]:
    return [
        _fail(finding.text, finding.fix, failure)
        if finding.fix and not finding.of_policies
        else Check(finding.text, finding.fix, Level.WARNING if finding.fix else Level.OK)
        for finding in findings
    ]


def _fail(text: str, fix: str, level: Level = Level.WARNING) -> Check:
    return Check(text, fix, level, fails=True)


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
