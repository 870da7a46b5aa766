"""The watcher's access to the schedd on this host."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from msgspec.structs import replace

from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.failover.processes import ProcessTable, kill
from ..common.files import replace_file
from ..common.policy.attributes import lost_after_s, valid_settings
from ..common.policy.records import Run, Scene, Verdict
from ..common.recent import Recent
from ..common.rendering import render
from .pinning import site_policies, why_pinned
from .tools import BAR_FILE, condor_q, job_identity, number, query, quote, setting

_BAR_FOR_S = 3600
"""By then the collector has dropped a dead host's ads. It also frees a host if the watcher never comes back."""
_HASTEN_FOR_S = 10
_CONFIRM_S = 5
_ADVERTISE_S = 6
"""A startd takes a few seconds to advertise a freed slot."""
_POLICY_KEPT_S = 60
_HOST = "splitSlotName(RemoteHost)[1]"
_LABEL = 'strcat(ClusterId, ".", ProcId)'
_COLUMNS = (
    f"string({_HOST})",
    job_identity(_LABEL),
    _LABEL,
    "int(JobCurrentStartDate)",  # NumShadowStarts also grows when the schedd restarts
    "int(JobLeaseDuration)",
    'string(lost_after ?: "")',
    "string(Owner)",
)
_ON_A_HOST = "(JobStatus == 2 || JobStatus == 6 || JobStatus == 7) && RemoteHost =!= undefined"


class CondorQueue:
    whole_host = False
    poll_s = 10
    in_flight_s = 0
    release_command = "condor_release"

    def __init__(self, door: Door) -> None:
        self._door = door
        self._barring = threading.Lock()
        self._barred_at: dict[str, int] | None = None
        self._rescheduled_s = 0.0
        self._offer_at = math.inf
        self._pinned_column = Recent(lambda: why_pinned(site_policies(door)), _POLICY_KEPT_S)

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        labels = [job.rpartition("#")[2] for job in jobs]
        runs = (run if at == host else replace(run, elsewhere=at) for at, run in self._runs("true", labels))
        return [run for run in runs if run.job in jobs]

    def look(self, host: str) -> Scene:
        runs = [run for _, run in self._runs(f"{_HOST} == {quote(host)}")]
        shadows = _shadows() if runs else {}
        lost = "its shadow began with another job"  # it did so before mulligan set SHADOW_WORKLIFE
        return Scene(tuple(run if run.pinned or run.label in shadows else replace(run, pinned=lost) for run in runs))

    def out_of_touch(self) -> dict[str, list[Run]]:
        lost = defaultdict(list)
        for host, run in self._runs("JobDisconnectedDate >= JobCurrentStartDate"):
            lost[host].append(run)
        return lost

    def keep_away(self, hosts: Collection[str]) -> None:
        """Without this the schedd starts a requeued job on the dead claim, and the negotiator on the dead ad."""
        with self._barring:
            old, now = self._barred_at, int(time.time())
            if now >= self._offer_at:
                self._offer_at = math.inf
                self._door.change(["condor_reschedule"], "use the workers that are back")
            if self._door.dry_run or (old is not None and old.keys() == set(hosts)):
                return
            if old is None and not hosts and not BAR_FILE.exists():
                self._barred_at = {}
                return
            barred_at, self._barred_at = {host: (old or {}).get(host, now) for host in hosts}, None
            stamp = str(time.time_ns())
            until = max(barred_at.values(), default=0) + _BAR_FOR_S
            text = render("condor-barred.conf", hosts=quote(",".join(sorted(hosts))), until=until, stamp=stamp)
            replace_file(BAR_FILE, text.encode())
            self._door.change(["condor_reconfig", "-daemon", "schedd"], f"bar {', '.join(sorted(hosts)) or 'no host'}")
            deadline = time.monotonic() + _CONFIRM_S
            while setting(self._door, "MULLIGAN_BAR_STAMP", "-schedd") != stamp:
                if time.monotonic() > deadline:
                    raise NoAnswer(f"the schedd does not read {BAR_FILE}. Run `mulligan install` here")
                time.sleep(0.01)
            self._barred_at = barred_at
            if (old or {}).keys() - barred_at.keys():
                self._offer_at = now + _ADVERTISE_S

    def drop(self, verdict: Verdict, scene: Scene) -> None:
        """Vacating or holding the job would leave its shadow to sleep out the lease."""
        shadows = _shadows()
        for run in verdict.still_running(scene):
            if pid := shadows.get(run.label):
                self._door.act(f"SIGKILL to its shadow ({pid})", f"move job {run.label}", partial(kill, pid))

    def hold(self, run: Run, why: str) -> None:
        self._door.change(["condor_hold", "-reason", f"mulligan: {why}. Go on with condor_release", run.label], why)

    def hasten(self, verdict: Verdict, since_drop_s: float) -> bool:
        """The schedd asks for no negotiation by itself when a shadow is killed."""
        labels = [run.label for run in verdict.runs]
        if since_drop_s > 0.2 and not query(self._door, condor_q("JobStatus == 1", labels), ["ProcId"]):
            return True
        if since_drop_s <= 0.2 or time.monotonic() - self._rescheduled_s >= 1:
            self._rescheduled_s = time.monotonic()
            self._door.change(["condor_reschedule"], f"start {verdict.labels} again")
        return since_drop_s > _HASTEN_FOR_S

    def readmit(self, verdict: Verdict) -> None:
        """Lifting the bar is all it takes, and the bar is not the admin's."""

    def _runs(self, constraint: str, labels: Sequence[str] = ()) -> list[tuple[str, Run]]:
        runs = []
        for host, job, label, began, lease, lost_after, owner, pinned in query(
            self._door, condor_q(f"{_ON_A_HOST} && ({constraint})", labels), [*_COLUMNS, self._pinned_column.get()]
        ):
            age_s = max(0, time.time() - number(began))
            wait_s = lost_after_s(valid_settings({"lost_after": lost_after}))
            run = Run(job, number(began), label, age_s, number(lease, 2400), pinned, lost_after_s=wait_s, owner=owner)
            runs.append((host.lower(), run))
        return runs


def _shadows() -> dict[str, int]:
    """Process ids by job. The job's ad has none, but a shadow's first argument is its job."""
    table = ProcessTable()
    pids = defaultdict(list)
    for schedd in table.daemons("condor_schedd"):
        for child in (table.by_pid[pid] for pid in table.children[schedd.pid]):
            if child.is_daemon("condor_shadow"):
                pids[next((word for word in child.arguments[1:] if word[:1].isdigit()), "")].append(child.pid)
    return {label: found[0] for label, found in pids.items() if len(found) == 1}
