"""The watcher's access to the schedd on this host."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from msgspec.structs import replace

from ..common.door import Door
from ..common.policy.records import Run, Scene, Verdict, show_jobs
from ..common.processes import ProcessTable, kill
from ..common.recent import Recent
from .bar import Bar
from .departures import Departures
from .pinning import site_policies, why_pinned
from .queue_log import open_log
from .runs import Runs
from .tools import condor_q, one_of, query

_HASTEN_FOR_S = 10
_RESCHEDULE_S = 1
_REAPED_WITHIN_S = 1
_POLICY_KEPT_S = 60


class CondorQueue:
    whole_host = False
    poll_s = 10
    in_flight_s = 0
    release_command = "condor_release"

    def __init__(self, door: Door) -> None:
        self._door, self._bar = door, Bar(door)
        self._rescheduled_s = -math.inf
        self._runs = Runs(door, open_log(door), Recent(lambda: why_pinned(site_policies(door)), _POLICY_KEPT_S).get)
        self._departures = Departures(open_log(door))

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        found = self._runs.among([job.rpartition("#")[2] for job in jobs])
        return [run if at == host else replace(run, elsewhere=at) for at, run in found if run.job in jobs]

    def look(self, host: str) -> Scene:
        runs = self._departures.runs_on(host, partial(self._runs.on, host))
        shadows = _shadows(runs)
        lost = "its shadow began with another job"  # it did so before mulligan set SHADOW_WORKLIFE
        return Scene(tuple(run if run.pinned or run in shadows else replace(run, pinned=lost) for run in runs))

    def out_of_touch(self) -> dict[str, list[Run]]:
        lost = defaultdict(list)
        for host, run in self._runs.disconnected():
            lost[host].append(run)
        return lost

    def keep_away(self, hosts: Collection[str]) -> None:
        self._bar.keep_to(hosts)

    def drop(self, verdict: Verdict, scene: Scene) -> None:
        """Vacating or holding the job would leave its shadow to sleep out the lease."""
        if not (shadows := _shadows(verdict.still_running(scene))):
            return
        pids = list(shadows.values())
        what, why = f"SIGKILL to shadow {', '.join(map(str, pids))}", f"move {show_jobs(tuple(shadows))}"
        self._door.act(what, why, lambda: [*map(kill, pids)])
        self._bar.lift_pacing()
        # Any sooner, and the schedd would tell the negotiator that it has no such idle job.
        if _are_reaped(pids):
            self._reschedule(verdict)

    def hold(self, run: Run, why: str) -> None:
        self._door.change(["condor_hold", "-reason", f"mulligan: {why}. Go on with condor_release", run.label], why)

    def hasten(self, verdict: Verdict, since_drop_s: float) -> bool:
        if time.monotonic() - self._rescheduled_s < _RESCHEDULE_S:
            return False
        labels = [run.label for run in verdict.runs]
        idle = [*condor_q(f"{one_of(labels)} && JobStatus == 1"), "-limit", "1"]
        if self._departures.are_placed_again(labels) or not query(self._door, idle, ["ProcId"]):
            return True
        self._reschedule(verdict)
        return since_drop_s > _HASTEN_FOR_S

    def readmit(self, verdict: Verdict) -> None:
        """Lifting the bar is all it takes, and the bar is not the admin's."""

    def _reschedule(self, verdict: Verdict) -> None:
        """The schedd asks for no negotiation by itself when a shadow is killed."""
        self._door.change(["condor_reschedule"], f"start {verdict.labels} again")
        self._rescheduled_s = time.monotonic()


def _are_reaped(pids: Sequence[int]) -> bool:
    deadline_s = time.monotonic() + _REAPED_WITHIN_S
    while any(os.path.exists(f"/proc/{pid}") for pid in pids):
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.005)
    return True


def _shadows(runs: Sequence[Run]) -> dict[Run, int]:
    """Their process ids. The job's ad has none, but a shadow's first argument is its job."""
    if not runs:
        return {}
    table = ProcessTable()
    by_label = defaultdict(list)
    for schedd in table.daemons("condor_schedd"):
        for child in (table.by_pid[pid] for pid in table.children[schedd.pid]):
            by_label[next((word for word in child.arguments[1:] if word[:1].isdigit()), "")].append(child)
    found = {run: [child.pid for child in by_label[run.label] if child.is_daemon("condor_shadow")] for run in runs}
    return {run: pids[0] for run, pids in found.items() if len(pids) == 1}
