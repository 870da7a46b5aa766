"""The schedulers' own failure timers: what one lease setting implies, and what given timers cost."""

from msgspec import Struct


class CondorTimers(Struct, frozen=True):
    """In seconds. The defaults are HTCondor's."""

    lease: float = 2400
    starter_update: float = 300
    starter_update_max: float = 3000
    upload_timeout: float = 300
    keepalive: float = 360
    schedd_interval: float = 300
    negotiator_interval: float = 60
    dead_ad: float = 1800
    """How long a dead slot can still be matched."""

    @property
    def given_up_s(self) -> float:
        """The longest from a fault until the shadow gives the job up."""
        by_keepalive_s = self.keepalive + 5 * 75  # the kernel's spacing: HTCondor's own is never compiled in
        by_updates_s = 3 * self.starter_update_max
        if by_updates_s <= by_keepalive_s:
            return max(by_updates_s, self.lease)
        # A keepalive error restarts a lease that has not run out.
        return by_keepalive_s + (self.lease if by_keepalive_s < self.lease else 0)

    @property
    def recovery_s(self) -> float:
        idle_s = self.given_up_s + 50  # its last call to the dead startd
        return max(idle_s + self.schedd_interval, self.dead_ad) + self.negotiator_interval

    @property
    def old_copy_lives_s(self) -> float:
        """On a cut, the starter blocks in two reads before it looks at its lease."""
        return max(self.lease, self.starter_update + 2 * self.upload_timeout)


def condor_tuning(lease_s: int) -> CondorTimers:
    """Upper bounds for the timers that would otherwise hide a lease of this length, or outlive it."""
    return CondorTimers(
        lease=lease_s,
        starter_update=lease_s // 6,
        starter_update_max=lease_s // 6,
        upload_timeout=lease_s // 3,
        schedd_interval=lease_s // 3,
        dead_ad=lease_s,
    )


class SlurmTimers(Struct, frozen=True):
    """In seconds. The defaults are Slurm's."""

    node_timeout: float = 300
    requeue_delay: float = 120
    sched_interval: float = 60

    @property
    def recovery_s(self) -> float:
        # Pings go out each third of the timeout, and a node is judged by the time of the round before.
        return self.node_timeout * 5 / 3 + self.requeue_delay + 1 + self.sched_interval


def slurm_tuning(lease_s: int) -> SlurmTimers:
    """The delay is also the life of a job credential, which has to outlast the site's prolog."""
    return SlurmTimers(node_timeout=lease_s, requeue_delay=min(120, lease_s // 2))
