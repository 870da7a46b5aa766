"""How often each host has been lost, and which hosts were lost under each job."""

import threading
from collections.abc import Callable, Sequence

from ..policy.records import Run
from ..policy.timing import FLAPS_FORGOTTEN_S

Flaps = dict[str, tuple[int, float]]
"""By host: its losses in a row, and when it last returned."""
LostHosts = dict[str, dict[int, tuple[str, float]]]
"""By job and run: the first host that was lost under it, and when. A switch takes many at once."""
_LOST_HOSTS_FORGOTTEN_S = 7 * 86400


class Losses:
    def __init__(
        self,
        flaps: Flaps,
        lost_hosts: LostHosts,
        lock: threading.Lock,
        save: Callable[[], None],
        now: Callable[[], float],
    ) -> None:
        """Both are parts of the watcher's notes, which `lock` guards and `save` writes."""
        self._flaps, self._lost_hosts, self._lock, self._save, self._now = flaps, lost_hosts, lock, save, now

    def earlier(self, name: str, lost_s: float) -> int:
        """A note from the future is from before this host rebooted, and is dropped."""
        count, returned_s = self._flaps.get(name, (0, 0))
        return count if lost_s - returned_s < FLAPS_FORGOTTEN_S and returned_s <= self._now() else 0

    def note_return(self, name: str, losses: int) -> None:
        with self._lock:
            if losses:
                self._flaps[name] = (losses, self._now())
                self._save()
            elif name in self._flaps:
                del self._flaps[name]
                self._save()

    def note_runs(self, name: str, runs: Sequence[Run]) -> dict[Run, list[str]]:
        """Returns all the hosts that each job has lost within a week. It is saved with the verdict's next stage."""
        with self._lock:
            now_s = self._now()
            for job, hosts in list(self._lost_hosts.items()):
                if not 0 <= now_s - max(at_s for _, at_s in hosts.values()) < _LOST_HOSTS_FORGOTTEN_S:
                    del self._lost_hosts[job]
            for run in runs:
                self._lost_hosts.setdefault(run.job, {}).setdefault(run.number, (name, now_s))
            return {run: sorted({host for host, _ in self._lost_hosts[run.job].values()}) for run in runs}

    def forget_job(self, job: str) -> None:
        with self._lock:
            self._lost_hosts.pop(job, None)
