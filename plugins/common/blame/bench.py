"""The watcher's bench: all about blame that spans hosts. It grants second opinions, and caps the hosts that are out."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from ..alerts.alert import Alert
from ..alerts.raising import raise_alert
from ..calls.endpoint import Request
from ..calls.endpoint_server import Route
from ..calls.hearings import Hearing, Opinion
from ..calls.reports import Chore, Errand, Report
from ..config import Config
from ..durations import show_duration
from ..errors import NoAnswer
from ..history.chores import do_as
from ..history.store import History
from ..job_rules import snapshot_of
from ..policy.attempts import allows_second_opinion
from ..policy.blame import Evidence, Strike
from ..policy.opinions import Casebook
from ..policy.rules import rules_for
from ..query_limit import QueryLimit
from ..scheduler import Jobs
from .cap import Cap
from .choices import Choices
from .orders import OrderBook

Given = TypeVar("Given")


class Bench:
    def __init__(
        self,
        config: Config,
        jobs: Jobs,
        history: History,
        plan: Callable[[Errand], None],
        now: Callable[[], float] = time.monotonic,
        is_paused: Callable[[], bool] = lambda: False,
    ) -> None:
        """In a pause failures are still counted, so a bad host is out soon after it."""
        self._settings, self._jobs, self._history, self._plan = config.hosts, jobs, history, plan
        self._site, self._now, self._is_paused = snapshot_of(config), now, is_paused
        self._book = Casebook(config.hosts.max_consecutive_failures)
        self._lock, self._queries = threading.Lock(), QueryLimit(wait_s=3)
        self._cap = Cap(config.hosts.max_disabled, jobs.reasons, now)
        self._choices = Choices(jobs.can_run_elsewhere, self._queries, now)
        self._orders = OrderBook()

    @property
    def routes(self) -> dict[str, Route]:
        return {
            "/hear": self._hear,
            "/evidence": self._evidence,
            "/leave": self._give_leave,
            "/probation": lambda *_: self._refuse_in_a_pause(),
            "/eaten": self._tell_owners,
            "/conviction": self._tell_admins,
            "/order": lambda request, _: self._orders.take(request.host, _given(request.order)),
            "/orders": lambda request, _: self._orders.hand_out(request.host, request.order),
        }

    def note(self, host: str, reports: Iterable[Report]) -> None:
        with self._lock:
            for report in reports:
                last_s = report.ended or report.began
                job = Strike(
                    report.job, report.owner, last_s, int(not report.succeeded), report.many, last_s - report.began
                )
                if report.ended:
                    self._book.note_end(host, job)
                elif report.vouched:
                    self._book.note_start(host, job, self._now())

    def _hear(self, request: Request, _: str) -> Opinion:
        hearing = _given(request.hearing)
        strike = hearing.strike
        may_rerun = hearing.may_rerun and self._settings.second_opinions and not self._is_paused()
        if not self._jobs.is_ours(strike.schedd):
            return Opinion(counts=not hearing.unlaunched)
        if hearing.unlaunched:
            with self._queries:
                views = self._jobs.find(strike.job)
            view = next((v for v in views if (v.job, v.owner, v.run) == (strike.job, strike.owner, strike.run)), None)
            if not (view and view.unlaunched):
                return Opinion(counts=False)
            rules = rules_for(self._site, view.partitions[0], view.group)
            may_rerun &= allows_second_opinion(strike.code, view.standing, rules)
        with self._lock:
            self._book.note_failure(request.host, strike, hearing.standing, self._now())
            why = self._book.why_second_opinion(strike, hearing.in_a_row, hearing.standing) if may_rerun else ""
        if why and not self._choices.has_one(strike.job, hearing.worker):
            return Opinion(note=f"{hearing.worker} may be at fault, but no other host could give a second opinion.")
        with self._lock:  # again: a whole array can be here at once
            if why and (why := self._book.why_second_opinion(strike, hearing.in_a_row, hearing.standing)):
                self._book.note_second_opinion(request.host, strike)
        if why and hearing.unlaunched:
            self._put_back(hearing, why)
        return Opinion(why)

    def _put_back(self, hearing: Hearing, why: str) -> None:
        """No runner began, so the scheduler has already failed or held it."""
        strike, why = hearing.strike, f"{hearing.worker} could not launch it, and {why}"
        report = Report(strike.job, hearing.worker, strike.owner, "", strike.run, 1, strike.ended_s, strike.ended_s)
        self._jobs.put_back(strike.job, hearing.worker, why)
        self._history.add([replace(report, code=strike.code, why=why, next="requeue")], time.time())
        errand = Errand(strike.job, strike.owner, strike.run, hearing.worker, "requeue", 0, time.time())
        self._plan(replace(errand, second_opinion=True))

    def _evidence(self, request: Request, _: str) -> list[Evidence]:
        with self._lock:
            return [self._book.evidence(strike, self._now()) for strike in request.strikes]

    def _give_leave(self, request: Request, _: str) -> bool:
        if request.step != "serve":
            self._refuse_in_a_pause()
        return self._cap.grant(request.host, request.step)

    def _refuse_in_a_pause(self) -> None:
        if self._is_paused():
            raise NoAnswer("mulligan is paused")  # a plain no would mean that too many hosts are out

    def _tell_owners(self, request: Request, _: str) -> list[Chore]:
        """Returns what the worker is to do itself: a Slurm job's files may be out of the controller's sight."""
        conviction, chores = _given(request.conviction), []
        why = f"{conviction.worker} was found faulty"
        for strike in (strike for strike in conviction.eaten if self._jobs.is_ours(strike.schedd)):
            if self._history.blame_eaten(strike, why):
                text = f"job {strike.job} probably failed through no fault of its own: {why}"
                raise_alert(Alert("job-eaten", strike.job, text, undo="Submit it again", owner=strike.owner))
                if strike.log:
                    chores.append(Chore("", strike.owner, strike.log, f"mulligan: {text}. Submit it again.\n"))
        if not any(strike.schedd for strike in conviction.eaten):
            return chores
        threading.Thread(target=lambda: [do_as(c.user, c.path, c.text) for c in chores], daemon=True).start()
        return []

    def _tell_admins(self, request: Request, _: str) -> None:
        conviction = _given(request.conviction)
        host, evidence = conviction.worker, tuple(map(_show, conviction.eaten[-10:]))
        disable, enable = f"mulligan host disable {host}", f"mulligan host enable {host}"
        if not conviction.reason:
            alert = Alert("host-back", host, f"{host} has passed its probes, and is back on probation", undo=disable)
        elif conviction.disabled:
            alert = Alert("host-disabled", host, f"{host} is disabled: {conviction.reason}", evidence, enable)
        else:
            cap = f"but it stays in service, because hosts.max_disabled is {self._settings.max_disabled}"
            alert = Alert(
                "too-many-disabled", host, f"{host} fails jobs, {cap}: {conviction.reason}", evidence, disable
            )
        raise_alert(alert)


def _given(value: Given | None) -> Given:
    if value is None:
        raise NoAnswer("the request is incomplete")
    return value


def _show(strike: Strike) -> str:
    when = time.strftime("%H:%M:%S", time.localtime(strike.ended_s))
    return f"{when}: job {strike.job} of {strike.owner} failed with {strike.code} after {show_duration(strike.ran_s)}"
