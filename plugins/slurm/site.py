"""What `install` changes in Slurm's configuration, and what `doctor` makes of the live one."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ..common.config import Config
from ..common.door import Door
from ..common.durations import show_duration
from ..common.errors import NoAnswer
from ..common.policy.native import SlurmTimers, slurm_tuning
from ..common.policy.timing import SHORTEST_TIMER_S
from ..common.roles import Roles
from ..common.scheduler import Finding, Review
from .conf import Setting, SlurmConf, conf_candidates, find_conf, option_value
from .controller import Controller, leading_number
from .hooks import Hooks, hooks_are_current, review_hooks
from .squeue import installed_release
from .worker import node_name, reload_slurmd

_NODE_TIMEOUT = Setting("SlurmdTimeout")
_CRED_EXPIRE = Setting("AuthInfo", "cred_expire")
_REQUEUE_DELAY = Setting("SchedulerParameters", "requeue_delay")
_SCHED_DELAY = Setting("SchedulerParameters", "batch_sched_delay")
_SCHED_INTERVAL = Setting("SchedulerParameters", "sched_interval")
_RELOAD_S = 2
_RELOAD_RETRIES = 2
_RELOADS_CRED_EXPIRE_FROM = (23, 11)
_INSTALL = "Run `mulligan install` on the controller"


class SlurmSite:
    def __init__(self, config: Config, door: Door) -> None:
        self._config, self._door = config, door
        self._controller = Controller(door)

    def is_worker(self) -> bool:
        """A lease host need not have Slurm at all."""
        return bool(conf_candidates()) and node_name(self._door) is not None

    def files(self, roles: Roles) -> dict[Path, bytes]:
        """Every host makes the same edit, because Slurm compares their files."""
        if not (roles.controller or roles.worker):
            return {}
        conf = SlurmConf(find_conf())
        conf.untune()
        hooks = Hooks(self._config, conf, self._door)
        if editable := may_edit(conf, roles):
            conf.tune(self._wanted(conf))
        beside = hooks.add_to_conf()
        own = hooks.launchers() | hooks.twins if roles.worker else {}
        if editable:
            # In this order, so that slurm.conf never names a file that is not there yet.
            return own | beside | conf.files()
        # A read-only slurm.conf may be the controller's, mounted here without the files beside it.
        return own | (beside if not conf.is_copy and os.access(conf.path.resolve().parent, os.W_OK) else {})

    def activate(self, roles: Roles, changed: bool) -> None:
        why = "load the new settings"
        if roles.controller:
            # A worker may have edited a shared slurm.conf first.
            if changed or not self._controller_is_current():
                self._door.change(["scontrol", "reconfigure"], why)
        elif changed and (self._door.dry_run or self._controller_is_current()):
            # Otherwise the controller's install will reload every slurmd. Two reloads at once can end one.
            time.sleep(0 if self._door.dry_run else _RELOAD_S)
            reload_slurmd(self._door, why)

    def _controller_is_current(self) -> bool:
        conf, live = SlurmConf(find_conf()), self._settings_after_a_reload()
        ours = (_NODE_TIMEOUT, _CRED_EXPIRE, _REQUEUE_DELAY, _SCHED_DELAY)
        timers = all(leading_number(conf.get(setting), _default(setting)) == _live(live, setting) for setting in ours)
        return timers and hooks_are_current(conf, live)

    def _settings_after_a_reload(self) -> dict[str, str]:
        """The controller's own install may be reloading slurmctld just now, which drops calls."""
        for _ in range(_RELOAD_RETRIES):
            with suppress(NoAnswer):
                return self._controller.settings()
            time.sleep(_RELOAD_S)
        return self._controller.settings()

    def review(self) -> Review:
        live = self._controller.settings()
        timeout_s, lease_s = _live(live, _NODE_TIMEOUT), self._config.native_lease_s
        delay_s = _live(live, _REQUEUE_DELAY, default=_live(live, _CRED_EXPIRE))
        findings = []
        if delay_s < _default(_CRED_EXPIRE) and self._may_have_old_cred_expire(live):
            delay_s = _default(_CRED_EXPIRE)
            text = "this Slurm reads cred_expire only as it starts. If that is new, restart each slurmd, then slurmctld"
            findings.append(Finding(text))
        timers = SlurmTimers(timeout_s or float("inf"), delay_s, _live(live, _SCHED_INTERVAL))
        if self._config.failover.enabled and timers.node_timeout < SHORTEST_TIMER_S:
            text = f"SlurmdTimeout is {timeout_s} s, so Slurm could requeue a job before it is frozen, and run it twice"
            findings.append(Finding(text, f"Raise it to {SHORTEST_TIMER_S} or more in slurm.conf"))
        if lease_s and not self._config.observe and timeout_s != lease_s:
            findings.append(Finding(f"slurm.lease is {lease_s} s, but SlurmdTimeout is {timeout_s} s", _INSTALL))
        if self._config.failover.enabled and (sched_delay_s := _live(live, _SCHED_DELAY)):
            findings.append(Finding(f"batch_sched_delay can add {show_duration(sched_delay_s)} to a recovery"))
        if live.get("JobRequeue") in ("0", "No", "no"):
            findings.append(Finding("JobRequeue is off, so only jobs submitted with --requeue are moved"))
        if self._config.runner:
            findings.append(review_hooks(live))
        return Review(timers.node_timeout, timers.recovery_s, findings)

    def _may_have_old_cred_expire(self, live: dict[str, str]) -> bool:
        """It shows the new one all the same."""
        if installed_release(self._door) >= _RELOADS_CRED_EXPIRE_FROM or not conf_candidates():
            return False
        return leading_number(live.get("BOOT_TIME"), 0) < int(find_conf().stat().st_mtime)

    def _wanted(self, conf: SlurmConf) -> dict[Setting, int]:
        wanted: dict[Setting, int] = {}
        if self._config.observe:
            return wanted
        if self._config.failover.enabled and conf.get(_SCHED_DELAY) is None:
            wanted[_SCHED_DELAY] = 0
        if lease_s := self._config.native_lease_s:
            tuning = slurm_tuning(lease_s)
            wanted[_NODE_TIMEOUT] = lease_s
            # A site that has set requeue_delay runs Slurm 25.11 or later. One that has raised cred_expire needs it.
            delay = _REQUEUE_DELAY if conf.get(_REQUEUE_DELAY) else _CRED_EXPIRE
            current_s = leading_number(conf.get(delay), _default(delay))
            # In AuthInfo's old form, a bare socket path, an added option would make Slurm ignore the path.
            bare = "=" not in (conf.get(Setting("AuthInfo")) or "=")
            if current_s > tuning.requeue_delay and (
                delay is _REQUEUE_DELAY or (current_s <= _default(delay) and not bare)
            ):
                wanted[delay] = int(tuning.requeue_delay)
        return wanted


def may_edit(conf: SlurmConf, roles: Roles) -> bool:
    return bool(roles.controller) or (not conf.is_copy and os.access(conf.path, os.W_OK))


def _default(setting: Setting) -> int:
    stock = SlurmTimers()
    known = {_NODE_TIMEOUT: stock.node_timeout, _SCHED_INTERVAL: stock.sched_interval, _SCHED_DELAY: 3}
    return int(known.get(setting, stock.requeue_delay))


def _live(settings: dict[str, str], setting: Setting, default: int | None = None) -> int:
    text = settings.get(setting.key, "")
    value = option_value(text, setting.option) if setting.option else text
    return leading_number(value, _default(setting) if default is None else default)
