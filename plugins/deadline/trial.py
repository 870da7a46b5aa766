"""What follows when a Worker's streak reaches the limit.

Only evidence disables it, and only the Worker itself does that. Until evidence comes it is a suspect: it stays enabled,
and is barred from the jobs that it failed. So nothing has to run, or be reachable, to bring a suspect back.
"""

import random
import time
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypedDict

from ..common.policy.blame import BY_HAND, DISABLED, Judgement, Strike, judge_host, most_disabled
from .evidence import JobRecord
from .folder import PATIENCE_S
from .ledger import Count
from .share import HAND, Mark, Share, claim_slot, read_marks, write_marks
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

    def hold(
        self, worker: str, host: str, count: Count, now_s: float, at_hand: Set[str]
    ) -> tuple[Sequence[Strike], set[str]]:
        """On the Worker. Returns the failures to make good, and for a suspect the jobs `at_hand` to bar it from."""
        count.clear(self._share.enabled_s(worker, now_s))
        labels = ((strike.ended_s, *strike.job.partition(":")) for strike in count.streak.strikes)
        errors = [Mark(time_s, worker, "error", task, host, job) for time_s, job, _, task in labels]
        judgement, awaited = self._judge(errors, [strike.owner for strike in count.streak.strikes])
        if judgement.step == "disable":
            return judgement.eaten if self._take_out(errors, judgement.reason, count, now_s) else (), set()
        if judgement.step == "serve" or self._farm["observe"]:
            return (), set()
        awaited = awaited.intersection(at_hand).difference(count.barred_from)
        barred = {job for job in awaited if self._may_bar(job, errors[-1], now_s)}
        count.barred_from = [*count.barred_from, *sorted(barred)]
        for job in barred:
            self._log(f"{worker} joins the bad list of job {job} as a suspect: {judgement.reason}")
        return [strike for strike in count.streak.strikes if strike.job.partition(":")[0] in barred], barred

    def clean_house(self) -> None:
        """What does not fit in its time is left to the next one."""
        end_s, now_s = time.monotonic() + PATIENCE_S, time.time()
        orders, names = self._share.open_orders(now_s), self._share.out.names()
        ordered = {order.worker for order in orders}
        cases = (partial(self._review, name, ordered, now_s) for name in random.sample(names, len(names)))
        obeying = (partial(self.obey, order) for order in orders)
        for chore in chain[Callable[[], object]](obeying, cases, self._share.sweep(now_s)):
            try:
                chore()
            except Exception as error:  # one bad order or case must not hold up the others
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

    def _review(self, name: str, ordered: set[str], now_s: float) -> None:
        """Only Deadline is believed about whether the Worker is out, and why."""
        errors = read_marks(self._share.out, name)
        worker = errors[-1].worker if errors else ""
        reason = worker and self._workers.standing(worker)[1]
        if not reason.startswith(BY_HAND if name.startswith(HAND) else DISABLED) and (
            worker in ordered or now_s - self._share.out.status(name).st_mtime > _SETTLE_S
        ):
            self._share.out.remove(name)

    def _judge(self, errors: Sequence[Mark], owners: Sequence[str]) -> tuple[Judgement, set[str]]:
        """Also the jobs in which a task has yet to be tried elsewhere."""
        records = {job: JobRecord(self._share.evidence_of(job)) for job in {error.job for error in errors}}
        strikes = [Strike(f"{e.job}:{e.task}", owner, e.time_s) for e, owner in zip(errors, owners, strict=True)]
        if len({strike.job for strike in strikes}) < len(strikes):
            # A frame that no one else has tried may be a bad one, and trying it again is no word from one more user.
            strikes = [replace(strike, owner="") for strike in strikes]
        evidence, plain = [records[error.job].about(error) for error in errors], self._farm["rule"] == "plain"
        awaited = {error.job for error, known in zip(errors, evidence, strict=True) if known.elsewhere == "waiting"}
        return judge_host(strikes, evidence, self._farm["limit"], plain, probe=""), awaited

    def _may_bar(self, job: str, error: Mark, now_s: float) -> bool:
        """A job keeps a Worker to try its tasks, and loses no more of them than the farm may."""
        register = self._share.register(now_s)
        others = sum(other.host != error.host for other in register.values())
        most = min(others, most_disabled(self._farm["max_disabled"], len(register)))
        return bool(claim_slot(self._share.job_folder(job), [error], most))

    def _take_out(self, errors: Sequence[Mark], reason: str, count: Count, now_s: float) -> bool:
        worker, observe = errors[-1].worker, self._farm["observe"]
        most = most_disabled(self._farm["max_disabled"], len(self._share.register(now_s)))
        if slot := "" if observe else claim_slot(self._share.out, errors, most):
            try:
                count.case = slot if self._workers.disable(worker, DISABLED + reason, unless_out=True) else ""
            finally:
                if not count.case:
                    self._share.out.remove(slot)
            if count.case:
                self._log(f"{worker} is disabled: {reason}")
                self.alert("disabled", errors)
            else:
                count.clear(now_s)  # someone else has it out
        elif not count.told:
            count.told, why = True, "mulligan only observes" if observe else "hosts.max_disabled is reached"
            self._log(f"{worker} stays in, as {why}: {reason}")
            self.alert("observed" if observe else "capped", errors)
        return bool(count.case)
