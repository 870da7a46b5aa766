"""The watcher's access to Slurm."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from ..common.door import Door
from ..common.policy.attributes import lost_after_s
from ..common.policy.blame import BY_HAND, DISABLED, SUSPECT
from ..common.policy.records import Run, Scene, Verdict
from ..common.recent import Recent
from .controller import RESTING, Controller, Job, Node, unfold
from .library import installed_library
from .occupants import Occupants
from .squeue import ACTIVE

REASON_PREFIX = "mulligan:"
_PLANNED = {*RESTING, "REBOOT_ISSUED"}
_NO_TIMER_S = 10 * 86400
_TIMER_KEPT_S = 10
_LAUNCHES_KEPT = 10_000
_FEW_HOSTS = 16
_TOP_PRIORITY = 0xFFFFFFFD
REVOKED_S = 1.1
"""A job that starts on a node in the second in which it was killed there fails with "Job credential revoked"."""
_REBOOTED = "Node unexpectedly rebooted"


class SlurmQueue:
    whole_host = True
    poll_s = 4
    release_command = "scontrol release"
    in_flight_s = 13
    """slurmctld tries to connect for 12 s. A kill names only the job, so a late one would end its next run there."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._controller = Controller(door, installed_library(door))
        self._occupants = Occupants(door, self._controller)
        self._timer_s = Recent(self._read_timer_s, _TIMER_KEPT_S)
        self._skips_prolog = Recent(self._controller.quick_rerun_skips_prolog, _TIMER_KEPT_S)
        self._launched: deque[tuple[str, int]] = deque(maxlen=_LAUNCHES_KEPT)
        """Young runs that a guard has asked about, and whose launch has therefore arrived."""
        self._pending_since_s: dict[tuple[str, str], float] = {}
        self._lifted: set[tuple[str, str]] = set()

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        runs = []
        for job in self._controller.jobs(ids=jobs) if jobs else ():
            if host not in unfold(job.nodes):
                runs.append(replace(self._run(job), elsewhere=job.nodes or "no node"))
            elif job.state in ACTIVE:
                runs.append(self._run(job))
                if job.age_s < self.in_flight_s:
                    self._launched.append((job.id, job.restarts))
        return runs

    def look(self, host: str) -> Scene:
        node = self._controller.node(host)
        if node is None:
            return Scene((), excuse="Slurm has no such node in any partition")
        planned = ", ".join(sorted(node.flags & _PLANNED))
        # Setting a node DOWN takes every job off it.
        runs = () if "DOWN" in node.flags and "COMPLETING" not in node.flags else self._runs_on(host)
        return Scene(runs, planned and f"Slurm has it as {planned}", _site_reason(node))

    def out_of_touch(self) -> dict[str, list[Run]]:
        silent = self._controller.nodes(flag="NOT_RESPONDING")
        dead = {node.name for node in silent if not node.flags & {"DOWN", "IDLE", *_PLANNED}}
        lost = defaultdict(list)
        if not dead:  # a freeze that is due must not wait for it
            self._occupants.keep_up()
        if 0 < len(dead) <= _FEW_HOSTS and self._controller.queue_is_long():
            jobs = list({job.id: job for host in dead for job in self._occupants.of(host)}.values())
        else:
            jobs = self._controller.jobs(ACTIVE, sorted(dead)) if dead else []
        for job in (job for job in jobs if job.state in ACTIVE):
            for host in dead.intersection(unfold(job.nodes)):
                lost[host].append(self._run(job))
        return lost

    def keep_away(self, hosts: Collection[str]) -> None:
        """Slurm has only a drain for this, which admins and their monitoring would see for every short cut."""

    def drop(self, verdict: Verdict, scene: Scene) -> None:
        why = f"move {verdict.labels}"
        # `down` replaces the reason, so an admin's goes back in.
        reason = scene.site_reason or f"{REASON_PREFIX} {verdict.reason}"
        if not scene.site_reason:
            self._controller.set_node(verdict.host, "drain", "let no job arrive after the last look", reason)
            scene = Scene(self._runs_on(verdict.host))
        if not (named := verdict.still_running(scene)):
            return
        # `down` would requeue only this node's part of a heterogeneous job, and leave the others running.
        for leader in sorted({_whole(run.label) for run in named if "+" in run.label and not run.pinned}):
            self._door.change(["scontrol", "requeue", "incomplete", leader], why)
        if verdict.proved or (len(named) == len(scene.runs) and not any(run.pinned for run in named)):
            self._controller.set_node(verdict.host, "down", why, reason)
            return
        # `down` would take jobs that the verdict does not name, or end one whose owner has just forbidden a requeue.
        # `incomplete` keeps a job that has just been cancelled from coming back.
        for run in named:
            if run.pinned:
                self._door.change(
                    ["scontrol", "update", f"jobid={run.label}", "requeue=1"], "its copy is frozen for good"
                )
        self._door.change(["scontrol", "requeue", "incomplete", ",".join(_whole(run.label) for run in named)], why)

    def hold(self, run: Run, why: str) -> None:
        self._controller.hold(_whole(run.label), why)

    def hasten(self, verdict: Verdict, since_drop_s: float) -> bool:
        """A requeue sends a job to the back of the queue, and delays it by `cred_expire`."""
        numbers = {run.job: run.number - run.ending for run in verdict.runs}
        # A heterogeneous job waits for parts that the verdict does not name.
        by_id = self._controller.queue_is_long() and not any("+" in run.label for run in verdict.runs)
        queue = self._controller.jobs(["PENDING", "COMPLETING"], ids=list(numbers) if by_id else ())
        ours = [job for job in queue if numbers.get(job.id) == job.restarts - 1]
        node = self._controller.node(verdict.host)
        reusable = {
            run.job for run in verdict.runs if run.wide or verdict.rebooted or not node or "DOWN" not in node.flags
        }
        # If a launch arrives late and is refused, slurmctld fails the job by its id, whichever run that has reached.
        young = (run for run in verdict.runs if run.age_s + since_drop_s < self.in_flight_s and not run.ending)
        launching = {run.job for run in young if (run.job, run.number) not in self._launched}
        ending = {_whole(job.label) for job in queue if job.state != "PENDING"}
        now_s, ready, waiting = time.monotonic(), [], False
        for job in ours:
            pending = _whole(job.label) not in ending
            pending_s = self._pending_since_s.setdefault((verdict.id, job.id), now_s) if pending else None
            may_return = job.id in reusable or job.restarts > 1
            if (job.wide or (may_return and self._controller.forgets_late())) and self._skips_prolog.get():
                continue
            if pending_s is None or job.id in launching or (job.id in reusable and 0 <= now_s - pending_s < REVOKED_S):
                waiting = True
            elif (verdict.id, job.id) not in self._lifted:
                ready.append(job)
        self._lift(ready, None if by_id else [job for job in queue if job.state == "PENDING" and job.id not in numbers])
        self._lifted |= {(verdict.id, job.id) for job in ready}
        for job_id in () if waiting else numbers:
            self._pending_since_s.pop((verdict.id, job_id), None)
            self._lifted.discard((verdict.id, job_id))
        return not waiting

    def readmit(self, verdict: Verdict) -> None:
        node = self._controller.node(verdict.host)
        if not node or not verdict.forced or not node.flags & {"DOWN", "DRAIN"}:
            return
        ours = _is_for_a_loss(node.reason) or (verdict.rebooted and node.reason == _REBOOTED)
        # The admin had drained it, and all that we added is the DOWN.
        theirs = sorted(node.flags & {"DRAIN", "FAIL"}) if node.reason == verdict.site_reason else []
        if ours or (theirs and "DOWN" in node.flags):
            # Never `idle`, which skips the registration that makes Slurm forget the old copies.
            self._controller.set_node(node.name, "resume", "it is back")
            # The node takes no job until it has registered, which covers the gap.
            for flag in theirs:
                self._controller.set_node(node.name, flag, "the site's own", node.reason)

    def _runs_on(self, host: str) -> tuple[Run, ...]:
        return tuple(map(self._run, self._occupants.of(host)))

    def _lift(self, jobs: list[Job], others: list[Job] | None) -> None:
        groups = defaultdict(list)
        for job in jobs:
            groups[priority_to_be_next(job.priority, job.partitions, others)].append(_whole(job.label))
        for priority, labels in groups.items():
            self._controller.start_now(labels, priority, "start it next")

    def _run(self, job: Job) -> Run:
        ending = job.state == "COMPLETING"
        pinned = (
            "" if ending else "it is interactive" if not job.batch else "" if job.requeue else "it may not be requeued"
        )
        run = Run(job.id, job.restarts, job.label, job.age_s, self._timer_s.get(), pinned, job.wide)
        return replace(run, lost_after_s=lost_after_s(job.own), ending=ending, owner=job.owner)

    def _read_timer_s(self) -> float:
        return self._controller.node_timeout_s() or _NO_TIMER_S


def priority_to_be_next(priority: int, partitions: Collection[str], others: Sequence[Job] | None) -> int | None:
    """None if it needs no other. Priority 0 is a hold, which any other would release.

    `others` is None for a queue that is too long to list.
    """
    theirs = [other.priority for other in others or () if other.partitions.intersection(partitions)]
    rivals = _TOP_PRIORITY if others is None else max(theirs, default=0)
    return min(rivals + 1, _TOP_PRIORITY) if 0 < priority <= rivals else None


def _whole(label: str) -> str:
    """`5` for `5+1`, a part of a heterogeneous job."""
    return label.partition("+")[0]


def _site_reason(node: Node) -> str:
    return node.reason if node.out_for and not _is_for_a_loss(node.reason) else ""


def _is_for_a_loss(reason: str) -> bool:
    """A host that was disabled stays so through a power loss, as one that an admin has drained does."""
    return reason.startswith(REASON_PREFIX) and not reason.startswith((SUSPECT, DISABLED, BY_HAND))
