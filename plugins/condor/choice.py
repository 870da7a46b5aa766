"""Whether a pool has another host that a job could run on."""

import classad2

from ..common.door import Door
from .tools import quote

_MOST_SLOTS = 200
_RESOURCES = ("Cpus", "Memory", "Disk", "GPUs")


def can_run_elsewhere(door: Door, job: str, host: str) -> bool:
    """By its own requirements, against each slot as it would be when idle. A pool too large to read counts as yes."""
    others = f"DynamicSlot =!= true && Offline =!= true && splitSlotName(Name)[1] != {quote(host)}"
    slots = _ads(door, "condor_status", "-limit", str(_MOST_SLOTS), "-constraint", others)
    for slot in slots:
        for name in (name for name in _RESOURCES if f"TotalSlot{name}" in slot):
            slot[name] = slot[f"TotalSlot{name}"]
    fits = (slot.matches(ad) for ad in _ads(door, "condor_q", job) for slot in slots)
    return len(slots) >= _MOST_SLOTS or any(fits)


def _ads(door: Door, *argv: str) -> list[classad2.ClassAd]:
    return list(classad2.parseAds(door.read([*argv, "-long"]), classad2.ParserType.Old))
