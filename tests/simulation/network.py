"""Calls between hosts. A request and its reply can each be slow or lost."""

from collections import Counter

from mulligan.common.errors import NoAnswer

WORKER, CONTROLLER, ETCD = "worker", "controller", "etcd"
LATEST_S = 3
"""How long after its caller gave up a request can still take effect."""


class Unanswered(Exception):
    """The request has arrived, but its receiver does not get to it in time."""


class Network:
    def __init__(self, clock, rng):
        self._clock, self._rng = clock, rng
        self.cuts = Counter()
        """By sender and receiver. Counted, because faults overlap."""
        self.slow = self.flaky = 0

    def carries(self, sender, receiver):
        return not self.cuts[sender, receiver]

    def connects(self, one, other):
        return self.carries(one, other) and self.carries(other, one)

    def call(self, sender, receiver, timeout_s, serve):
        """Over a connection that is already open, so a request can arrive when no reply can."""
        clock, deadline_s = self._clock, self._clock.now_s + timeout_s
        out_s, back_s = self._delay_s(timeout_s), self._delay_s(timeout_s)
        if self.flaky and self._rng.random() < 0.3:
            late_s = timeout_s + self._rng.uniform(0, LATEST_S)
            out_s, back_s = self._rng.choice([(late_s, back_s), (out_s, late_s)])
        if not self.carries(sender, receiver):
            self._give_up(deadline_s)
        replies = []

        def arrive():
            if self.carries(sender, receiver):
                try:
                    replies.append(serve())
                except Unanswered:
                    pass
                except NoAnswer as error:
                    replies.append(error)

        clock.after(out_s, arrive)  # whether or not the caller lives to see it
        clock.sleep(min(out_s + back_s, timeout_s))
        if out_s + back_s > timeout_s or not replies or not self.carries(receiver, sender):
            self._give_up(deadline_s)
        if isinstance(replies[0], NoAnswer):
            raise replies[0]
        return replies[0]

    def _delay_s(self, timeout_s):
        return self._rng.uniform(0.001, min(timeout_s, 2) * 0.6 if self.slow else 0.004)

    def _give_up(self, deadline_s):
        self._clock.sleep(deadline_s - self._clock.now_s)
        raise NoAnswer("no answer in time")
