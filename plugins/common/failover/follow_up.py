"""Sees each verdict through: into etcd, then the requeue, the restart and the host's return to service.

etcd holds the stage that a verdict has reached, so a watcher that crashes takes up the work where it was.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from .. import audit
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..durations import show_duration
from ..errors import NoAnswer
from ..policy.records import HostRecord, Run, Scene, Stage, Verdict
from ..policy.timing import BRAKE_SHARE, Limits, stay_out_s
from ..scheduler import Queue
from .probe import Prober
from .roster import NEVER, Roster
from .store import Store

UNGUARDED_RETURN_S = 60
"""A host that answers for this long, with no guard to clear it, is the scheduler's again."""
_HASTEN_FOR_S = 300
_FRESH_S = 0.25
_REGISTER_S = 3
"""The scheduler reacts to a reboot only when the host's daemon has registered."""


class _Progress(Struct):
    """Only saves repeating a step."""

    since_s: float
    hastened: bool = False
    answering_since_s: float = NEVER
    readmitted: bool = False
    back_since_s: float = NEVER


def announce_loss(verdict: Verdict) -> None:
    host = verdict.host
    audit.record("verdict", f"{host} is lost ({verdict.reason}): moving {verdict.labels}", logging.WARNING)
    step = f"It returns by itself once it is up. To keep it out then: mulligan host disable {host}"
    raise_alert(Alert("host-lost", host, f"{host} is lost: moving {verdict.labels}", (verdict.reason,), step))


class FollowUp:
    def __init__(
        self,
        limits: Limits,
        roster: Roster,
        queue: Queue,
        store: Store,
        prober: Prober,
        now: Callable[[], float],
        is_paused: Callable[[], bool],
    ) -> None:
        self._limits, self._is_paused = limits, is_paused
        self._resting: set[str] = set()
        self._roster, self._queue, self._store, self._prober, self._now = roster, queue, store, prober, now
        self._progress: dict[str, _Progress] = {}
        self._judged: dict[str, tuple[Scene, float]] = {}
        self.out_of_touch_s: dict[tuple[str, str, int], float] = {}
        """Since when the scheduler has missed a run, by host, job and number."""

    def step(self, name: str, leading: bool) -> float:
        """Returns the seconds until the next step."""
        intent = self._roster.intent(name)
        if not (intent or self._roster.verdicts(name) or self._roster.record(name).verdicts):
            return NEVER
        if intent and self._store.decide(*intent):
            announce_loss(intent[0])
        record = self._store.read(name)
        self._roster.settle(name, record.verdicts)
        if not leading:
            return 1 if record.verdicts else NEVER
        if self._is_paused():
            return self._withdraw_holds(name, record)
        pending = [verdict for verdict in record.verdicts if verdict.stage in (Stage.HELD, Stage.DECIDED)]
        judged = self._fresh_scene(name) if intent and [v.id for v in pending] == [intent[0].id] else None
        self._judged.pop(name, None)
        scene = (judged or self._queue.look(name)) if pending else Scene(())
        steps_s = [self._drop(v, scene) if v in pending else self._hasten(v) for v in record.verdicts]
        again_s = min(steps_s, default=NEVER)
        return self._take_back(name, record) if record.verdicts and again_s == NEVER else again_s

    def look(self, name: str) -> Scene:
        """To judge a host by. In a long queue a look is slow, so one also serves the steps that follow it at once."""
        if not (scene := self._fresh_scene(name)):
            self._judged[name] = (scene := self._queue.look(name), self._now())
        return scene

    def keep_away(self) -> None:
        """Tell the scheduler which hosts to send nothing to. Doing it during the wait saves a second after it."""
        out = {v.host for v in self._roster.verdicts() if v.forced and not self._progress_of(v).readmitted}
        self._queue.keep_away(out if self._is_paused() else out.union(self._roster.silent_hosts()))

    def _fresh_scene(self, name: str) -> Scene | None:
        scene, seen_s = self._judged.get(name, (None, -NEVER))
        return scene if self._now() < seen_s + _FRESH_S else None

    def _withdraw_holds(self, name: str, record: HostRecord) -> float:
        """All that a pause leaves to do. It changes nothing in the scheduler, and can only thaw a job."""
        held = [verdict for verdict in record.verdicts if verdict.stage is Stage.HELD]
        return min((self._drop(verdict, self._queue.look(name)) for verdict in held), default=NEVER)

    def _drop(self, verdict: Verdict, scene: Scene) -> float:
        progress, running = self._progress_of(verdict), verdict.still_running(scene)
        if running and verdict.stage is Stage.HELD:
            if any((verdict.host, run.job, run.number) in self.out_of_touch_s for run in running):
                return 2
            # That poll may not have run yet. And a run also leaves it by being requeued, so look again afterwards.
            lost = Scene(tuple(self._queue.out_of_touch().get(verdict.host, ())))
            if verdict.still_running(lost) or not verdict.still_running(self._queue.look(verdict.host)):
                return 2
            self._remove(verdict)
            audit.record("withdrawn", f"{verdict.host}: the scheduler reaches {verdict.labels} again")
            return 0
        if running:
            self.keep_away()
            self._hold_host_crashers(verdict.host, running)
            self._queue.drop(verdict, scene)
            if verdict.still_running(self._queue.look(verdict.host)):
                return min(self._now() - progress.since_s, 5) / 2
        progress.since_s = self._now()
        if verdict.runs:
            audit.record("requeued", f"the scheduler has taken {verdict.labels} off {verdict.host}")
        self._store.update(replace(verdict, stage=Stage.DROPPED))
        return 0

    def _hold_host_crashers(self, name: str, runs: list[Run]) -> None:
        for run, hosts in self._roster.losses.note_runs(name, [run for run in runs if not run.ending]).items():
            if len(hosts) >= self._limits.max_lost_hosts:
                why = f"{len(hosts)} hosts were lost while it ran ({', '.join(hosts)}), so it may be what crashes them"
                with suppress(NoAnswer):  # the others must move in any case
                    self._queue.hold(run, why)
                    self._roster.losses.forget_job(run.job)
                    audit.record("job-held", f"job {run.label} is held: {why}", logging.WARNING)
                    step = f"{self._queue.release_command} {run.label}"
                    raise_alert(Alert("job-held", run.label, f"job {run.label} is held", (why,), step, run.owner))

    def _hasten(self, verdict: Verdict) -> float:
        if verdict.stage is Stage.ASKED:
            return NEVER
        progress = self._progress_of(verdict)
        since_drop_s = self._now() - progress.since_s
        if verdict.forced and verdict.runs and not progress.hastened and since_drop_s < _HASTEN_FOR_S:
            progress.hastened = self._queue.hasten(verdict, since_drop_s)
            if not progress.hastened:
                return min(max(since_drop_s / 2, 0.25), 1)
        if verdict.rebooted and since_drop_s < _REGISTER_S:
            return _REGISTER_S - since_drop_s
        return NEVER

    def _take_back(self, name: str, record: HostRecord) -> float:
        if any(verdict.stage is not Stage.CLEARED for verdict in record.verdicts):
            return self._take_back_unguarded(name, record)
        lost_s = min(self._progress_of(verdict).since_s for verdict in record.verdicts)
        losses, forced = self._roster.losses.earlier(name, lost_s), any(v.forced and v.runs for v in record.verdicts)
        if forced and (left_s := self._rest_s(name, record, losses)) > 0:
            return min(left_s, 5)
        self._resting.discard(name)
        for verdict in record.verdicts:
            self._queue.readmit(verdict)
        for verdict in record.verdicts:
            self._remove(verdict)
        self._roster.losses.note_return(name, losses + forced)
        audit.record("returned", text := f"{name} is back, and its old copies are gone")
        if forced:
            raise_alert(Alert("host-back", name, text, undo=f"mulligan host disable {name}"))
        return 0

    def _rest_s(self, name: str, record: HostRecord, losses: int) -> float:
        """What is left of the time for which a host has to stay up before it gets jobs again."""
        rest_s, progress = stay_out_s(losses, self._limits), self._progress_of(record.verdicts[0])
        # Many that flap together have a cause in common, and keeping them all out would stop the cluster.
        if len(self._resting - {name}) >= max(1, BRAKE_SHARE * self._roster.count_guards()):
            rest_s = 0
        if rest_s and name not in self._resting:
            self._resting.add(name)
            text = f"{name} is back, but was lost {losses + 1} times. It stays out for {show_duration(rest_s)}"
            audit.record("flapping", text, logging.WARNING)
        if progress.back_since_s == NEVER or self._roster.silence(name):
            progress.back_since_s = self._now()
        dropped_s = max(self._progress_of(verdict).since_s for verdict in record.verdicts)
        return max(progress.back_since_s + rest_s, dropped_s + self._queue.in_flight_s) - self._now()

    def _take_back_unguarded(self, name: str, record: HostRecord) -> float:
        """The verdicts stay, so that a guard that comes later still kills what they name."""
        out = [verdict for verdict in record.verdicts if not self._progress_of(verdict).readmitted]
        if not out:
            return NEVER
        silence = self._roster.silence(name)
        silent = silence is not None and silence.probing_since_s < NEVER
        answers = not silent and (not record.terms or self._prober.accepts(record.terms.address, record.terms.port))
        for verdict in out:
            progress = self._progress_of(verdict)
            progress.answering_since_s = min(progress.answering_since_s, self._now()) if answers else NEVER
            if self._now() - progress.answering_since_s >= UNGUARDED_RETURN_S:
                self._queue.readmit(verdict)
                progress.readmitted = True
                text = f"{name} is back, but no guard has cleared {verdict.labels}"
                audit.record("returned", text, logging.WARNING)
                raise_alert(Alert("host-back", name, text, undo="Start mulligan there, and run mulligan doctor"))
        return 10

    def _remove(self, verdict: Verdict) -> None:
        self._store.remove(verdict)
        self._progress.pop(verdict.id, None)

    def _progress_of(self, verdict: Verdict) -> _Progress:
        return self._progress.setdefault(verdict.id, _Progress(self._now()))
