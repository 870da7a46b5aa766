"""When each of a guard's steps runs. At rest only two do: one renews the lease, and one looks for new starts."""

from collections.abc import Callable

from ..loops import Loop, Timer
from ..policy.timing import KEEP_OPEN_S
from .guard import LOOK_S, Guard

_IDLE_S = 60
_CALLS_A_LISTEN = 3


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
        self._calls = 0

        def renew_s() -> float:
            return lease.pace.renew_s

        def recall_s() -> float:
            return lease.pace.retry_s()

        def unhurried_s() -> float:
            return max(1, renew_s())

        def unless_at_rest(period_s: Callable[[], float]) -> Timer:
            return lambda: _IDLE_S if self._at_rest else period_s()

        self.fencing = loop("freeze or thaw", self._look, look_s, urgent=True)
        self.renewing = loop("renew the lease", self._renew, _IDLE_S, lease.retry_s, urgent=True)
        self._calling = loop("reach the watcher", self._call, unless_at_rest(renew_s), recall_s, urgent=True)
        self._listening = loop("hear of a pause", self._listen, _IDLE_S)
        self._chores = loop("clean up", guard.do_chores, unless_at_rest(unhurried_s))
        self._learning = loop("learn about new jobs", self._learn, _IDLE_S)
        self._arming = loop("arm", self._arm, lambda: KEEP_OPEN_S if guard.stand_in.introduced else unhurried_s())
        self._restless = (self._calling, self._chores)

    def start(self) -> "GuardLoops":
        for loop in (self.fencing, self.renewing, *self._restless, self._listening, self._learning, self._arming):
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
            self._calls = 0
            for loop in self._restless:
                loop.wake()
        if not self._at_rest and self._guard.has_chores():
            self._chores.wake()
        if self._guard.tracker.has_questions():
            self._learning.wake()

    def _arm(self) -> None:
        if self._guard.stand_in.introduced:
            self._guard.stand_in.keep_open()
            return
        self._guard.stand_in.introduce()
        if self._guard.lease.is_outdated() or not self._guard.lease.renewed_s:
            self.renewing.wake()

    def _renew(self) -> float:
        try:
            return self._guard.lease.renew()
        finally:
            self._wake_fencing()

    def _call(self) -> float:
        next_s = self._guard.stand_in.call()
        # Between two calls, so that it finds their connection free and needs none of its own.
        if self._calls % _CALLS_A_LISTEN == 0:
            self._listening.wake()
        self._calls += 1
        if self._guard.is_fencing():
            self.fencing.wake()
        fresh_s = self._guard.lease.fresh_for_s()  # at rest, the look notices when that runs out
        return fresh_s if fresh_s > 0 and not self._at_rest else next_s

    def _listen(self) -> None:
        if self._guard.stand_in.is_needed():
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
