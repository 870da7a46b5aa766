"""One cluster, and the faults that a test can inflict on it. The same seed gives the same run."""

import logging
import random
import time
from collections import Counter
from functools import partial
from unittest import mock

from mulligan.common.calls.switch import Switch
from mulligan.common.failover.store import Store
from mulligan.common.policy.records import Pace
from mulligan.common.policy.timing import Limits

from .clock import Clock
from .controller import Controller
from .etcd import Etcd
from .network import CONTROLLER, ETCD, LATEST_S, WORKER, Network
from .referee import Referee
from .scheduler import Scheduler
from .worker import Worker


def _both_ways(one, other):
    return [(one, other), (other, one)]


CUTS = {
    "total": _both_ways(WORKER, ETCD) + _both_ways(WORKER, CONTROLLER),
    "from etcd": _both_ways(WORKER, ETCD),
    "from the watcher": _both_ways(WORKER, CONTROLLER),
    "outbound": [(WORKER, ETCD), (WORKER, CONTROLLER)],
    "inbound": [(ETCD, WORKER), (CONTROLLER, WORKER)],
    "watcher from etcd": _both_ways(CONTROLLER, ETCD),
}
_SETTLE_S = 45
_EPOCH_S = 2**30


class World:
    """A context manager. Leaving it fails the test if the referee saw a foul, and prints the story of a failure."""

    def __init__(self, whole_host, seed=0, timer_s=300, min_wait_s=3, max_wait_s=180):
        self.rng = random.Random(seed)
        self.limits = Limits(min_wait_s, max_wait_s, wait_fraction=0.1, flap_wait_s=2, max_flap_wait_s=8)
        self.clock = Clock()
        self._wall_steps_s = Counter()
        self.referee = Referee(self)
        self.network = Network(self.clock, self.rng)
        self.etcd = Etcd(self.clock, self.rng)
        self.scheduler = Scheduler(self, whole_host, timer_s)
        self.controller = Controller(self)
        self.worker = Worker(self, whole_host)
        self._healed_s = 0.0
        self.switch = Switch()
        self._log = logging.getLogger("mulligan")

    def __enter__(self):
        self._log_was = self._log.level, self._log.handlers, self._log.propagate
        self._log.setLevel(logging.INFO)
        self._log.handlers, self._log.propagate = [self.referee], False
        self._wall = mock.patch("time.time", partial(self._read_wall, time.time))
        self._wall.start()
        self.run(self.rng.uniform(0.5, 1))
        return self

    def __exit__(self, kind, error, traceback):
        self.worker.kill_guard()
        self.controller.kill_watcher()
        self.run(0)
        self._wall.stop()
        level, self._log.handlers, self._log.propagate = self._log_was
        self._log.setLevel(level)
        fouls = sorted(self.referee.fouls)
        if error or fouls:
            print("\n".join(self.referee.story))
        assert not fouls, fouls

    def run(self, seconds):
        self.clock.sleep(seconds)

    def wall_s(self, host):
        return _EPOCH_S + self.clock.now_s + self._wall_steps_s[host]

    def start_job(self, **traits):
        """Returns once the guard has had time to learn about it."""
        job = self.scheduler.submit(**traits)
        self.run(self.rng.uniform(1.3, 1.6))
        return job

    def settle(self):
        """Outlast every fault, and check that none leaves a trace."""
        self.run(self._healed_s - self.clock.now_s)
        while self.switch.paused and not self.throw_switch(False):
            self.run(1)
        for _ in range(_SETTLE_S):
            self.run(1)
            if not self.referee.leftovers() and self.clock.now_s > self._healed_s + 2:
                break
        assert not self.referee.leftovers(), self.referee.leftovers()

    def cut(self, kind, for_s):
        links, cuts = CUTS[kind], self.network.cuts
        self._fault(f"cut {kind}", for_s, lambda: cuts.update(links), lambda: cuts.subtract(links))

    def stop_etcd(self, for_s):
        self._fault("etcd down", for_s, self.etcd.stop, self.etcd.start)
        self.cut("from etcd", for_s)
        self.cut("watcher from etcd", for_s)

    def stall_watch(self, for_s):
        self._count("stale watch", for_s, self.etcd, "stale")

    def slow_calls(self, for_s):
        self._count("slow calls", for_s, self.network, "slow")

    def keep_servers_busy(self, for_s, delay_s=2):
        self._count(f"each call waits {delay_s} s", for_s, self.network, "busy_s", delay_s)

    def time_calls_out(self, for_s):
        self._count("calls time out", for_s, self.network, "flaky")
        self._healed_s = max(self._healed_s, self.clock.now_s + for_s + 2 * LATEST_S)

    def power_off(self, for_s):
        self._fault("power off", for_s, self.worker.power_off, self.worker.boot)

    def kill_guard(self, for_s):
        self._fault("guard dead", for_s, self.worker.kill_guard, self.worker.start_guard)

    def restart_guard(self, for_s=5):
        self._fault("guard restart", for_s, self.worker.restart_guard, lambda: None)

    def kill_watcher(self, for_s):
        self._fault("watcher dead", for_s, self.controller.kill_watcher, self.controller.start_watcher)

    def pause_watcher(self, for_s):
        self._fault("watcher paused", for_s, self.controller.pause.begin, self.controller.pause.end)

    def pause_worker(self, for_s, uptime_stops=False):
        """As a hypervisor does it: the guard, the jobs and the network all stand still."""
        self.cut("total", for_s)
        self._fault("worker paused", for_s, self.worker.pause.begin, partial(self.worker.resume, for_s * uptime_stops))

    def throw_switch(self, paused, told=("watcher", "etcd")):
        """`mulligan pause` or `unpause`. Returns whether anything took the order."""
        switch = Switch(self.switch.serial + 1, paused, "by the test")
        to_watcher = "watcher" in told and self.controller.process and not self.controller.pause.on
        to_etcd = "etcd" in told and self.etcd.is_up
        if to_watcher:
            self.controller.board.adopt(switch)
        if to_etcd:
            Store(self.etcd).offer_switch(switch)
        if to_watcher or to_etcd:
            self.switch = switch
            self.referee.say(f"mulligan {'pause' if paused else 'unpause'}, told to {' and '.join(told)}")
        return self.switch is switch

    def set_pace(self, renew_s):
        """As the watcher does when the cluster grows or shrinks."""
        self.referee.say(f"guards are to renew every {renew_s} s")
        Store(self.etcd).set_pace(Pace(renew_s))

    def step_wall_clock(self, host, by_s):
        self.referee.say(f"the {host}'s wall clock steps by {by_s} s")
        self._wall_steps_s[host] += by_s

    def _read_wall(self, real):
        process = self.clock.current.process
        return self.wall_s(process.host) if process else real()

    def _count(self, name, for_s, owner, counter, by=1):
        def add(step):
            setattr(owner, counter, getattr(owner, counter) + step)

        self._fault(name, for_s, lambda: add(by), lambda: add(-by))

    def _fault(self, name, for_s, begin, end):
        def heal():
            self.referee.say(f"over: {name}")
            end()

        self.referee.say(f"{name}, for {for_s:.2f} s")
        begin()
        self.clock.after(for_s, heal)
        self._healed_s = max(self._healed_s, self.clock.now_s + for_s)
