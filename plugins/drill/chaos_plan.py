"""What a seed stands for: which faults and which jobs, and when. Times are seconds since the soak began."""

from collections.abc import Iterator, Sequence
from enum import Enum
from random import Random
from typing import NamedTuple

FAULT_EVERY_S = 6
_REST_S = 2
"""Between two faults of one host."""
_FIRST_JOBS = 9
"""Submitted at once, so that the first fault finds the workers busy."""


class Kind(Enum):
    POWER_LOSS = "power loss"
    CUT = "cut"
    CUT_FROM_ETCD = "cut from etcd"
    CUT_FROM_CONTROLLER = "cut from the controller"
    FLAPPING = "flapping"
    KILLED_GUARD = "killed guard"
    KILLED_WATCHER = "killed watcher"
    KILLED_ETCD = "killed etcd member"
    BUSY_CPU = "busy CPU"
    UNGUARDED_CUT = "dead guard and cut"


NEEDS_MULLIGAN = {Kind.CUT_FROM_ETCD, Kind.KILLED_GUARD, Kind.KILLED_WATCHER, Kind.KILLED_ETCD, Kind.UNGUARDED_CUT}
_DECK = (*Kind, Kind.POWER_LOSS, Kind.CUT, Kind.CUT)


class Fault(NamedTuple):
    at_s: float
    kind: Kind
    host: str
    spells_s: tuple[float, ...]
    """Broken, whole, broken and so on. Only flapping has more than one."""


class Submission(NamedTuple):
    at_s: float
    name: str
    work_s: float
    tasks: int = 1
    nodes: int = 1

    @property
    def job_names(self) -> list[str]:
        return [f"{self.name}_{task}" for task in range(self.tasks)] if self.tasks > 1 else [self.name]


def plan_faults(
    seed: int, count: int, workers: Sequence[str], controller: str, lease_hosts: Sequence[str]
) -> list[Fault]:
    """A host has one fault at a time. Those of different hosts can overlap."""
    random = Random(f"faults {seed}")
    targets = {Kind.KILLED_WATCHER: [controller], Kind.KILLED_ETCD: lease_hosts}
    free_s = dict.fromkeys([*workers, controller, *lease_hosts], 0.0)
    faults, at_s, kinds = [], 3.0, _deal(random)
    for _ in range(count):
        kind = next(kinds)
        hosts = targets.get(kind, workers)
        at_s = max(at_s, min(free_s[host] for host in hosts))
        host = random.choice([host for host in hosts if free_s[host] <= at_s])
        spells_s = [_broken_s(random, longest_s=6 if kind is Kind.FLAPPING else 12)]
        for _ in range(random.randint(2, 3) if kind is Kind.FLAPPING else 0):
            spells_s += [random.uniform(0.2, 2), _broken_s(random, longest_s=6)]
        faults.append(Fault(at_s, kind, host, tuple(spells_s)))
        free_s[host] = at_s + sum(spells_s) + _REST_S
        at_s += random.uniform(0, 2 * FAULT_EVERY_S)
    return faults


def plan_jobs(seed: int, count: int, over_s: float, arrays_and_steps: bool) -> list[Submission]:
    """Each task of an array counts as a job."""
    random = Random(f"jobs {seed}")
    submissions: list[Submission] = []
    planned = 0
    while planned < count:
        at_s = over_s * max(0, planned - _FIRST_JOBS) / count
        work_s = random.uniform(15, 35) if random.random() < 0.06 else random.uniform(2, 7)
        shape = random.random() if arrays_and_steps else 1
        tasks = min(random.randint(2, 5), count - planned) if shape < 0.08 else 1
        submissions.append(Submission(at_s, f"job{len(submissions) + 1}", work_s, tasks, 1 + (0.08 <= shape < 0.2)))
        planned += tasks
    return submissions


def _deal(random: Random) -> Iterator[Kind]:
    """From a shuffled deck, so that a short soak has every kind too."""
    while True:
        yield from random.sample(_DECK, len(_DECK))


def _broken_s(random: Random, longest_s: float) -> float:
    """Under the shortest wait, around it, where the races are, or well over it."""
    return random.uniform(*random.choice([(0.3, 1.7), (1.7, 3.5), (3.5, longest_s), (3.5, longest_s)]))
