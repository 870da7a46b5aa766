"""Observe mode has no hooks and no wardens, so it judges hosts by the scheduler's record of finished jobs."""

import time
from collections.abc import Callable, Iterable

from msgspec import Struct

from ..config import Hosts
from ..failover.observer import Observer
from ..policy.attempts import QUICK_S
from ..policy.blame import Evidence, Streak, Strike, is_chance, judge_host, most_disabled
from ..policy.opinions import Casebook
from ..recent import Recent

READ_S = 30
"""Slurm forgets a job after MinJobAge, which is 300 s unless the site has changed it."""
LATE_S = 120
"""How long after its end a job can first show as finished."""


class Finished(Struct, frozen=True):
    """A job that ran on one host, and ended by itself. Code 0 is a success."""

    host: str
    strike: Strike


class Onlooker:
    def __init__(
        self,
        settings: Hosts,
        finished_since: Callable[[float], Iterable[Finished]],
        count_workers: Callable[[], int],
        observer: Observer,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._settings, self._finished_since = settings, finished_since
        self._workers = Recent(count_workers, READ_S, now)
        self._observer, self._now = observer, now
        self._book = Casebook(settings.max_consecutive_failures)
        self._streaks: dict[str, Streak] = {}
        self._since_s: float = int(now())
        self._seen: set[Finished] = set()
        self._out: set[str] = set()

    def read(self) -> None:
        asked_s, self._out = self._now(), self._observer.hosts_out()
        were_out = bool(self._out)
        ends = {end for end in self._finished_since(self._since_s) if end.strike.ended_s >= self._since_s}
        fresh, self._seen = ends - self._seen, ends
        self._since_s = max(self._since_s, asked_s - LATE_S)
        for end in sorted(fresh, key=lambda end: (end.strike.ended_s, end.strike.job)):
            self._count(end.host, end.strike)
        for host in self._streaks:
            self._judge(host)
        if fresh and (were_out or self._out):
            self._observer.save()

    def _count(self, host: str, strike: Strike) -> None:
        streak = self._streaks.get(host, Streak())
        if strike.code:
            self._book.note_failure(host, strike, "", strike.ended_s)
            self._streaks[host] = streak.after_failure(strike)
            if host in self._out:
                self._observer.note_end(host, failed=True)
            self._judge(host)
            return
        self._book.note_end(host, strike)
        self._streaks[host] = streak.after_good_run(strike.began_s, strike.ended_s, self._settings.rule == "plain")
        if host in self._out and not self._streaks[host].strikes:
            self._observer.note_end(host, failed=False)
            self._out.remove(host)

    def _judge(self, host: str) -> None:
        strikes, limit = self._streaks[host].strikes, self._settings.max_consecutive_failures
        if len(strikes) < limit or not self._has_room(host):
            return
        evidence = [self._book.evidence(strike, self._now()) for strike in strikes]
        judgement = judge_host(strikes, evidence, limit, self._settings.rule == "plain", probe="")
        disable = judgement.step == "disable"
        reason = judgement.reason if disable else self._why_suspect(strikes, evidence)
        if reason:
            self._out.add(host)
            self._observer.would_take_out(host, disable, reason)

    def _why_suspect(self, strikes: Iterable[Strike], evidence: list[Evidence]) -> str:
        """Second opinions would have decided it. A submission with no success anywhere may just be broken."""
        limit = self._settings.max_consecutive_failures
        telling = {s: e for s, e in zip(strikes, evidence, strict=True) if e.successes and s.ran_s <= QUICK_S}
        if not self._settings.second_opinions or len(telling) < limit or is_chance(list(telling.values()), limit):
            return ""
        streak = judge_host(list(telling), list(telling.values()), limit, probe=None)
        return f"{streak.reason}, of submissions whose other jobs do well" if streak.step == "suspect" else ""

    def _has_room(self, host: str) -> bool:
        out = self._out
        return not out or host in out or len(out) < most_disabled(self._settings.max_disabled, self._workers.get())
