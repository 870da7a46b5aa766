"""Calls between hosts. A request and its reply can each be slow or lost."""

from collections import Counter

from mulligan.common.errors import Late, NoAnswer, Silent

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
        self.busy_s = 0
        """How long etcd and the watcher take to get to the worker's calls."""
        self.abandoned = Counter()
        """By receiver, the calls that it had taken and that were given up. Each costs it a handshake."""

    def carries(self, sender, receiver):
        return not self.cuts[sender, receiver]

    def connects(self, one, other):
        return self.carries(one, other) and self.carries(other, one)

    def call(self, sender, receiver, timeout_s, serve, patience_s=0):
        """Over a connection that is already open, so a request can arrive when no reply can."""
        clock, is_taken = self._clock, self.connects(sender, receiver)
        out_s, back_s = self._delay_s(timeout_s) + self.busy_s * (sender == WORKER), self._delay_s(timeout_s)
        if self.flaky and self._rng.random() < 0.3:
            late_s = timeout_s + self._rng.uniform(0, LATEST_S)
            out_s, back_s = self._rng.choice([(late_s, back_s), (out_s, late_s)])
            is_taken &= self._rng.random() < 0.5
        timeout_s = max(timeout_s, patience_s * is_taken)
        deadline_s = clock.now_s + timeout_s
        if not self.carries(sender, receiver):
            clock.sleep(timeout_s)
            raise Silent("no answer in time")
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
            clock.sleep(deadline_s - clock.now_s)
            self.abandoned[receiver] += is_taken
            raise (Late if is_taken else Silent)("no answer in time")
        if isinstance(replies[0], NoAnswer):
            raise replies[0]
        return replies[0]

    def _delay_s(self, timeout_s):
        return self._rng.uniform(0.001, min(timeout_s, 2) * 0.6 if self.slow else 0.004)
