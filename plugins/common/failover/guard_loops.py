"""When each of a guard's steps runs. At rest only two do: one renews the lease, and one looks for new starts."""

from collections.abc import Callable

from ..loops import Loop, Timer
from .guard import LOOK_S, Guard

_IDLE_S = 60


class GuardLoops:
    def __init__(
        self,
        guard: Guard,
        after_look: Callable[[], None] = lambda: None,
        loop: Callable[..., Loop] = Loop,
        look_s: float = LOOK_S,
    ) -> None:
        self._guard, self._after_look, self._at_rest = guard, after_look, False
        lease, self._pace = guard.lease, guard.lease.pace

        def renew_s() -> float:
            return lease.pace.renew_s

        def recall_s() -> float:
            return lease.pace.retry_s()

        def unless_at_rest(period_s: Callable[[], float]) -> Timer:
            return lambda: _IDLE_S if self._at_rest else period_s()

        self.fencing = loop("freeze or thaw", self._look, look_s, urgent=True)
        self.renewing = loop("renew the lease", self._renew, _IDLE_S, lease.retry_s, urgent=True)
        self._calling = loop("reach the watcher", self._call, unless_at_rest(renew_s), recall_s, urgent=True)
        self._listening = loop("hear of a pause", self._listen, unless_at_rest(lambda: 3 * renew_s()))
        self._chores = loop("clean up", guard.do_chores, unless_at_rest(lambda: 1))
        self._learning = loop("learn about new jobs", self._learn, _IDLE_S)
        self._arming = loop("arm", self._arm, lambda: _IDLE_S if lease.introduced else max(1, renew_s()))
        self._restless = (self._calling, self._listening, self._chores)

    def start(self) -> "GuardLoops":
        for loop in (self.fencing, self.renewing, *self._restless, self._learning, self._arming):
            loop.start()
        return self

    def _look(self) -> float:
        try:
            return self._guard.look()
        finally:  # a look that fails must not leave the others asleep, or have the watchdog reset the host
            self._wake_others()
            self._after_look()

    def _wake_others(self) -> None:
        was_at_rest, self._at_rest = self._at_rest, self._guard.is_at_rest()
        old_pace, self._pace = self._pace, self._guard.lease.pace
        if not self._at_rest and (was_at_rest or self._pace != old_pace):
            for loop in self._restless:
                loop.wake()
        if self._guard.has_chores():
            self._chores.wake()
        if self._guard.tracker.has_questions():
            self._learning.wake()

    def _arm(self) -> None:
        self._guard.lease.introduce()
        if self._guard.lease.is_outdated():
            self.renewing.wake()

    def _renew(self) -> float:
        try:
            return self._guard.lease.renew()
        finally:
            self._wake_fencing()

    def _call(self) -> float:
        next_s = self._guard.lease.call_watcher()
        if self._guard.is_fencing():
            self.fencing.wake()
        fresh_s = self._guard.lease.fresh_for_s()  # at rest, the look notices when that runs out
        return fresh_s if fresh_s > 0 and not self._at_rest else next_s

    def _listen(self) -> None:
        if not self._guard.lease.is_fresh():
            self._guard.standby.listen_to_watcher()

    def _learn(self) -> None:
        self._guard.tracker.learn()
        if self._guard.lease.is_outdated():
            self.renewing.wake()
        if self._guard.is_fencing() or self._guard.has_chores():
            self.fencing.wake()

    def _wake_fencing(self) -> None:
        if not (self._at_rest and self._guard.is_at_rest()):
            self.fencing.wake()
