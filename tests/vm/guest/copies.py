"""One start of a job on the worker, as the kernel sees it."""

import json
import time
from pathlib import Path

import psutil

from mulligan.drill.lab import wait_for

CGROUPS = Path("/sys/fs/cgroup")
_DAEMON = """setsid --fork env -i RUN=$RUN /bin/bash -c "$(declare -f note beat; trap -p TERM); beat daemon" """


def submit(cluster):
    """A job with a child that has left its process tree, its session and its environment."""
    return cluster.submit(prelude=_DAEMON)


class Copy:
    """Waits until the job's nth start runs, and the guard has learnt of it."""

    def __init__(self, cluster, job, number=1):
        self._job, self._number = job, number
        job.wait_for_run(number, timeout_s=120)
        self.wait_until_writing()
        (self.cgroup,) = CGROUPS.glob(cluster.job_cgroups)
        self.places = self.find_places()
        # Until then it is left to the scheduler's timer, which `status` can show only after the guard's first query.
        time.sleep(5)
        wait_for(lambda: _is_protected(cluster), "the guard to take the job on")

    @property
    def beats(self):
        return self._job.runs()[self._number - 1]

    @property
    def frozen(self):
        return "frozen 1" in (self.cgroup / "cgroup.events").read_text()

    def find_places(self):
        """The cgroup of each of the owner's processes."""
        return {
            pid: CGROUPS / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/") for pid in owners_pids()
        }

    def wait_until_writing(self):
        since = time.time()
        wait_for(lambda: {b.what for b in self.beats if b.time > since} >= {"main", "daemon"}, "both to write", 60, 0.5)


def owners_pids():
    found = psutil.process_iter(["username", "status"])
    return [p.pid for p in found if p.info["username"] == "user1" and p.info["status"] != psutil.STATUS_ZOMBIE]


def _is_protected(cluster):
    (worker,) = json.loads(cluster.head.run("mulligan", "status", "--json"))["workers"]
    return worker["state"] == "armed" and not worker["detail"]
