"""The controller: a watcher wired as watcher_service.py wires it, and the ways to and from it."""

from contextlib import suppress
from functools import partial

from mulligan.common.calls.switch import Switchboard, SwitchNotes
from mulligan.common.errors import NoAnswer, Refused
from mulligan.common.failover.probe import PROBE_S, Answer
from mulligan.common.failover.roster import NEVER, Roster, WatcherNotes
from mulligan.common.failover.store import Store, share_switch
from mulligan.common.failover.watcher import Watcher
from mulligan.common.policy.timing import PATIENCE_S

from .clock import Loop, Pause, Process
from .etcd import EtcdClient
from .network import CONTROLLER, WORKER, Unanswered
from .notebook import Notebook
from .tripwire import CALL, Tripwire

_ETCD_TIMEOUT_S = 1.0
_COMMAND_TIMEOUT_S = 3
_PULSE_S = 0.4
_OUT_OF_TOUCH_POLL_S = 4


class Controller:
    def __init__(self, world):
        self._world, self._clock = world, world.clock
        self._offset_s = world.rng.uniform(0, 1e6)
        self.process, self.pause = None, Pause()
        self.tripwire = Tripwire(self._clock, counts=lambda: self._clock.current is self.attending)
        """Counts only the steps that the watcher takes on the worker's behalf."""
        self.duplicates = []
        self._notebook = Notebook(WatcherNotes, self.tripwire)
        self._switch_notes = Notebook(SwitchNotes, Tripwire(self._clock))
        self.start_watcher()

    def now_s(self):
        return self._clock.now_s + self._offset_s

    def start_watcher(self):
        if self.process:
            return
        world = self._world
        process = self.process = Process(self._clock, CONTROLLER, self.pause)
        roster = self.roster = Roster(self._notebook, self.now_s)
        store = Store(EtcdClient(world, CONTROLLER, self._call, _ETCD_TIMEOUT_S))
        board = self.board = Switchboard(self._switch_notes)
        watcher = Watcher(
            limits=world.limits,
            observe=False,
            roster=roster,
            queue=Queue(world, self._call),
            store=store,
            prober=Prober(world),
            board=board,
            now=self.now_s,
        )

        def attend():
            try:
                return watcher.attend(WORKER)
            finally:
                barring.wake()

        def follow():
            for count, records in enumerate(store.follow(timeout_s=3 * _PULSE_S)):
                if roster.see(records, complete=count == 0):
                    attending.wake()

        def wait_afresh():
            roster.wait_afresh()
            attending.wake()

        board.on_change = wait_afresh
        Loop(process, partial(share_switch, board, store), 1, retry_s=_PULSE_S)
        Loop(process, store.pulse, _PULSE_S)
        Loop(process, watcher.hold_out_of_touch, _OUT_OF_TOUCH_POLL_S, retry_s=1)
        barring = Loop(process, watcher.follow_up.keep_away, 1)
        Loop(process, follow, 0.1)
        # Like the agenda, it leaves a host alone until there is news of it.
        attending = self.attending = Loop(process, lambda: min(attend(), 1e9), NEVER, retry_s=0.3)
        self._clock.resume_after(1e9, attending)
        attending.resting = True

    def kill_watcher(self):
        if self.process:
            self.process.kill()
            self.process = None

    def _call(self, receiver, timeout_s, serve, patience_s=0):
        with self.tripwire.step(CALL):
            return self._world.network.call(CONTROLLER, receiver, timeout_s, serve, patience_s)


class Queue:
    """The scheduler's commands, which take time and can time out."""

    def __init__(self, world, call):
        self._scheduler, self._clock, self._call = world.scheduler, world.clock, call
        self.whole_host = world.scheduler.whole_host
        self.in_flight_s = 13 * self.whole_host

    def keep_away(self, hosts):
        self._scheduler.keep_away(hosts)

    def __getattr__(self, name):
        command = getattr(self._scheduler, name)

        def run(*arguments):
            self._clock.sleep(self._scheduler.delays_s.get(name, 0))
            return self._call(CONTROLLER, _COMMAND_TIMEOUT_S, lambda: command(*arguments))

        return run


class Prober:
    def __init__(self, world):
        self._world = world

    def probe(self, name, address, port, wait_s=PROBE_S):
        answered = self._world.worker.powered and self._world.network.connects(CONTROLLER, WORKER)
        self._world.clock.sleep(0.001 if answered else wait_s)
        return Answer.ACCEPTED if answered else Answer.NONE

    def accepts(self, address, port):
        return self.probe("", address, port, wait_s=0.5) is Answer.ACCEPTED

    def forget(self, name):
        pass


class WatcherClient:
    unprobed = ()

    def __init__(self, world):
        self._world = world
        self.described = set()

    def acknowledge(self, host, timeout_s):
        def serve():
            controller = self._world.controller
            if (verdicts := controller.roster.acknowledge(host)) or controller.roster.silence(host):
                controller.attending.wake()
            return verdicts

        return self._call(timeout_s, serve, PATIENCE_S)

    def release(self, host, pause):
        def serve():
            controller = self._world.controller
            controller.board.adopt(pause, release=True)
            controller.attending.wake()
            return controller.roster.acknowledge(host)

        return self._call(0.7, serve)

    def switch(self):
        return self._call(1, lambda: self._world.controller.board.switch, PATIENCE_S)

    def keep_open(self):
        with suppress(NoAnswer):
            self.switch()

    def introduce(self, port):
        def serve():
            if not self._world.network.connects(CONTROLLER, WORKER):
                raise NoAnswer("the watcher's probe got no answer")
            return "192.0.2.1"

        address = self._call(3, serve, PATIENCE_S)
        self._world.worker.introduced = True
        return address

    def describe(self, host, jobs):
        self._world.clock.sleep(self._world.scheduler.delays_s.get("describe", 0))
        runs = self._call(3, lambda: self._world.scheduler.describe(host, jobs))
        self.described |= {run.job for run in runs}
        return runs

    def report_duplicate(self, duplicate):
        self._call(3, lambda: self._world.controller.duplicates.append(duplicate))

    def _call(self, timeout_s, serve, patience_s=0):
        process = None

        def serve_late():
            if process.alive:
                with suppress(NoAnswer):
                    serve()

        def listen():
            nonlocal process
            if not (process := self._world.controller.process):
                raise Refused("nothing listens")
            if process.is_paused:
                process.pause.backlog.append(serve_late)
                raise Unanswered
            return serve()

        return self._world.worker.call(CONTROLLER, timeout_s, listen, patience_s)
