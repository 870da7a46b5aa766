"""Single HTCondor jobs, for their owners' commands and for the watcher's follow-up."""

import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..common.calls.reports import Errand, JobState, JobView
from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.marked_rows import Row
from ..common.policy.attempts import AVOID_HOST_S, MEMORY_LIMIT, SECOND_OPINION_WAIT_S, TIME_LIMIT
from ..common.policy.job_ids import family_of
from ..common.recent import Recent
from ..common.scheduler import Diary
from .job_ad import ARCHIVE, AVOID, AVOID_UNTIL, FAILURES, MARK, NEXT, REASON, RUN
from .queue_log import open_log, untouched
from .standing import READS, TRANSFER_HOLD, attempt_of, is_retained, standing_of
from .tools import condor_q_by_id, number, query, quote, setting

_COLUMNS = {
    "job": 'strcat(ClusterId, ".", ProcId)',
    "holdcode": "(JobStatus == 5 ? HoldReasonCode ?: 0 : 0)",
    "retained": f"({is_retained()}) =?= true",
    **{
        name.lower(): f"(isString({name}) ? {name} : unparse({name}))"
        for name in ("Owner", "RemoteHost", "JobStatus", "AcctGroup", "HoldReason", "JobCurrentStartDate", MARK, *READS)
    },
}
_STATES: dict[str, JobState] = {"1": "queued", "3": "finished", "4": "finished", "5": "held"}
_LIMITS = {"34": MEMORY_LIMIT, "46": TIME_LIMIT, "47": TIME_LIMIT}
_LAUNCH_HOLDS = ("6", "7", "8", "13", "14")
"""The starter could not make the process, open its output or input, fetch its files, or enter its folder."""
_LEAVE_WITHIN_S = 3600
_OFFERED_BY_S = 8
_AT_ONCE = 500


class CondorJobs:
    id_pattern = r"\d{1,10}(?:\.\d{1,10})?"
    id_example = "1234.0, or 1234 for a whole cluster"

    def __init__(self, door: Door) -> None:
        self._door = door
        self._name = Recent(self._read_name, kept_s=600)
        self._spool = Recent(lambda: setting(door, "SPOOL"), kept_s=600)
        self._log, self._following = open_log(door), threading.Lock()
        self._kept: dict[str, JobView] = {}

    def find(self, job: str) -> list[JobView]:
        return self._views([job])

    def states(self, jobs: Collection[str]) -> dict[str, JobView]:
        """Retained jobs are asked about for weeks, so a waiting job is read again only once it has changed."""
        with self._following:
            changes = self._log.changes()
            kept = self._kept = {} if changes is None else untouched(self._kept, {change.id for change in changes})
            known = {job: kept[job] for job in jobs if job in kept}
        unknown = set(jobs) - known.keys()
        ids = sorted(unknown if len(unknown) <= _AT_ONCE else {family_of(job) for job in unknown})
        views = {view.job: view for batch in _batches(ids) for view in self._views(batch)}
        with self._following:
            # If a later call has taken changes from the log, these go to a dict that is no longer in use.
            kept |= {job: view for job, view in views.items() if job in unknown and view.state != "running"}
        return known | views

    def change(self, jobs: Sequence[JobView], settings: Mapping[str, str]) -> None:
        edits = [f"{name}={quote(value)}" for name, value in settings.items()]
        for batch in _batches([job.job for job in jobs]):
            self._door.change(["condor_qedit", "-forward", *batch, *edits], "set its attributes")

    def resume(self, jobs: Sequence[JobView]) -> None:
        for batch in _batches([job.job for job in jobs]):
            self._door.change(["condor_release", *batch], "resume it")
        with suppress(NoAnswer):
            self._door.change(["condor_reschedule"], "start it now")

    def hurry(self, errands: Sequence[Errand], diary: Diary) -> Iterator[tuple[Errand, float | None]]:
        """The schedd asks for no negotiation after a requeue, and looks at its release rules once a minute."""
        views, now_s = self.states({errand.job for errand in errands}), time.time()
        found = ((errand, views[errand.job]) for errand in errands if errand.job in views)
        states = {errand: view.state for errand, view in found if (view.run, view.owner) == (errand.run, errand.owner)}
        held = [errand for errand, state in states.items() if state in ("held", "retained") and not errand.sent]
        for errand in held:
            if errand.step and states[errand] == "held":
                self._repeat_verdict(errand, views[errand.job])
            elif not errand.step and views[errand.job].limit:
                self._repeat_count(errand, views[errand.job])
        if any(errand.step != "retain" for errand in held):
            rule = setting(self._door, "SYSTEM_PERIODIC_RELEASE_Mulligan") or "false"
            self._door.change(["condor_release", "-constraint", rule], "go on with its policy", nothing="Couldn't find")
        queued = [errand for errand, state in states.items() if state == "queued"]
        fresh = [errand for errand in queued if not errand.pending_s]
        if (retries := [errand.job for errand in fresh if not errand.second_opinion]) and self._has_one_worker():
            self._avoid_until(retries, 0, "there is no other host")
        opinions = [errand.job for errand in fresh if errand.second_opinion]
        self._avoid_until(opinions, int(now_s) + SECOND_OPINION_WAIT_S, "have it wait for another host")
        # A requeue gives up the claim, and the startd takes some seconds to offer that slot again.
        freed = {errand for errand in errands if errand.second_opinion and now_s < errand.since_s + _OFFERED_BY_S}
        if queued or freed:
            self._door.change(["condor_reschedule"], "run it again without delay")
        for errand in errands:
            state, age_s = states.get(errand), now_s - errand.since_s
            if state == "queued" and age_s < AVOID_HOST_S + 5:
                yield replace(errand, pending_s=now_s), min(max(1, age_s / 2), 8)
            elif state == "running" and age_s < _LEAVE_WITHIN_S:
                yield errand, max(0.3, age_s / 10)
            elif state in ("held", "retained") and not errand.sent:
                yield replace(errand, sent=True, limit=views[errand.job].limit), 0.1
            else:
                yield errand, 1 if errand in freed else None

    def reasons(self) -> dict[str, str]:
        """By the slots that are always there: a dynamic slot's ad can be stale."""
        argv = ["condor_status", "-constraint", "DynamicSlot =!= true && Offline =!= true"]
        rows = query(self._door, argv, ["splitSlotName(Name)[1]", f'string({REASON} ?: "")'])
        return {name.lower(): reason for name, reason in rows}

    def can_run_elsewhere(self, job: str, host: str) -> bool:
        from .choice import can_run_elsewhere  # here, because a login host need not have the bindings

        return can_run_elsewhere(self._door, job, host)

    def put_back(self, job: str, host: str, why: str) -> None:
        edits = (f"{AVOID}={quote(host)}", f"{AVOID_UNTIL}={int(time.time()) + SECOND_OPINION_WAIT_S}")
        self._door.change(["condor_qedit", job, *edits], "keep it off that host")
        self._door.change(["condor_release", job], why)

    def spool_file(self, job: str) -> str:
        cluster, proc = map(int, job.split("."))
        return f"{self._spool.get()}/{cluster % 10000}/{proc % 10000}/cluster{cluster}.proc{proc}.subproc0/{ARCHIVE}"

    def annotate(self, job: str, text: str) -> None:
        self._door.change(["condor_qedit", job, "HoldReason", quote(text)], "tell its owner")

    def is_ours(self, schedd: str) -> bool:
        return schedd.lower() == self._name.get()

    def stand_ins(self) -> Collection[str]:
        dump = ""
        with suppress(NoAnswer):  # a lease host need not have HTCondor
            dump = self._door.read(["condor_config_val", "-expand", "-dump", "_USER"])
        return {"nobody", *re.findall(r"^(?:STARTER\.)?(?:SLOT\w+|NOBODY_SLOT)_USER *= *(\S+)", dump, re.I | re.M)}

    def runs_here(self, job: str) -> bool:
        """A running job's scratch is in its sandbox, so none in mulligan's own folder is in use."""
        return False

    def _repeat_verdict(self, errand: Errand, view: JobView) -> None:
        """When a transfer fails, the starter never sends what the runner told it."""
        cluster, proc = errand.job.split(".")
        job = f"ClusterId == {cluster} && ProcId == {proc} && JobCurrentStartDate == {errand.run}"
        edits = {
            NEXT: quote(errand.step),
            RUN: errand.run,
            FAILURES: number(view.note) + max(0, errand.next_attempt - view.attempt),
            AVOID: "splitSlotName(LastRemoteHost)[1]",
            AVOID_UNTIL: int(time.time()) + AVOID_HOST_S if errand.step == "requeue" else 0,
        }
        argv = ["condor_qedit", "-constraint", f"{job} && JobStatus == 5 && {TRANSFER_HOLD}"]
        with suppress(NoAnswer):  # it fails alike when the hold is someone else's
            self._door.change([*argv, *(f"{name}={value}" for name, value in edits.items())], "go on with its policy")

    def _repeat_count(self, errand: Errand, view: JobView) -> None:
        """At a hold for a limit, the starter drops the count of this run's restarts in place."""
        if (lost := errand.next_attempt + 1 - view.attempt) > 0:
            argv = ["condor_qedit", errand.job, f"{FAILURES}={number(view.note) + lost}"]
            with suppress(NoAnswer):  # it has been removed
                self._door.change(argv, "count its failed attempts")

    def _avoid_until(self, jobs: Sequence[str], until_s: int, why: str) -> None:
        for batch in _batches(jobs):
            with suppress(NoAnswer):  # one has been removed
                self._door.change(["condor_qedit", *batch, f"{AVOID_UNTIL}={until_s}"], why)

    def _has_one_worker(self) -> bool:
        def other_than(host: str) -> str:
            argv = ["condor_status", "-limit", "1", "-constraint", f"Machine != {quote(host)}", "-af", "Machine"]
            return self._door.read(argv).strip()

        return not other_than(other_than(""))

    def _read_name(self) -> str:
        """As the schedd makes it, for GlobalJobId."""
        host, name = (setting(self._door, knob).lower() for knob in ("FULL_HOSTNAME", "SCHEDD_NAME"))
        is_host = name in ("", host, host.partition(".")[0])
        return host if is_host else name + host * name.endswith("@") if "@" in name else f"{name}@{host}"

    def _views(self, ids: Sequence[str]) -> list[JobView]:
        rows = query(self._door, condor_q_by_id(ids), list(_COLUMNS.values()))
        return [_view({name: value for name, value in zip(_COLUMNS, row, strict=True) if value}) for row in rows]


def _batches(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[at : at + _AT_ONCE] for at in range(0, len(ids), _AT_ONCE)]


def _view(ad: Row) -> JobView:
    state = "retained" if ad.get("retained") == "true" else _STATES.get(ad["jobstatus"], "running")
    return JobView(
        job=ad["job"],
        owner=ad.get("owner", ""),
        state=state,
        detail=ad.get("remotehost" if state == "running" else "holdreason", "") if state != "queued" else "",
        standing=standing_of(ad),
        attempt=attempt_of(ad),
        group=ad.get("acctgroup", ""),
        watched=MARK.lower() in ad,
        note=ad.get(FAILURES.lower(), ""),
        run=number(ad.get("jobcurrentstartdate", "")),
        limit=_LIMITS.get(ad.get("holdcode", ""), ""),
        unlaunched=ad.get("holdcode") in _LAUNCH_HOLDS and MARK.lower() in ad,
    )
