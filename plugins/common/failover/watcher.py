"""The watcher: it decides what becomes of the jobs on a worker that has fallen silent."""

import logging
import uuid
from collections.abc import Callable

from msgspec.structs import replace

from .. import audit
from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..calls.switch import Switchboard
from ..errors import NoAnswer
from ..policy.records import Run, Scene, Stage, Terms, Verdict, show_jobs
from ..policy.timing import Limits, hold_after_s
from ..policy.verdicts import Leave, Move, judge_death, judge_silence
from ..scheduler import Queue
from .follow_up import FollowUp, announce_loss
from .probe import Answer, Prober
from .roster import NEVER, PROBE_AFTER_S, Reboot, Roster, Silence
from .store import Store

_LEAST_PROBING_S = 0.3
"""So that a slow answer is heard, even when the watcher was late to begin."""
_PROBES_A_SECOND, _LOOKS_A_SECOND = 100, 10
"""In all, for what is not due. A thousand silent hosts must swamp neither this process nor the scheduler."""
_BRAKE_SAID_S = 600
_FORGET_AFTER_S = 3600
"""A guard that comes back later publishes its terms again."""


class Watcher:
    def __init__(
        self,
        *,
        limits: Limits,
        observe: bool,
        roster: Roster,
        queue: Queue,
        store: Store,
        prober: Prober,
        board: Switchboard,
        now: Callable[[], float],
        name: str = "",
        shares_hosts: bool = False,
        leading: Callable[[], bool] = lambda: True,
        would_move: Callable[[str, Terms, Move], None] = lambda *_: None,
    ) -> None:
        """With `shares_hosts`, other watchers have queues of their own on the same workers."""
        self._name, self._signature, self._leading = name, name if shares_hosts else "", leading
        self._limits, self._observe = limits, observe
        self._roster, self._queue, self._store, self._prober, self._now = roster, queue, store, prober, now
        self._board, self._would_move = board, would_move
        self.follow_up = FollowUp(limits, roster, queue, store, prober, now, board.is_paused)
        self._polled = False
        self._braked_s = self._turn_s = -NEVER

    def attend(self, name: str) -> float:
        """Do what this host needs next, and return the seconds until it needs more. Every step can be repeated."""
        if reboot := self._roster.reboot(name):
            self._take_proof_of_death(name, reboot)
        again_s = min(self.follow_up.step(name, self._leading()), self._roster.save_answers())
        if silence := self._roster.silence(name):
            return min(again_s, self._watch(name, silence))
        self._prober.forget(name)
        return again_s

    def declare_lost(self, name: str) -> str:
        """On an admin's word. A host that shows any sign of life is refused."""
        if self._board.is_paused():
            raise NoAnswer(f"mulligan is paused {self._board.switch.note}. Run `mulligan unpause` first")
        record, scene = self._store.read(name), self._queue.look(name)
        if not (record.terms and record.terms.address):
            raise NoAnswer(f"no guard is armed on a worker named {name}, so mulligan cannot check that it is off")
        if record.lease or self._prober.knock(record.terms.address, record.terms.port) is not Answer.NONE:
            raise NoAnswer(f"{name} still answers, so its jobs may run. Power it off first")
        verdict = judge_death(scene, "an admin says so")
        if isinstance(verdict, Leave):
            return f"nothing to do for {name}: {verdict.reason}"
        if not self._leading():
            return "another watcher leads"
        if runs := tuple(_unnamed(list(verdict.runs), self._forced(name))):
            decided = self._verdict(name, record.terms.boot_id, runs, verdict.reason, scene, proved=True)
            if not self._store.decide(decided, record.revision):
                raise NoAnswer(f"{name} has just come back, or etcd is full")
            announce_loss(decided)
        return f"moving {show_jobs(verdict.runs)} off {name}"

    def hold_out_of_touch(self) -> None:
        """Order a freeze where the scheduler's own timer is about to requeue a job."""
        lost, now_s = self._queue.out_of_touch(), self._now()
        keys = [(name, run.job, run.number) for name, runs in lost.items() for run in runs]
        # What the first poll finds may have been out of touch for long.
        first_s, self._polled = now_s if self._polled else -NEVER, True
        known_s = self.follow_up.out_of_touch_s
        since_s = self.follow_up.out_of_touch_s = {key: known_s.get(key, first_s) for key in keys}
        for name, runs in lost.items():
            record = self._roster.record(name)
            due = [
                run
                for run in _unnamed(runs, list(record.verdicts))
                if not run.pinned and now_s - since_s[name, run.job, run.number] >= hold_after_s(run.timer_s)
            ]
            if due and record.terms and not record.terms.unarmed and not self._observe and self._acts():
                self._hold(name, record.terms, due)

    def _acts(self) -> bool:
        return self._leading() and not self._board.is_paused()

    def _take_proof_of_death(self, name: str, reboot: Reboot) -> None:
        """It came back within the wait. HTCondor would still wait out the lease, and Slurm would keep it out."""
        if not self._observe and self._acts():
            runs = _unnamed([run for run in reboot.runs if not run.pinned], self._forced(name))
            id, boot_id = f"rebooted-{reboot.old_boot_id}{self._signature}", reboot.old_boot_id
            verdict = Verdict(id, name, boot_id, tuple(runs), Stage.ASKED, "it has rebooted", rebooted=True)
            self._store.create(replace(verdict, watcher=self._signature))
            audit.record("rebooted", f"{name} has rebooted, with {verdict.labels} left to move")
        self._roster.forget_reboot(name)

    def _forced(self, name: str) -> list[Verdict]:
        return [verdict for verdict in self._roster.verdicts(name) if verdict.forced]

    def _hold(self, name: str, terms: Terms, runs: list[Run]) -> None:
        if self._prober.accepts(terms.address, terms.port):
            return  # the scheduler will find it again at its next try
        for run in runs:
            id, reason = f"held-{run.job}-{run.number}", "the scheduler cannot reach it"
            verdict = Verdict(id, name, terms.boot_id, (run,), Stage.HELD, reason, forced=False)
            self._store.create(replace(verdict, watcher=self._signature))
        audit.record("held", f"{name}: freezing {show_jobs(tuple(runs))} ahead of the scheduler's timer")

    def _watch(self, name: str, silence: Silence) -> float:
        terms, probed_s = silence.record.terms, self._now()
        assert terms
        if (early_s := silence.since_s + PROBE_AFTER_S - probed_s) > 0:
            return early_s
        if self._prober.probe(name, terms.address, terms.port) is not Answer.NONE:
            if self._roster.note_answer(name, silence):
                audit.record("waiting", f"{name} answers, so it is left to the scheduler until its guard is back")
            return 0
        self._roster.note_no_answer(name)
        if silence.probing_since_s == NEVER:
            silence.probing_since_s, silence.next_look_s = probed_s, probed_s + _LEAST_PROBING_S
        silence_s = probed_s - silence.since_s
        probe_in_s = max(0.2, silence_s / 20, self._roster.count_silent() / _PROBES_A_SECOND)
        if not self._acts():
            return max(0.5, probe_in_s)
        if probed_s >= silence.next_look_s and not self._queue_for_a_look(silence):
            self._judge(name, terms, silence, silence_s)
        if self._roster.intent(name):
            return 0
        return min(silence.next_look_s - self._now(), probe_in_s)

    def _queue_for_a_look(self, silence: Silence) -> bool:
        """Under the brake nothing is due for minutes, so first looks take turns. Whether this one has to wait."""
        first, silence.looked = not silence.looked, True
        if not first or silence.proof or not self._roster.brake_is_on(silence):
            return False
        silence.next_look_s = self._turn_s = max(self._turn_s + 1 / _LOOKS_A_SECOND, self._now())
        return silence.next_look_s > self._now()

    def _judge(self, name: str, terms: Terms, silence: Silence, silence_s: float) -> None:
        scene, brake = self.follow_up.look(name), self._roster.brake_is_on(silence)
        self._roster.note_runs(name, silence, () if scene.excuse else scene.runs)
        if silence_s > _FORGET_AFTER_S and not scene.runs and not self._roster.verdicts(name):
            self._store.leave(name)
        if self._observe and terms.observe:
            terms = replace(terms, unarmed="")
        if self._name in terms.unprobed:
            terms = replace(terms, unarmed=terms.unarmed or "this watcher has never reached it")
        if self._board.doubts(terms):
            terms = replace(terms, unarmed=terms.unarmed or "it has not been heard since the pause")
        if brake and self._now() > self._braked_s + _BRAKE_SAID_S:
            self._braked_s = self._now()
            audit.record(
                "brake", text := "many hosts are silent at once, so their jobs wait for max_wait", logging.ERROR
            )
            silent = sorted(self._roster.silent_hosts())
            evidence = f"{len(silent)} of {self._roster.count_guards()} are silent: {', '.join(silent[:20])}"
            step = "Check their switch. If one is known to be off: mulligan host lost NAME"
            raise_alert(Alert("brake", "the cluster", text, (evidence,), step))
        if scene.excuse:
            self._roster.losses.note_return(name, 0)  # a cloud node's name may come back on another machine
        if proof := silence.proof:
            verdict = judge_death(scene, proof)
        else:
            verdict = judge_silence(terms, scene, silence_s, self._queue.whole_host, self._limits, brake)
        # A job can still be sent to a dead host, and one that pins a host can end.
        crowd_s = self._roster.count_silent() / _LOOKS_A_SECOND
        look_at_s = silence_s + max(min(silence_s / 10, 30), 0.5, crowd_s)
        if isinstance(verdict, Leave):
            if scene.runs:
                _say(name, silence, verdict.reason + (" (many hosts are silent at once)" if brake else ""))
            look_at_s = verdict.due_s or look_at_s
        elif self._observe:
            _say(name, silence, f"would move {show_jobs(verdict.runs)}")
            self._would_move(name, terms, verdict)
        elif runs := _unnamed(list(verdict.runs), self._forced(name)):
            intent = self._verdict(name, terms.boot_id, tuple(runs), verdict.reason, scene, proved=bool(proof))
            self._roster.intend(intent, silence)
        if proof == silence.proof:
            silence.next_look_s = silence.since_s + min(look_at_s, silence_s + max(silence_s, crowd_s))

    def _verdict(self, name: str, boot_id: str, runs: tuple[Run, ...], why: str, scene: Scene, proved: bool) -> Verdict:
        verdict = Verdict(uuid.uuid4().hex, name, boot_id, runs, Stage.DECIDED, why, scene.site_reason)
        return replace(verdict, proved=proved, watcher=self._signature)


def _unnamed(runs: list[Run], verdicts: list[Verdict]) -> list[Run]:
    named = {(run.job, run.number) for verdict in verdicts for run in verdict.runs}
    return [run for run in runs if (run.job, run.number) not in named]


def _say(name: str, silence: Silence, text: str) -> None:
    if text != silence.said:
        silence.said = text
        audit.record("waiting", f"{name}: {text}")
