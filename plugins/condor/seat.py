"""A job's run, from its environment and from the ad that the starter leaves in its sandbox."""

from __future__ import annotations

import posix as os
import time

from ..common.policy.rules import rules_for
from ..common.runner.disk import exists, read_text
from ..common.runner.seat import Leave, Seat
from .job_ad import ARCHIVE, FAILURES, MARK, NEXT, is_one_of_many, read_ad

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..common.policy.rules import Snapshot
    from ..common.runner.link import Link

_SIGCHLD, _SIGCONT = 17, 18
_LONGEST_LEAD_S = 30


class CondorSeat(Seat):
    # A job chooses the signals that it gets for a hold, a removal and an eviction.
    stop_signals = frozenset(range(1, 32)) - {_SIGCHLD, _SIGCONT}
    second_opinions = True

    def __init__(self, site: Snapshot, environment: dict[str, str]) -> None:
        super().__init__(site, environment)
        self.sandbox = environment["_CONDOR_SCRATCH_DIR"]
        ad = self.ad = read_ad(read_text(environment["_CONDOR_JOB_AD"]))
        self.label, self.owner = f"{ad['clusterid']}.{ad['procid']}", ad.get("owner", "")
        # Read now: a job may empty its sandbox.
        self.chirp_config = read_text(environment.get("_CONDOR_CHIRP_CONFIG", ""))
        self.schedd = ad.get("globaljobid", "").partition("#")[0]
        self.many = is_one_of_many(ad)
        self.host = os.uname().nodename
        self.run = int(ad.get("jobcurrentstartdate", 0))
        self.rules = rules_for(site, "", ad.get("acctgroup", ""))
        self.holder = f"{self.sandbox}/.mulligan"
        self.archive = f"{self.sandbox}/{ARCHIVE}"
        self.count = f"{self.holder}/attempt"
        """For the runner that the starter starts in our place after a checkpoint of the job's own."""
        self.farewell = f"{self.holder}/farewell"
        """Left for the runner that the starter starts in our place after a checkpoint."""
        # condor_ssh_to_job's sshd comes through the wrapper too, beside a job that has processes.
        self.watched = MARK.lower() in ad and self.rules["runner"] and not self._is_visitor()
        self.rerun = bool({FAILURES.lower(), NEXT.lower(), "numholdsbyreason"} & ad.keys()) or exists(self.count)
        starts_s = {"allowedjobduration": int(ad.get("shadowbday", self.run)), "allowedexecuteduration": time.time()}
        limits = [(start_s, int(ad[name])) for name, start_s in starts_s.items() if ad.get(name, "").isdigit()]
        # The shadow holds a job at any moment past its limit, and then no file can be saved.
        ends_s = [start_s + limit_s - min(limit_s / 10, _LONGEST_LEAD_S) for start_s, limit_s in limits]
        self.limit_at_s = min(ends_s, default=None)

    def _is_visitor(self) -> bool:
        return any(exists(f"/proc/{pid}") for pid in self.environment.get("_CONDOR_JOB_PIDS", "").split())

    def owners_error_file(self) -> str:
        folder, file = self.ad.get("origiwd", self.ad["iwd"]), self.ad.get("originalerr", self.ad.get("err", ""))
        return file if file.startswith("/") else f"{folder}/{file}"

    def arrive(self) -> None:
        if self.watched and exists(self.farewell):
            from .link import finish_leaving

            raise Leave(finish_leaving(self))

    def link(self) -> Link:
        from .link import CondorLink

        return CondorLink(self)
