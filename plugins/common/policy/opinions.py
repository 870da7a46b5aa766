"""Which failures get a second opinion, and what a submission's runs across the cluster show about each host."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from .attempts import QUICK_S
from .blame import USUAL_FAILURE_RATE, Evidence, Strike
from .job_ids import family_of

Entry = TypeVar("Entry")
Standing = Literal["", "suspect", "convicted"]
LASTING_S = 3 * QUICK_S
"""A second opinion that runs this long is doing well. A cold cache can make the same failure take longer."""
_MOST_OPINIONS = 3
"""For one job. It gets another only after a host that was in doubt itself."""
_ON_TRUST = 8
"""Second opinions for a submission that has shown no sign of health, before its other jobs are looked at."""
_MOST_JOBS, _MOST_SUBMISSIONS, _MOST_WATCHED = 100_000, 20_000, 50


@dataclass
class _Case:
    """A job that has failed."""

    host: str
    opinions: int = 0
    elsewhere: Literal["", "waiting", "well", "failed"] = ""
    rerun_since_s: float | None = None


@dataclass
class _Submission:
    """An array or a cluster, or all of one owner's single jobs."""

    successes: int = 0
    own_failures: int = 0
    unexplained: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By host, when its failures began. A later job that does well there shows that they were its own."""
    confirmed: int = 0
    """Second opinions that failed too."""
    healthy: bool = False
    running: dict[str, tuple[Strike, float]] = field(default_factory=dict)
    """By host, one of its jobs there, and since when."""
    longest_failure_s: float = 0
    # Since its last sign of health:
    lately_confirmed: int = 0
    lately_granted: int = 0
    lately_failed_on: set[str] = field(default_factory=set)

    @property
    def broken(self) -> bool:
        return self.lately_confirmed >= (5 if self.healthy else 2)

    @property
    def looks_broken(self) -> bool:
        """Its second opinions take seconds, in which a cluster could fail hundreds more of its jobs."""
        elsewhere = self.running.keys() - self.lately_failed_on
        return self.lately_granted >= _ON_TRUST and len(self.lately_failed_on) > 1 and not (self.healthy or elsewhere)

    @property
    def often_fails(self) -> bool:
        return self.confirmed >= 3 and self.own_failures > USUAL_FAILURE_RATE * (self.successes + self.own_failures)

    def note_good_run(self, host: str, began_s: float) -> None:
        self.successes += 1
        failures = self.unexplained.pop(host, [])
        if later := [failed_s for failed_s in failures if failed_s > began_s]:
            self.unexplained[host] = later
        self.own_failures += len(failures) - len(later)
        self.healthy, self.lately_confirmed, self.lately_granted, self.lately_failed_on = True, 0, 0, set()

    def look_at_running(self, now_s: float) -> None:
        for host, (job, since_s) in list(self.running.items()):
            if now_s - since_s > 3 * max(1, self.longest_failure_s):
                del self.running[host]
                self.note_good_run(host, job.began_s)


class Casebook:
    """Losing it costs only evidence. `now_s` is its keeper's clock; a strike's times are its host's."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._cases: _Latest[_Case] = _Latest(_MOST_JOBS)
        self._submissions: _Latest[_Submission] = _Latest(_MOST_SUBMISSIONS)

    def note_start(self, host: str, job: Strike, now_s: float) -> None:
        if len(running := self._submission(job).running) < _MOST_WATCHED:
            running.setdefault(host, (job, now_s))
        if (case := self._cases.get((job.owner, job.job))) and case.elsewhere == "waiting" and host != case.host:
            case.rerun_since_s = now_s

    def note_end(self, host: str, job: Strike) -> None:
        """Of any kind. Code 0 is a success."""
        submission, case = self._submission(job), self._cases.get((job.owner, job.job))
        if host in submission.running and submission.running[host][0].job == job.job:
            del submission.running[host]
        if case:
            case.rerun_since_s = None
        if job.code:
            return
        submission.note_good_run(host, job.began_s)
        if case and case.elsewhere == "waiting":
            case.elsewhere = "well" if host != case.host else ""

    def note_failure(self, host: str, strike: Strike, standing: Standing, now_s: float) -> None:
        submission = self._submission(strike)
        self.note_end(host, strike)
        submission.longest_failure_s = max(submission.longest_failure_s, strike.ran_s)
        submission.look_at_running(now_s)
        submission.lately_failed_on.add(host)
        case = self._cases.get((strike.owner, strike.job))
        if not case:
            self._cases.use((strike.owner, strike.job), lambda: _Case(host))
            submission.unexplained[host] = [*submission.unexplained[host][-_MOST_WATCHED:], strike.began_s]
        elif case.host == host or standing:
            case.elsewhere = "" if case.elsewhere == "waiting" else case.elsewhere
        elif case.elsewhere != "failed":
            submission.confirmed += case.elsewhere == "waiting"
            submission.lately_confirmed += case.elsewhere == "waiting"
            case.elsewhere = "failed"

    def why_second_opinion(self, strike: Strike, in_a_row: int, standing: Standing) -> str:
        """After `note_failure`. Empty if it gets none."""
        submission, case = self._submission(strike), self._cases[strike.owner, strike.job]
        if case.opinions >= (_MOST_OPINIONS if standing else 1):
            return ""
        if standing == "convicted":
            return "that host has been found faulty"
        if strike.ran_s > QUICK_S or case.elsewhere == "failed" or submission.broken:
            return ""
        if submission.looks_broken and not standing:
            return ""
        if in_a_row >= (self._limit if submission.often_fails else 2):
            return "the job before it there failed too"
        return "it is one of many that a bad host could fail" if strike.many and not submission.often_fails else ""

    def note_second_opinion(self, host: str, strike: Strike) -> None:
        case = self._cases[strike.owner, strike.job]
        case.host, case.opinions, case.elsewhere = host, case.opinions + 1, "waiting"
        self._submission(strike).lately_granted += 1

    def evidence(self, strike: Strike, now_s: float) -> Evidence:
        submission, case = self._submission(strike), self._cases.get((strike.owner, strike.job))
        submission.look_at_running(now_s)
        elsewhere = case.elsewhere if case else ""
        if case and elsewhere == "waiting" and case.rerun_since_s and now_s - case.rerun_since_s > LASTING_S:
            elsewhere = "well"
        return Evidence(elsewhere, submission.broken, submission.successes, submission.own_failures)

    def _submission(self, job: Strike) -> _Submission:
        return self._submissions.use((job.owner, family_of(job.job) if job.many else ""), _Submission)


class _Latest(OrderedDict[Hashable, Entry], Generic[Entry]):
    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def use(self, key: Hashable, make: Callable[[], Entry]) -> Entry:
        if key not in self:
            self[key] = make()
            if len(self) > self._most:
                self.popitem(last=False)
        self.move_to_end(key)
        return self[key]
