"""The warden: it takes a worker out of service when the failures in its tally are its own fault.

It changes nothing without the watcher's leave, because only the watcher can see how many hosts are out.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from .. import audit
from ..calls.hearings import Conviction, Hearing, Opinion
from ..config import Hosts
from ..errors import NoAnswer
from ..policy.blame import DISABLED, SUSPECT, Evidence, Judgement, judge_host
from ..policy.opinions import LASTING_S, Standing
from ..scheduler import End, Gate
from .by_hand import obey
from .examination import Examination
from .gatekeeper import Gatekeeper
from .ledger import Ledger
from .petitions import Petitions
from .tally import Tally

LASTING_HERE_S = LASTING_S / 2
"""So that a host's own good jobs speak before a second opinion does."""
TURN_S = 4
"""Twice this and a hearing end before the runner stops waiting, which would cost the job its second opinion."""
_WAIT_S, _LONGEST_WAIT_S = 45, 600
"""How long a suspect takes no jobs while it waits for evidence. That doubles each time that none comes."""
_LOOK_S, _LONGEST_LOOK_S = 0.5, 5


class Warden:
    def __init__(
        self,
        settings: Hosts,
        gate: Gate,
        bench: Petitions,
        probe: Callable[[Iterable[str]], str],
        ledger: Ledger,
        now: Callable[[], float] = time.time,
        briefly: Callable[[Callable[[], None]], None] = lambda work: work(),
    ) -> None:
        """`briefly` does the work that a failed job waits for, and may return before it is done."""
        self._settings, self._gate, self._bench, self._now = settings, gate, bench, now
        self.ledger, self._briefly = ledger, briefly
        self.on_change: Callable[[], None] = lambda: None
        self._acting = threading.RLock()
        self._exam = Examination(probe, settings.max_consecutive_failures, now)
        self._tally = Tally(settings, ledger, self._exam, now, self._forget)
        self._keeper = Gatekeeper(gate, ledger, now, self._stir, self._note_release)
        self._review_at_s = -math.inf
        self._suspect_until_s, self._waits_in_vain = now() + _WAIT_S, 0
        self._convicted = self._stopping = False

    def note_success(self, began_s: float, ended_s: float) -> None:
        if self._tally.add_success(began_s, ended_s):
            self.on_change()

    def note_lasting(self, began_s: float) -> None:
        """For a job that still runs after LASTING_HERE_S."""
        if self._tally.add_lasting(began_s):
            self._stir()

    def hear(self, end: End, may_rerun: bool) -> Opinion:
        """A failed job waits for this, so a suspect has stopped taking jobs before that job's slot is free."""
        if self.ledger.is_disabled or self.ledger.theirs:
            self._in_turn(self._keeper.follow)
        in_a_row = len(self.ledger.streak.strikes) + 1 if end.unlaunched else self._count(end)
        standing: Standing = "suspect" if self.ledger.is_suspect else ""
        standing = "convicted" if self._convicted or self.ledger.closed.startswith(DISABLED) else standing
        opinion = self._bench.hear(Hearing(self._gate.host, end.strike, in_a_row, standing, may_rerun, end.unlaunched))
        if end.unlaunched and opinion.counts:
            self._count(end)
        self._in_turn(self.review)
        return opinion

    def step(self) -> None:
        with self._acting:
            if self._keeper.unsure or (self._is_in_doubt() and self._now() >= self._keeper.follow_at_s):
                self._keeper.follow()
            if self._now() >= self._review_at_s:
                self.review()
            conviction = self.ledger.untold
            if conviction and (self.ledger.is_disabled or not (conviction.disabled and conviction.reason)):
                self._bench.tell(conviction)
                self.ledger.untold = None
                self.on_change()

    def rest_s(self) -> float:
        """Until `step` is next due, unless something changes."""
        follow_at_s = self._keeper.follow_at_s if self._is_in_doubt() else math.inf
        return max(0, min(self._review_at_s, follow_at_s) - self._now())

    def review(self) -> None:
        if self.ledger.is_disabled or self._stopping:
            self._review_at_s = math.inf
            return
        judgement, suspect = self._judge(), self.ledger.is_suspect
        waited = suspect and self._now() > self._suspect_until_s
        # Evidence can come late, and another host can make room under the cap.
        look_s = self.ledger.patience_s(self._now(), _LOOK_S, _LONGEST_LOOK_S) if suspect else _LONGEST_LOOK_S
        self._review_at_s = self._now() + look_s
        if judgement.step == "disable":
            self._convict(judgement)
        elif suspect and (judgement.step == "serve" or waited):
            self._waits_in_vain += waited
            self._open(judgement.reason if not waited else f"{judgement.reason}, but no evidence has come")
        elif judgement.step == "suspect" and not suspect and self.ledger.has_new_strike:
            self._suspect(judgement)
        if judgement.step == "serve" and not self.ledger.closed:
            unprobed = self._exam.running or self._tally.is_probe_due
            self._review_at_s, self._convicted = self._now() + _LOOK_S if unprobed else math.inf, False

    def probe(self) -> None:
        """In a thread of its own: it can take long."""
        if self._tally.is_probe_due:
            self._exam.run()
            with self._acting:
                self._stir()
        elif self._tally.is_probation_due:
            with suppress(NoAnswer):  # it stays due
                self._bench.ask_for_probation()
                self._exam.run()
                if not self._exam.found:
                    self._begin_probation()

    def lift_suspicion(self) -> None:
        """Before the warden stops. No one else would."""
        with self._acting:
            self._stopping = True
            if self.ledger.is_suspect:
                self._open("mulligan stops here")

    def obey(self, reason: str) -> str:
        with self._acting:
            try:
                return obey(self._gate, reason)
            finally:
                self._keeper.follow()

    def _count(self, end: End) -> int:
        in_a_row = self._tally.add_failure(end)
        self._stir()
        return in_a_row

    def _judge(self) -> Judgement:
        strikes = self.ledger.streak.strikes
        evidence = [Evidence()] * len(strikes)
        if len(strikes) >= self._tally.limit:
            with suppress(NoAnswer):
                evidence = self._bench.evidence(strikes)
        return judge_host(strikes, evidence, self._tally.limit, self._settings.rule == "plain", self._exam.found)

    def _suspect(self, judgement: Judgement) -> None:
        if self._bench.ask_leave(self._gate.host, "suspect") and self._keeper.close(SUSPECT + judgement.reason):
            self._suspect_until_s = self._now() + min(_WAIT_S * 2 ** min(self._waits_in_vain, 10), _LONGEST_WAIT_S)
            self._review_at_s = self._now() + _LOOK_S
            audit.record("suspect", f"{self._gate.host} takes no jobs for now: {judgement.reason}", logging.WARNING)

    def _convict(self, judgement: Judgement) -> None:
        if self.ledger.theirs:
            self._convicted = True  # `step` follows the gate until they are done
            return
        host, first = self._gate.host, not self._convicted
        allowed = self._bench.ask_leave(host, "disable")
        if allowed or first:
            self.ledger.untold = Conviction(host, judgement.reason, judgement.eaten, disabled=allowed)
        self._convicted = True
        if allowed and self._keeper.close(DISABLED + judgement.reason, over=(SUSPECT,)):
            audit.record("disabled", f"{host} is disabled: {judgement.reason}", logging.WARNING)
        elif allowed:  # an admin has it out already
            self.ledger.untold = None
        elif self.ledger.closed:
            self._open("too many hosts are disabled already")
        self.on_change()

    def _open(self, why: str) -> None:
        if self._keeper.open():
            audit.record("cleared", f"{self._gate.host} takes jobs again: {why}")
            self._make_room()

    def _begin_probation(self) -> None:
        with self._acting:
            self._keeper.follow()
            if self.ledger.closed.startswith(DISABLED):
                self._bench.ask_for_probation()  # again: a pause may have begun during the probes
                self._open("it has passed its probes, and is on probation")
                self._tally.start_afresh(self.ledger.relapses + 1)
                self.ledger.untold = Conviction(self._gate.host, "", ())
                self.on_change()

    def _note_release(self) -> None:
        self._tally.start_afresh(relapses=0)
        self._make_room()

    def _make_room(self) -> None:
        with suppress(NoAnswer):
            self._bench.ask_leave(self._gate.host, "serve")

    def _forget(self) -> None:
        self._waits_in_vain, self._convicted, self._review_at_s = 0, False, -math.inf

    def _stir(self) -> None:
        self._review_at_s = -math.inf
        self.on_change()

    def _in_turn(self, work: Callable[[], None]) -> None:
        """`step` does it again if it fails."""

        def take_turn() -> None:
            if self._acting.acquire(timeout=TURN_S):
                try:
                    work()
                except (NoAnswer, OSError):
                    self.on_change()
                finally:
                    self._acting.release()

        self._briefly(take_turn)

    def _is_in_doubt(self) -> bool:
        return bool(self.ledger.closed) or self._convicted
