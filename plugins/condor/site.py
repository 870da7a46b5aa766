"""What `install` adds to HTCondor's configuration, and what `doctor` makes of the live one."""

import importlib.util
import zlib
from pathlib import Path

from msgspec.structs import replace

from ..common.config import Config
from ..common.door import Door
from ..common.durations import show_duration
from ..common.errors import MulliganError
from ..common.policy.native import CondorTimers, condor_tuning
from ..common.policy.timing import SHORTEST_TIMER_S
from ..common.processes import ProcessTable
from ..common.rendering import render
from ..common.roles import Roles, controller_name, is_this_host
from ..common.scheduler import Finding, Review
from .gate import GATE_FILES
from .hooks import policy_config, review_policies, wrapper_files
from .job_ad import REASON
from .leases import default_lease_test, evaluate, retune_queue, site_default_s
from .placing import has_condor, place
from .tools import BAR_FILE, number, query, runs_daemon, setting

_OLDEST = 10
"""The first long-term release with EXTENDED_SUBMIT_COMMANDS and SYSTEM_PERIODIC_RELEASE_NAMES."""
_STOCK = CondorTimers()


class CondorSite:
    def __init__(self, config: Config, door: Door) -> None:
        self._config, self._door = config, door
        self._lease_s = None if config.observe else config.native_lease_s
        self._failover = config.failover.enabled and not config.observe

    def is_worker(self) -> bool:
        return has_condor() and runs_daemon(self._door, "STARTD")

    def files(self, roles: Roles) -> dict[Path, bytes]:
        if not (roles.controller or has_condor()):
            return {}
        if not importlib.util.find_spec("htcondor2"):
            raise MulliganError("HTCondor's Python bindings are missing. Install mulligan with its `condor` extra.")
        _check_version(self._door)
        default_s = site_default_s(self._door)
        text = render(
            "condor.conf",
            failover=self._failover,
            bar_file=BAR_FILE,
            gate_files=GATE_FILES if self._config.self_disable else (),
            tuning=self._lease_s and condor_tuning(self._lease_s),
            stock=_STOCK,
            site_lease=default_s,
            has_default_lease=default_lease_test(default_s),
        )
        text += policy_config(self._config)
        text += (
            f"\n# Tells `install` whether the daemons have read this.\nMULLIGAN_STAMP = {zlib.crc32(text.encode())}\n"
        )
        files = wrapper_files(self._config, self._door) if roles.worker else {}
        return files | place(self._door, text.encode())

    def activate(self, roles: Roles, changed: bool) -> None:
        if not roles.controller and not ProcessTable().daemons("condor_master"):
            return  # it reads the file when it starts
        # Puppet or Ansible may have written the files.
        if changed or not self._is_loaded():
            self._door.change(["condor_reconfig"], "load the new settings")
        if runs_daemon(self._door, "SCHEDD"):
            retune_queue(self._door, self._lease_s, site_default_s(self._door))

    def _is_loaded(self) -> bool:
        return setting(self._door, "MULLIGAN_STAMP") == setting(self._door, "MULLIGAN_STAMP", "-master")

    def review(self) -> Review:
        controller = controller_name(self._config) or self._config.controller
        schedd = ["-schedd"] if is_this_host(controller) else ["-name", controller, "-schedd"]
        tuned = "mulliganlease" in setting(self._door, "JOB_TRANSFORM_NAMES", *schedd).lower()
        lease_knob = "MULLIGAN_LEASE" if tuned else "JOB_DEFAULT_LEASE_DURATION"
        pool = CondorTimers(
            lease=self._live(lease_knob, schedd, _STOCK.lease),
            keepalive=self._live("TCP_KEEPALIVE_INTERVAL", schedd, _STOCK.keepalive),
            schedd_interval=self._live("SCHEDD_INTERVAL", schedd, _STOCK.schedd_interval),
            negotiator_interval=self._live("NEGOTIATOR_INTERVAL", ["-negotiator"], _STOCK.negotiator_interval),
        )
        by_worker = self._worker_timers(pool)
        findings = self._check_workers(by_worker)
        install = f"Run `mulligan install` on {controller}, and let no later file override it"
        if self._lease_s and not (tuned and pool.lease == self._lease_s):
            findings.append(Finding(f"condor.lease is {self._lease_s} s, but new jobs get {pool.lease:g} s", install))
        if self._failover:
            findings += self._check_schedd(schedd, pool, install)
        if self._config.runner:
            findings += review_policies(self._door, schedd, install)
        if self._config.self_disable:
            findings += self._check_gates()
        return Review(pool.lease, max(timers.recovery_s for timers in by_worker.values() or [pool]), findings)

    def _worker_timers(self, pool: CondorTimers) -> dict[str, CondorTimers]:
        skips_dead = "MulliganLease" in setting(self._door, "NEGOTIATOR_SLOT_CONSTRAINT", "-negotiator")
        knobs = ["MulliganLease", "MulliganStarterUpdate", "MulliganStarterUpdateMax", "MulliganUploadTimeout"]
        rows = query(self._door, ["condor_status"], ["splitSlotName(Name)[1]", *(f"int({knob})" for knob in knobs)])
        return {
            name: replace(
                pool,
                dead_ad=number(lease if skips_dead else "") or _STOCK.dead_ad,
                starter_update=number(update) or _STOCK.starter_update,
                starter_update_max=number(update_max) or 10 * (number(update) or _STOCK.starter_update),
                upload_timeout=number(upload) or _STOCK.upload_timeout,
            )
            for name, lease, update, update_max, upload in rows
        }

    def _check_workers(self, by_worker: dict[str, CondorTimers]) -> list[Finding]:
        findings = []
        for name, timers in sorted(by_worker.items()):
            if timers.old_copy_lives_s > timers.given_up_s:
                lives, given_up = show_duration(timers.old_copy_lives_s), show_duration(timers.given_up_s)
                text = f"{name}: on a cut, a job could live for {lives} but be requeued after {given_up}, and run twice"
                fix = "Set condor.lease, run `mulligan install` there, and do not raise STARTER_UPLOAD_TIMEOUT after it"
                findings.append(Finding(text, fix))
        return findings

    def _check_gates(self) -> list[Finding]:
        lacking = ["condor_status", "-constraint", f'Offline =!= true && !regexp("{REASON}", unparse(Start))']
        names = sorted({name for (name,) in query(self._door, lacking, ["splitSlotName(Name)[1]"])})
        text = f"START lacks mulligan's clause on {len(names)} worker(s), such as {', '.join(names[:3])}"
        fix = "Run `mulligan install` there, and let no later file, STARTD.START or slot type override START"
        return [Finding(f"{text}, so they cannot be disabled", fix, of_policies=True)] if names else []

    def _check_schedd(self, schedd: list[str], pool: CondorTimers, install: str) -> list[Finding]:
        findings = []
        if pool.lease < SHORTEST_TIMER_S:
            text = f"with a {pool.lease:g} s lease, HTCondor could requeue a job before it is frozen, and run it twice"
            findings.append(Finding(text, f"Raise JOB_DEFAULT_LEASE_DURATION to {SHORTEST_TIMER_S} or more"))
        bar = setting(self._door, "MULLIGAN_BAR", *schedd)
        if not bar or f"&& ({bar})" not in setting(self._door, "START_VANILLA_UNIVERSE", *schedd):
            findings.append(
                Finding("the schedd would restart a job on its dead worker (START_VANILLA_UNIVERSE)", install)
            )
        if "globaljobid" not in setting(self._door, "IMMUTABLE_JOB_ATTRS", *schedd).lower():
            findings.append(Finding("owners can edit a job's GlobalJobId (IMMUTABLE_JOB_ATTRS)", install))
        if self._live("SHADOW_WORKLIFE", schedd, 3600):
            findings.append(Finding("shadows are reused, so a job's cannot be found (SHADOW_WORKLIFE)", install))
        if (delay_s := self._live("NEGOTIATOR_CYCLE_DELAY", ["-negotiator"], 20)) > 1:
            text = f"NEGOTIATOR_CYCLE_DELAY can add {show_duration(delay_s)} to a recovery"
            findings.append(Finding(f"{text}; `mulligan install` on the central manager lowers it"))
        return findings

    def _live(self, name: str, daemon: list[str], default: float) -> float:
        return evaluate(setting(self._door, name, *daemon), default)


def _check_version(door: Door) -> None:
    version = setting(door, "CONDOR_VERSION")
    if number(version.partition(".")[0], _OLDEST) < _OLDEST:
        raise MulliganError(f"HTCondor {version} lacks settings that mulligan needs. Upgrade it to {_OLDEST} or later.")
