"""Hypothesis picks jobs and overlapping faults, and promises 2, 3 and 4 must hold after each."""

import os
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mulligan.common.failover.stand_in import StandIn

from . import referee
from .network import CONTROLLER, WORKER
from .scheduler import ELSEWHERE
from .tripwire import CALL, FENCE, WRITE
from .world import CUTS, World

RUNS = int(os.environ.get("MULLIGAN_SIMULATION_SEEDS", 150))
TIMER_S = 60
BLINK_S = 1
"""A guard that starts after a long absence freezes its jobs until it has reached etcd or the watcher."""
RAN_TWICE = f"{referee.REQUEUED_RUNNING}|{referee.STALE_THAWED}"

_GUARD = {"kill_guard", "restart_guard"}
_WATCHER = {"kill_watcher", "pause_watcher", "stall_watch", "watcher from etcd"}
_ETCD = {"stop_etcd", "from etcd", "watcher from etcd", "stall_watch"}
_MIXES = [_GUARD | _WATCHER, _WATCHER | {"from the watcher"}, _GUARD | _ETCD, _ETCD | {"kill_watcher"}]
OUTAGES = [faults | {"switch"} for faults in _MIXES]
"""Promise 4 covers any mix of the faults within one of these."""


def _one_of(*values):
    """Not floats or integers: Hypothesis mixes in constants from whichever modules are loaded."""
    return st.sampled_from(values)


# Half a second after the wait, a cut heals just as the verdict is written.
lengths_s = _one_of(4, 8, 3.5, 3.2, 3.7, 5, 12, 2.7, 2.4, 2, 0.5)
rests_s = _one_of(0, 0.1, 0.4, 1, 2.2, 2.9, 3.4, 4, 6)


def _is_far_from_the_timer(machine):
    """Not promised: a cut that outlasts the scheduler's timer, together with a fault of the watcher or the guard."""
    return not machine.outlasts_timer and machine.world.scheduler.unheard_s() < TIMER_S / 4


def _may_outlast_the_timer(machine):
    """Not promised: the controller's clock has stepped back before the guard could ask about a job."""
    return not machine.faults and not machine.misled


def _launch_is_prompt(machine):
    """Not promised: a launch that arrives as a cut heals."""
    world = machine.world
    in_touch = world.network.connects(CONTROLLER, WORKER) and not world.controller.roster.silent_hosts()
    return in_touch or not world.worker.powered


class Cluster(RuleBasedStateMachine):
    def __init__(self, whole_host, sabotage=None, stories=None):
        super().__init__()
        self._whole_host, self._sabotage, self._stories = whole_host, sabotage, stories
        self._exits = ExitStack()
        self.world, self.misled = None, False

    @initialize(seed=_one_of(*range(64)), age_s=_one_of(0, 25, 60), returns=st.booleans(), wait_s=_one_of(2, 3))
    def start(self, seed, age_s, returns, wait_s):
        self.world = self._exits.enter_context(World(self._whole_host, seed, TIMER_S, wait_s))
        if self._sabotage:
            self._sabotage(self.world)
        self.world.start_job(age_s=age_s, returns=returns)
        self._begin_afresh()

    def teardown(self):
        with self._exits:
            if self.world and not self.world.referee.fouls:
                self.heal()
                if self._stories is not None:
                    self._stories.append(self.world.referee.story)

    @precondition(_launch_is_prompt)
    @rule(pinned=_one_of(False, False, False, True), returns=st.booleans(), then_s=rests_s)
    def submit(self, pinned, returns, then_s):
        self.world.scheduler.submit(pinned=pinned, returns=returns)
        self.world.run(then_s)

    @precondition(lambda self: self.world.scheduler.on_worker())
    @rule(which=_one_of(0, 1, 2))
    def finish(self, which):
        jobs = self.world.scheduler.on_worker()
        self.world.worker.finish(jobs[which % len(jobs)])

    @rule(seconds=_one_of(0.05, 0.3, 1, 3, 6))
    def wait(self, seconds):
        self.world.run(seconds)

    @precondition(_is_far_from_the_timer)
    @rule(kind=_one_of(*CUTS), for_s=lengths_s, then_s=rests_s)
    def cut(self, kind, for_s, then_s):
        self.faults.add(kind)
        self.world.cut(kind, for_s)
        self.world.run(then_s)

    @precondition(_is_far_from_the_timer)
    @rule(for_s=lengths_s, then_s=rests_s)
    def isolate(self, for_s, then_s):
        self.cut("total", for_s, then_s)

    @precondition(_is_far_from_the_timer)
    @rule(
        fault=_one_of("slow_calls", "time_calls_out", "keep_servers_busy", "stall_watch"),
        for_s=lengths_s,
        then_s=rests_s,
    )
    def delay(self, fault, for_s, then_s):
        self._inflict(fault, for_s, then_s)

    @precondition(_is_far_from_the_timer)
    @rule(command=_one_of("look", "drop", "describe", "out_of_touch"), by_s=_one_of(0, 0.2, 1.5))
    def delay_command(self, command, by_s):
        self.world.scheduler.delays_s[command] = by_s

    @precondition(_is_far_from_the_timer)
    @rule(fault=_one_of("pause_watcher", "pause_worker"), for_s=lengths_s, then_s=rests_s)
    def pause(self, fault, for_s, then_s):
        """Not promised: a pause that the worker's uptime does not count."""
        self._inflict(fault, for_s, then_s)

    @precondition(_is_far_from_the_timer)
    @rule(
        fault=_one_of("stop_etcd", "kill_watcher", "kill_guard", "restart_guard", "power_off"),
        for_s=lengths_s,
        then_s=rests_s,
    )
    def stop(self, fault, for_s, then_s):
        self._inflict(fault, for_s, then_s)

    @precondition(_is_far_from_the_timer)
    @rule(step=_one_of(CALL, WRITE, FENCE), skip=_one_of(*range(6), 11, 24, 61), for_s=_one_of(0.1, 0.5, 4))
    def crash_guard_at(self, step, skip, for_s):
        self.faults.add("kill_guard")
        self.world.worker.tripwire.arm(step, skip, partial(self.world.kill_guard, for_s))

    @precondition(_is_far_from_the_timer)
    @rule(
        fault=_one_of("pause_watcher", "kill_watcher"),
        at=_one_of(*((WRITE, skip) for skip in range(6)), *((CALL, skip) for skip in range(24))),
        for_s=_one_of(0.5, 2, 6),
    )
    def stop_watcher_at(self, fault, at, for_s):
        """Only a crash at a write: the roster's real lock is held there, and virtual time cannot wait for it."""
        fault = "kill_watcher" if at[0] == WRITE else fault
        self.faults.add(fault)
        self.world.controller.tripwire.arm(*at, partial(getattr(self.world, fault), for_s))

    @precondition(_is_far_from_the_timer)
    @rule(skip=_one_of(*range(8)), cut_s=_one_of(4, 5), pause_s=_one_of(2, 3))
    def race_the_verdict(self, skip, cut_s, pause_s):
        """The watcher stands still on its way to a verdict, while the cut heals."""
        self.stop_watcher_at("pause_watcher", (CALL, skip), pause_s)
        self.isolate(cut_s, then_s=cut_s + pause_s)

    @precondition(lambda self: _is_far_from_the_timer(self) and not self._sabotage)
    @rule(told=_one_of(("watcher", "etcd"), ("watcher",), ("etcd",)), then_s=rests_s)
    def pause_or_unpause(self, told, then_s):
        """A pause would only hide a sabotage."""
        self.faults.add("switch")
        self.world.throw_switch(not self.world.switch.paused, told)
        self.world.run(then_s)

    @precondition(lambda self: not self._sabotage)
    @rule(renew_s=_one_of(0.4, 0.4, 1, 2), then_s=rests_s)
    def change_pace(self, renew_s, then_s):
        self.world.set_pace(renew_s)
        self.world.run(then_s)

    @rule(host=_one_of(WORKER, CONTROLLER), by_s=_one_of(-3600, -5, 5, 3600))
    def step_wall_clock(self, host, by_s):
        """The controller's also changes the ages that the scheduler reports."""
        unlearnt = any(not (job.copy and job.copy.learnt) for job in self.world.scheduler.on_worker())
        self.misled |= host == CONTROLLER and by_s < 0 and unlearnt
        self.world.step_wall_clock(host, by_s)

    @precondition(_may_outlast_the_timer)
    @rule(kind=_one_of("total", "from the watcher", "inbound", "outbound"), then_s=_one_of(20, 50, 62))
    def cut_past_the_timer(self, kind, then_s):
        self.outlasts_timer = True
        self.faults.add("a long cut")
        self.world.cut(kind, TIMER_S + 5)
        self.world.run(then_s)

    @precondition(lambda self: _may_outlast_the_timer(self) and _launch_is_prompt(self))
    @rule(pinned=_one_of(False, False, True), before_s=_one_of(0.1, 1, 3), kind=_one_of("total", "outbound"))
    def cut_before_the_guard_has_learnt(self, pinned, before_s, kind):
        self._inflict("kill_watcher", 5, 0)
        self.submit(pinned, returns=False, then_s=before_s)
        self.cut_past_the_timer(kind, then_s=62)

    @precondition(lambda self: self.faults)
    @rule()
    def heal(self):
        world = self.world
        world.worker.tripwire.disarm()
        world.controller.tripwire.disarm()
        world.settle()
        world.run(0.5)
        self.never_twice()
        self.never_lost()
        self.running_jobs_go_on()
        for job in world.scheduler.jobs.values():
            goes_on = job.host in (ELSEWHERE, "done", "failed") or (job.copy and job.copy.runs)
            assert goes_on, f"promise 3: job {job.id} runs nowhere, though every fault has healed"
        self._begin_afresh()

    @invariant()
    def never_twice(self):
        twice = {referee.REQUEUED_RUNNING, referee.STALE_THAWED, referee.DROPPED_UNSEEN, referee.DROPPED_UNNAMED}
        assert not self.world.referee.fouls & twice, "promise 2"

    @invariant()
    def never_lost(self):
        assert not self.world.referee.fouls & {referee.ONLY_COPY_KILLED, referee.DROPPED_PINNED}, "promise 3"
        for job in self.world.scheduler.jobs.values():
            assert job.host != "failed" or job.pinned, "promise 3"
            assert job.host != "done" or job.copy.finished, "promise 3"

    @invariant()
    def running_jobs_go_on(self):
        world = self.world
        assert referee.FROZEN_PINNED not in world.referee.fouls, "promise 4"
        if any(self.faults <= outage for outage in OUTAGES):
            frozen = [copy for copy in world.worker.copies.values() if not copy.runs]
            pauses_s = world.referee.pauses_s + [world.clock.now_s - copy.frozen_s for copy in frozen]
            assert max(pauses_s, default=0) <= BLINK_S, "promise 4: a job is frozen"
            assert self._requeues() == self._requeues_before, "promise 4: a job is requeued"

    def _inflict(self, fault, for_s, then_s):
        self.faults.add(fault)
        getattr(self.world, fault)(for_s)
        self.world.run(then_s)

    def _begin_afresh(self):
        self.faults, self.outlasts_timer, self._requeues_before = set(), False, self._requeues()
        self.world.referee.pauses_s.clear()

    def _requeues(self):
        return sum(job.number for job in self.world.scheduler.jobs.values())


def explore(whole_host, runs, sabotage=None):
    """Returns each run's story. Only a failure that is not expected is shrunk."""
    stories = []
    run_state_machine_as_test(
        lambda: Cluster(whole_host, sabotage, stories),
        settings=settings(
            derandomize=True,
            max_examples=runs,
            stateful_step_count=16,
            deadline=None,
            phases=[Phase.generate] if sabotage else [Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    return stories


def test_no_mix_of_faults_breaks_a_promise_or_leaves_a_trace(whole_host):
    stories = explore(whole_host, RUNS)
    moves = sum(any("is dropped" in line for line in story) for story in stories)
    assert moves > len(stories) / 5, "too few runs reach a verdict to prove much"


def test_the_runs_are_the_same_each_time(whole_host):
    assert explore(whole_host, 5) == explore(whole_host, 5)


def test_without_the_freeze_a_job_runs_twice(whole_host):
    with pytest.raises(AssertionError, match=RAN_TWICE):
        explore(whole_host, 300, lambda world: setattr(world.worker, "has_freeze", False))


def test_with_an_unconditional_verdict_a_job_runs_twice(whole_host):
    with pytest.raises(AssertionError, match=RAN_TWICE):
        explore(whole_host, 300, lambda world: setattr(world.etcd, "ignores_verdict_conditions", True))


def test_without_the_guards_calls_an_etcd_outage_stops_jobs(monkeypatch):
    """One kind of scheduler is enough: with etcd down there is no verdict for them to differ on."""
    monkeypatch.setattr(StandIn, "call", lambda _: 1)
    with pytest.raises(AssertionError, match="promise 4"):
        explore(whole_host=False, runs=300, sabotage=lambda world: None)
