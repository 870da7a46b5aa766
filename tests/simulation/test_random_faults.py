"""Seeded runs of overlapping faults, and proof that they would notice a broken protocol."""

import os

import pytest

from .chaos import inflict
from .referee import DROPPED_UNSEEN, REQUEUED_RUNNING
from .world import World

SEEDS = range(int(os.environ.get("MULLIGAN_SIMULATION_SEEDS", 250)))
KNOWN_GAPS = [DROPPED_UNSEEN]
"""test_known_gaps.py shows each of them."""


def story_of(whole_host, seed, sabotage=None):
    with World(whole_host, seed, tolerated=KNOWN_GAPS) as world:
        world.referee.say(f"seed {seed}")
        if sabotage:
            sabotage(world)
        inflict(world)
        world.settle()
    return world.referee.story


def test_no_mix_of_faults_runs_a_job_twice_or_leaves_a_trace(whole_host):
    moves = sum(any("is dropped" in line for line in story_of(whole_host, seed)) for seed in SEEDS)
    assert moves > len(SEEDS) / 4, "too few runs reach a verdict to prove much"


def test_a_seed_always_gives_the_same_run(whole_host):
    for seed in range(5):
        assert story_of(whole_host, seed) == story_of(whole_host, seed)


def remove_the_freeze(world):
    world.worker.has_freeze = False


def remove_the_verdicts_condition(world):
    world.etcd.ignores_verdict_conditions = True


@pytest.mark.parametrize("sabotage", [remove_the_freeze, remove_the_verdicts_condition])
def test_the_simulation_catches_a_broken_protocol(whole_host, sabotage):
    def runs_twice(seed, sabotage=None):
        try:
            story_of(whole_host, seed, sabotage)
        except AssertionError as failure:
            return REQUEUED_RUNNING in str(failure)
        return False

    assert any(runs_twice(seed, sabotage) and not runs_twice(seed) for seed in range(500))
