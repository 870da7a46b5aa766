"""The estimates of the schedulers' own recovery, against runs of HTCondor 23.9.6 and Slurm 24.11.5."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.common.config import LONGEST_NATIVE_LEASE_S, SHORTEST_NATIVE_LEASE_S
from mulligan.common.policy.native import CondorTimers, SlurmTimers, condor_tuning, slurm_tuning

seeded = settings(derandomize=True, database=None, deadline=None)
leases_s = st.integers(SHORTEST_NATIVE_LEASE_S, LONGEST_NATIVE_LEASE_S) | st.integers(SHORTEST_NATIVE_LEASE_S, 2400)


@pytest.mark.parametrize(
    ("timers", "slowest_measured_s"),
    [
        pytest.param(CondorTimers(), 3340, id="condor, stock"),
        pytest.param(CondorTimers(lease=60), 1795, id="condor, only the lease"),
        pytest.param(CondorTimers(lease=60, keepalive=10), 1780, id="condor, lease and keepalive"),
        pytest.param(CondorTimers(lease=60, starter_update=10, starter_update_max=10), 1500, id="condor, dead ad"),
        pytest.param(
            CondorTimers(lease=60, starter_update=10, starter_update_max=10, upload_timeout=20, dead_ad=60),
            350,
            id="condor, stock SCHEDD_INTERVAL",
        ),
        pytest.param(condor_tuning(60), 175, id="condor, tuned to 60 s"),
        pytest.param(condor_tuning(300), 329, id="condor, tuned to 300 s"),
        pytest.param(SlurmTimers(), 621, id="slurm, stock"),
    ],
)
def test_an_estimate_covers_the_slowest_measured_recovery_and_is_under_twice_it(timers, slowest_measured_s):
    assert slowest_measured_s <= timers.recovery_s < 2 * slowest_measured_s


def test_the_estimate_covers_slurm_at_its_floor():
    assert 22 <= SlurmTimers(node_timeout=10, requeue_delay=5, sched_interval=1).recovery_s < 30


def test_stock_slurm_is_expected_to_requeue_no_sooner_than_measured():
    assert SlurmTimers(requeue_delay=0, sched_interval=0).recovery_s == pytest.approx(494, abs=10)


@pytest.mark.parametrize(
    ("timers", "measured_s"),
    [(CondorTimers(), 3130), (CondorTimers(lease=60), 727), (CondorTimers(lease=60, keepalive=10), 453)],
)
def test_the_shadow_gives_up_when_it_was_measured_to(timers, measured_s):
    # The kernel's timers fired up to 68 s late, on a keepalive of 10 s and five probes.
    assert timers.given_up_s == pytest.approx(measured_s, rel=0.16 if timers.keepalive == 10 else 0.02)


def test_a_short_lease_alone_leaves_the_old_copy_running_beside_the_new_one():
    timers = CondorTimers(lease=60, starter_update=10, starter_update_max=10, schedd_interval=20, dead_ad=60)
    assert timers.old_copy_lives_s == pytest.approx(611, abs=5)
    assert timers.old_copy_lives_s > timers.recovery_s


def test_a_60_s_lease_gives_the_measured_settings():
    assert condor_tuning(60) == CondorTimers(
        lease=60, starter_update=10, starter_update_max=10, upload_timeout=20, schedd_interval=20, dead_ad=60
    )


@seeded
@given(leases_s)
def test_under_tuning_the_old_copy_dies_with_its_lease(lease_s):
    timers = condor_tuning(lease_s)
    assert timers.old_copy_lives_s == lease_s <= timers.given_up_s


@seeded
@given(st.integers(SHORTEST_NATIVE_LEASE_S, 1200))
def test_under_tuning_no_other_timer_hides_a_short_lease(lease_s):
    assert condor_tuning(lease_s).given_up_s == lease_s


@seeded
@given(leases_s, leases_s, st.sampled_from([condor_tuning, slurm_tuning]))
def test_a_shorter_lease_never_recovers_later(one_s, other_s, tuning):
    assert tuning(min(one_s, other_s)).recovery_s <= tuning(max(one_s, other_s)).recovery_s


@seeded
@given(leases_s)
def test_slurm_tuning_leaves_a_prolog_30_s_and_never_lengthens_the_delay(lease_s):
    timers = slurm_tuning(lease_s)
    assert timers.node_timeout == lease_s
    assert 30 <= timers.requeue_delay <= SlurmTimers().requeue_delay
