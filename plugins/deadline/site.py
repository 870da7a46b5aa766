"""The farm as the admin's host reaches it: through the shared folder alone. This is not shipped."""

import time
from pathlib import Path

from msgspec import Struct

from ..common.config import Setup
from ..common.errors import NoAnswer
from ..common.policy.blame import BY_HAND, DISABLED
from ..common.roles import Roles
from ..common.scheduler import Review
from .repository import placement_of
from .share import HAND, Share, read_marks


class FarmWorker(Struct, frozen=True):
    name: str
    reason: str = ""
    """Why mulligan has it out, if it has."""
    order: str = ""
    """`enable` or `disable`, if one waits for house cleaning."""


class DeadlineSite:
    """This host runs nothing of Deadline's that needs setting up: all that is in the repository."""

    def is_worker(self) -> bool:
        return False

    def files(self, roles: Roles) -> dict[Path, bytes]:
        return {}

    def activate(self, roles: Roles, changed: bool) -> None:
        pass

    def review(self) -> Review:
        raise NoAnswer("mulligan does not read Deadline's timers")


def read_farm(setup: Setup) -> list[FarmWorker]:
    share, now_s = Share(placement_of(setup).shared_dir), time.time()
    try:
        known = share.register(now_s)
        waiting = {order.worker.lower(): order.what for order in share.open_orders(now_s)}
        reasons = {}
        for name in sorted(share.out.names(), reverse=True):  # by hand last
            if errors := read_marks(share.out, name):
                last = known[errors[-1].worker.lower()] = errors[-1]
                by_hand = name.startswith(HAND) and BY_HAND + (share.orders.read(str(last)).decode() or "an admin")
                reasons[last.worker.lower()] = by_hand or f"{DISABLED}{len(errors)} error(s), last in job {last.job}"
    except OSError as error:
        raise NoAnswer(f"cannot read the shared folder: {error}") from None
    return [FarmWorker(known[name].worker, reasons.get(name, ""), waiting.get(name, "")) for name in sorted(known)]
