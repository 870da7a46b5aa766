"""What follows when a Worker's streak reaches the limit.

The Worker takes itself out. If evidence has yet to come it is only a suspect, and since a disabled Worker may get no
events, house cleaning then convicts or releases it.
"""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypedDict

from ..common.policy.attempts import SECOND_OPINION_WAIT_S
from ..common.policy.blame import BY_HAND, DISABLED, SUSPECT, Judgement, Strike, judge_host, most_disabled
from .evidence import JobRecord
from .folder import PATIENCE_S
from .ledger import Count
from .share import HAND, Mark, Share, read_marks, write_marks
from .workers import Workers

if TYPE_CHECKING:
    from ..common.policy.rules import Rules

_SETTLE_S = 300
"""A Worker claims its slot before it disables itself, so a new slot is not yet a stale one."""


class Farm(TypedDict):
    """What the plugin knows of mulligan.yaml. `install` writes it into the plugin's entry file."""

    observe: bool
    rule: str
    limit: int
    max_disabled: str
    second_opinions: bool
    alerts: bool
    rules: "Rules"
    shared_dir: str
    state_dirs: dict[str, str]
    """By `sys.platform`."""


class Trial:
    def __init__(self, workers: Workers, share: Share, farm: Farm, log: Callable[[str], None]) -> None:
        self._workers, self._share, self._farm, self._log = workers, share, farm, log

    def hold(self, last: Mark, count: Count) -> Judgement | None:
        """On the Worker, after this error. Returns the judgement if it goes out."""
        worker, now_s = last.worker, last.time_s
        count.clear(min(now_s, self._share.cleared_s(worker)) if self._workers.standing(worker)[0] else now_s)
        labels = ((strike.ended_s, *strike.job.partition(":")) for strike in count.streak.strikes)
        errors = [last._replace(time_s=time_s, job=job, task=task) for time_s, job, _, task in labels]
        judgement, awaited = self._judge(errors, [strike.owner for strike in count.streak.strikes], {})
        convicted, observe = judgement.step == "disable", self._farm["observe"]
        if not convicted and (judgement.step == "serve" or observe or awaited <= set(count.waited_for)):
            self._log(f"{worker} stays in: {judgement.reason}")
            return None
        count.case = "" if observe else self._claim_slot(errors, convicted, now_s)
        if count.case and self._take_out(errors, judgement, was=""):
            count.waited_for = sorted(awaited.union(count.waited_for))
            return judgement
        why = "mulligan only observes" if observe else "hosts.max_disabled is reached, or no other host is left"
        self._log(f"{worker} stays in, as {why}: {judgement.reason}")
        if convicted and not (count.told or count.case):
            count.told = True
            self.alert("observed" if observe else "capped", errors)
        return None

    def clean_house(self) -> None:
        """What does not fit in its time is left to the next one."""
        end_s, now_s, records = time.monotonic() + PATIENCE_S, time.time(), dict[str, JobRecord]()
        orders, names = self._share.open_orders(now_s), self._share.out.names()
        ordered = {order.worker for order in orders}
        cases = (partial(self._review, name, ordered, records, now_s) for name in random.sample(names, len(names)))
        obeying = (partial(self.obey, order) for order in orders)
        for chore in chain[Callable[[], object]](obeying, cases, self._share.sweep(now_s)):
            try:
                chore()
            except Exception as error:  # one bad order or case must not keep the suspects out
                self._log(f"skipped a part of house cleaning: {error!r}")
            if time.monotonic() > end_s:
                return

    def obey(self, order: Mark) -> None:
        if order.what == "enable":
            done = self._workers.enable(order.worker)
        elif done := self._workers.disable(order.worker, BY_HAND + self._share.orders.read(str(order)).decode()):
            self._share.out.remove(case := HAND + order.worker.lower())
            write_marks(self._share.out, case, [order])
        if not done:
            self._log(f"{order.worker} was disabled by someone else, so the order to {order.what} it is dropped")
        self._share.notes.create(str(order._replace(what="obeyed")))

    def alert(self, what: str, errors: Sequence[Mark]) -> None:
        try:
            if self._farm["alerts"]:
                write_marks(self._share.alerts, str(Mark(time.time(), errors[-1].worker, what)), errors)
        except OSError as error:
            self._log(f"no alert is sent for that: {error}")

    def _review(self, name: str, ordered: set[str], records: dict[str, JobRecord], now_s: float) -> None:
        """Only Deadline is believed about whether the Worker is out, and why."""
        errors = read_marks(self._share.out, name)
        worker = errors[-1].worker if errors else ""
        reason = worker and self._workers.standing(worker)[1]
        if reason.startswith(SUSPECT) and not name.startswith(HAND):
            self._decide(name, errors, reason, records, now_s)
        elif not reason.startswith(BY_HAND if name.startswith(HAND) else DISABLED) and (
            worker in ordered or now_s - self._share.out.status(name).st_mtime > _SETTLE_S
        ):
            self._share.out.remove(name)

    def _decide(self, name: str, errors: list[Mark], reason: str, records: dict[str, JobRecord], now_s: float) -> None:
        judgement, _ = self._judge(errors, [""] * len(errors), records)
        wanted = self._farm["rule"] == "evidence" and not self._farm["observe"]
        if wanted and judgement.step == "disable":
            self._take_out(errors, judgement, was=reason)
        elif not wanted or judgement.step == "serve" or abs(now_s - errors[-1].time_s) > SECOND_OPINION_WAIT_S:
            why = judgement.reason if judgement.step == "serve" else f"{judgement.reason}, but no evidence has come"
            self._workers.release(errors[-1].worker, why)
            self._share.out.remove(name)

    def _judge(
        self, errors: Sequence[Mark], owners: Sequence[str], records: dict[str, JobRecord]
    ) -> tuple[Judgement, set[str]]:
        """Also the jobs in which a task has yet to be tried elsewhere. It adds what it reads to `records`."""
        for job in {error.job for error in errors} - records.keys():
            records[job] = JobRecord(self._share.evidence_of(job))
        strikes = [Strike(f"{e.job}:{e.task}", owner, e.time_s) for e, owner in zip(errors, owners, strict=True)]
        if len({strike.job for strike in strikes}) < len(strikes):
            # A frame that no one else has tried may be a bad one, and trying it again is no word from one more user.
            strikes = [replace(strike, owner="") for strike in strikes]
        evidence, plain = [records[error.job].about(error) for error in errors], self._farm["rule"] == "plain"
        awaited = {error.job for error, known in zip(errors, evidence, strict=True) if known.elsewhere == "waiting"}
        return judge_host(strikes, evidence, self._farm["limit"], plain, probe=""), awaited

    def _claim_slot(self, errors: Sequence[Mark], convicted: bool, now_s: float) -> str:
        """A suspect needs a Worker on another host to stay in, to try its tasks."""
        register = self._share.register(now_s)
        most = most_disabled(self._farm["max_disabled"], len(register))
        if not convicted:
            most = min(most, sum(other.host != errors[-1].host for other in register.values()))
        return self._share.claim_slot(errors, most)

    def _take_out(self, errors: Sequence[Mark], judgement: Judgement, was: str) -> bool:
        worker, convicted = errors[-1].worker, judgement.step == "disable"
        if not self._workers.disable(worker, reason := (DISABLED if convicted else SUSPECT) + judgement.reason, was):
            return False
        self._log(f"{worker} is {reason.removeprefix('mulligan: ')}")
        if convicted:
            self.alert("disabled", errors)
            self._share.notes.create(str(Mark(errors[-1].time_s, worker, "convicted")))
        return True
