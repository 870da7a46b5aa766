"""Slows the guards down as the cluster grows, so that their load on etcd does not."""

from .. import audit
from ..policy.timing import pace_for
from .roster import Roster
from .store import Store

PACE_S = 1


def set_pace(roster: Roster, store: Store, max_renewals: int) -> None:
    """It matters most when etcd is swamped, so give it a store with a long deadline."""
    current = store.read_orders().pace
    newcomers = roster.count_newcomers()
    guards = roster.count_guards() + newcomers
    pace = pace_for(guards, max_renewals, current)
    # A watcher that has not read etcd yet knows only those that have called it.
    if pace.renew_s > current.renew_s or (guards > newcomers and pace != current):
        store.set_pace(pace)
        audit.record("pace", f"{guards} guards renew every {pace.renew_s:g} s, and wait {pace.lease_s} s or more")
