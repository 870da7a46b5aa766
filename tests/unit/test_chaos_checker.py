from collections import Counter
from itertools import pairwise

import pytest

from mulligan.drill.chaos_checker import Ending, Trace, Unguarded, check
from mulligan.drill.chaos_plan import Kind, plan_faults, plan_jobs
from mulligan.drill.jobs import Beat

WORKERS = ["n1", "n2", "n3"]
COMPLETED = Ending("COMPLETED", success=True)
COUNTS = ("lost", "overlapping", "stuck", "out_of_service", "overlapping_unguarded")


def run(name, host, first, last, end="main"):
    return [*(Beat(time, host, name, "main") for time in range(first, last)), Beat(last, host, name, end)]


def job(*runs, ending=COMPLETED, **more):
    return Trace("job1", ending, [beat for beats in runs for beat in beats], **more)


def counts(findings):
    return {name: len(getattr(findings, name)) for name in COUNTS if getattr(findings, name)}


WHOLE, CUT_SHORT, AGAIN = run("a", "n1", 0, 5, "done"), run("a", "n1", 0, 5), run("b", "n2", 10, 20, "done")
RANKS = [run("a", host, 0, 4, "rank-done") for host in ("n1", "n2")]
CASES = {
    "one start": (job(WHOLE), {}),
    "moved": (job(CUT_SHORT, AGAIN), {}),
    "lines out of order": (job(AGAIN[::-1], CUT_SHORT), {}),
    "finished unseen, and run again": (job(WHOLE, AGAIN), {}),
    "the ranks of one start": (job(*RANKS, WHOLE, nodes=2), {}),
    "a rank did not finish": (job(RANKS[0], run("a", "n2", 0, 2), WHOLE, nodes=2), {"lost": 1}),
    "failed": (job(CUT_SHORT, ending=Ending("NODE_FAIL")), {"lost": 1}),
    "finished, but recorded as failed": (job(WHOLE, ending=Ending("FAILED")), {"lost": 1}),
    "forgotten": (job(WHOLE, ending=None), {"lost": 1}),
    "completed with no start": (job(), {"lost": 1}),
    "completed with its work undone": (job(CUT_SHORT), {"lost": 1}),
    "ticket 1985": (
        job(run("a", "n1", 0, 12, "done"), run("b", "n1", 10, 13, "handler")),
        {"lost": 1, "overlapping": 1},
    ),
    "both wrote": (job(run("a", "n1", 0, 11), AGAIN), {"overlapping": 1}),
    "the old handler ran": (job(CUT_SHORT, run("a", "n1", 15, 15, "handler"), AGAIN), {"overlapping": 1}),
    "thawed after the new start ended": (job(CUT_SHORT, run("a", "n1", 30, 31), AGAIN), {"overlapping": 1}),
    "a surviving rank": (job(CUT_SHORT, run("a", "n3", 0, 12), AGAIN), {"overlapping": 1}),
    "three at once": (job(run("a", "n1", 0, 12), run("c", "n3", 5, 12), AGAIN), {"overlapping": 1}),
    "held": (job(CUT_SHORT, ending=Ending("held", in_queue=True)), {"stuck": 1}),
    "completing": (job(WHOLE, ending=Ending("COMPLETING", in_queue=True)), {"stuck": 1}),
    "a frozen copy left behind": (job(CUT_SHORT, AGAIN, alive=True), {"stuck": 1}),
}


@pytest.mark.parametrize(("trace", "expected"), CASES.values(), ids=CASES)
def test_what_counts_as_a_broken_promise(trace, expected):
    findings = check([trace], WORKERS, WORKERS, [])
    assert (counts(findings), findings.promises_kept) == (expected, not expected)


@pytest.mark.parametrize(
    ("spell", "count"),
    [
        (Unguarded("n1", 4, 15), "overlapping_unguarded"),
        (Unguarded("n2", 4, 15), "overlapping"),
        (Unguarded("n1", 1, 6), "overlapping"),
        (Unguarded("n1", 4, 11), "overlapping"),
        (Unguarded("n1", 13, 20), "overlapping"),
    ],
    ids=["during it", "another host", "healed before", "went on after the guard was back", "began before"],
)
def test_only_overlaps_under_a_dead_guard_and_a_cut_are_set_apart(spell, count):
    findings = check([job(run("a", "n1", 0, 15), AGAIN)], WORKERS, WORKERS, [spell])
    assert (counts(findings), findings.promises_kept) == ({count: 1}, count == "overlapping_unguarded")


def test_a_dead_guard_excuses_no_lost_job():
    assert counts(check([job(CUT_SHORT)], WORKERS, WORKERS, [Unguarded("n1", 0, 9)])) == {"lost": 1}


def test_a_healthy_host_must_be_back_in_service():
    findings = check([], WORKERS, ["n1", "n3"], [])
    assert (findings.out_of_service, findings.promises_kept) == (["n2"], False)


def faults(seed):
    return plan_faults(seed, 200, WORKERS, "head", ["head", "login1", "login2"])


def test_the_seed_fixes_the_plan():
    assert faults(1) == faults(1) != faults(2)
    assert plan_jobs(1, 50, 60, True) == plan_jobs(1, 50, 60, True) != plan_jobs(2, 50, 60, True)


@pytest.mark.parametrize("seed", range(5))
def test_a_full_soak_has_every_fault_and_takes_about_20_minutes(seed):
    plan = faults(seed)
    assert min(Counter(fault.kind for fault in plan)[kind] for kind in Kind) >= 15
    assert 17 * 60 < plan[-1].at_s < 24 * 60
    assert any(old.at_s + sum(old.spells_s) > new.at_s for old, new in pairwise(plan))
    for host in WORKERS:
        own = [fault for fault in plan if fault.host == host]
        assert all(old.at_s + sum(old.spells_s) < new.at_s for old, new in pairwise(own))
    assert len({name for job in plan_jobs(seed, 1000, 1200, True) for name in job.job_names}) == 1000
