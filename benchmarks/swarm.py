"""Many real guards in one process, for many_guards.py to run on a lab host.

Each has its own connections and one young job. Only the job, its freezer and the scheduler's word on it are made up,
and the steps share a pool of threads.
"""

import json
import resource
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from mulligan.common.calls.watchers import Watchers
from mulligan.common.config_file import load_setup
from mulligan.common.failover.agenda import Agenda
from mulligan.common.failover.guard import Guard
from mulligan.common.failover.guard_loops import GuardLoops
from mulligan.common.failover.guard_notes import GuardNotes
from mulligan.common.failover.store import open_store
from mulligan.common.loops import Timer, Trouble, seconds
from mulligan.common.paths import CONFIG_DIR
from mulligan.common.policy.records import Run, Start
from mulligan.common.policy.timing import QUICKEST
from mulligan.common.processes import uptime_s

HOST = socket.gethostname().partition(".")[0]
STARTS_A_TURN = 6
_TURN_S = 0.5
UNSETTLED = 12
"""As in a rolling install, no more start while this many are not at rest."""
LOOK_S = 30
"""No job ever arrives, and a real guard looks on a core of its own."""
loops: dict[str, "PooledLoop"] = {}
agenda = Agenda(
    lambda name: loops[name].turn(), threads=2500
)  # made as needed; a call that waits must not delay another


class PooledLoop:
    def __init__(
        self, doing: str, step: Callable[[], float | None], period_s: Timer, retry_s: Timer | None = None, **_: bool
    ) -> None:
        self._name, self._trouble = str(len(loops)), Trouble(doing)
        self._step, self._period_s, self._retry_s = step, period_s, retry_s or period_s
        loops[self._name] = self

    def wake(self) -> None:
        agenda.add([self._name])

    start = wake

    def turn(self) -> float:
        began_s = time.monotonic()
        sooner_s = self._trouble.attempt(self._step, self._retry_s)
        rest_s = began_s + seconds(self._period_s) - time.monotonic()
        return max(0.001, rest_s if sooner_s is None else min(rest_s, sooner_s))


class Machine:
    """A guard's worker, fence and notebook."""

    whole_host = works = True

    def __init__(self, name: str) -> None:
        self._name, self._start = name, Start("job", "job", uptime_s(), (), False, "", "", "")
        self.frozen, self.freezes = False, 0

    def identity(self) -> tuple[str, int]:
        return self._name, 9

    def starts(self) -> list[Start]:
        return [self._start]

    def glance(self) -> None: ...

    def freeze(self, *_: object) -> None:
        self.frozen, self.freezes = True, self.freezes + (not self.frozen)

    def thaw(self, _: Start) -> None:
        self.frozen = False

    def load(self) -> GuardNotes:
        return GuardNotes()

    def try_to_save(self, _: GuardNotes) -> None: ...


class KnowingWatchers(Watchers):
    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        return [Run(job, 0, job, 1, 300) for job in jobs]


class CountedSocket(ssl.SSLSocket):
    handshakes = 0

    def do_handshake(self, block: bool = False) -> None:
        CountedSocket.handshakes += 1
        super().do_handshake(block)


def main() -> None:
    sys.setswitchinterval(0.2)  # or hundreds of threads spend a core on asking for the interpreter
    ssl.SSLContext.sslsocket_class = CountedSocket
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    threading.Thread(target=agenda.run, daemon=True).start()
    setup, guards, unsettled = load_setup(CONFIG_DIR), {}, 0
    while True:
        began_s = time.monotonic()
        size = int(Path("/shared/swarm-size").read_text() or 0)
        for number in range(len(guards), size)[: STARTS_A_TURN * (unsettled < UNSETTLED)]:
            machine = Machine(name := f"{HOST}-{number}")
            guards[machine] = Guard(
                limits=setup.config.failover.limits,
                observe=False,
                boot_id=name,
                worker=machine,
                fence=machine,
                store=open_store(setup, QUICKEST.timeout_s(), connections=2),
                watcher=KnowingWatchers(setup),
                notebook=machine,
                now=uptime_s,
            )
            GuardLoops(guards[machine], loop=PooledLoop, look_s=LOOK_S).start()
            time.sleep(_TURN_S / STARTS_A_TURN / 2)
        state = {
            "at rest": sum(guard.is_at_rest() and guard.stand_in.introduced for guard in guards.values()),
            "renewals": sum(1 / guard.lease.pace.renew_s for guard in guards.values()),
            "freezes": sum(machine.freezes for machine in guards),
            "handshakes": CountedSocket.handshakes,
        }
        unsettled = len(guards) - state["at rest"]
        (draft := Path(f"/shared/{HOST}.draft")).write_text(json.dumps(state))
        draft.replace(f"/shared/swarm-{HOST}.json")
        time.sleep(max(0, began_s + _TURN_S - time.monotonic()))


if __name__ == "__main__":
    main()
