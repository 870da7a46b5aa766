"""Whether a pool has another host that a job could run on."""

import re

import classad2

from ..common.door import Door
from ..common.policy.blame import SUSPECT
from .job_ad import REASON
from .tools import condor_q_by_id, quote

_MOST_SLOTS = 200
_NAMES_A_HOST = re.compile(r"\b(Machine|Name)\b(?! *(=!=|!=|isnt))", re.IGNORECASE)
_RESOURCES = ("Cpus", "Memory", "Disk", "GPUs")


def can_run_elsewhere(door: Door, job: str, host: str) -> bool:
    """By its own requirements, against each slot as it would be when idle.

    In a pool too large to read, a job that none of a sample fits still can, unless it asks for a host by name.
    """
    others = f"DynamicSlot =!= true && Offline =!= true && splitSlotName(Name)[1] != {quote(host)}"
    enabled = f'({REASON} =?= undefined || {REASON} == "" || regexp("^{SUSPECT}", {REASON}))'
    slots = _ads(door, "condor_status", "-limit", str(_MOST_SLOTS), "-constraint", f"{others} && {enabled}")
    for slot in slots:
        for name in (name for name in _RESOURCES if f"TotalSlot{name}" in slot):
            slot[name] = slot[f"TotalSlot{name}"]
    ads = _ads(door, *condor_q_by_id([job]))
    if any(slot.matches(ad) for ad in ads for slot in slots):
        return True
    return len(slots) >= _MOST_SLOTS and any(not _NAMES_A_HOST.search(str(ad.get("Requirements"))) for ad in ads)


def _ads(door: Door, *argv: str) -> list[classad2.ClassAd]:
    return list(classad2.parseAds(door.read([*argv, "-long"]), classad2.ParserType.Old))
