"""Gets a job that has left its host going again: without Slurm's delay, and on another host where there is one."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from ..common import audit
from ..common.calls.reports import Errand
from ..common.door import Door
from ..common.errors import NoAnswer
from ..common.marked_rows import Row
from ..common.policy.attempts import MOST_FREE_RUNS
from ..common.policy.blame import SUSPECT
from ..common.recent import Recent
from ..common.scheduler import Diary
from .comment import split_comment, with_settings
from .controller import Controller, Job
from .queue import REVOKED_S, priority_to_be_next
from .squeue import ACTIVE, FINISHED

_NO_NODE_FITS = re.compile("BadConstraints|ReqNodeNotAvail|PartitionConfig|DOWN|DRAINED")
_REQUEUE_WITHIN_S = 3600
Step = tuple[Errand, float | None]


class SlurmErrands:
    def __init__(self, door: Door) -> None:
        self._door, self._controller = door, Controller(door)
        self._skips_prolog = Recent(self._controller.quick_rerun_skips_prolog, kept_s=10)

    def hurry(self, errands: Sequence[Errand], rows: Mapping[str, Row], diary: Diary) -> Iterator[Step]:
        usable, rivals = cache(self.usable_nodes), cache(self._rivals)
        seen = set()
        for errand in errands:
            row = rows.get(errand.job)
            ours = row and row["UserName"] == errand.owner
            if not row or not ours or not (errand.overtaken or (errand.step and row["State"] not in FINISHED)):
                yield errand, None
                continue
            if errand.job in seen:  # its earlier errand may just have changed the row
                yield errand, 0.1
                continue
            seen.add(errand.job)
            if errand.pending_s and errand.undo is None and self._should_avoid(errand, row, usable):
                diary.keep(errand := replace(errand, undo=row["ExcNodes"]))
            try:
                if errand.overtaken:
                    yield self._rescue(errand, row, diary)
                else:
                    yield self._stop_avoiding(errand, row) if errand.sent else self._send_on(errand, row, rivals)
            except NoAnswer as error:  # one job's trouble must not hold up the others
                audit.record("trouble", f"cannot hurry job {errand.job}: {error}", logging.WARNING)
                yield errand, max(2, time.time() - errand.since_s)

    def may_start_now(self, row: Row, on_a_new_host: bool = False) -> bool:
        safe = row["NumNodes"] in ("1", "1-1") and (on_a_new_host or not self._controller.forgets_late())
        return safe or not self._skips_prolog.get()

    def has_choice(self, row: Row, host: str, usable: set[str]) -> bool:
        if row["ReqNodes"] or "+" in row["JobArrayID"]:
            return False
        others = usable - {host, *self._controller.expand(row["ExcNodes"])}
        return len(others) >= int(row["NumNodes"].partition("-")[0])

    def usable_nodes(self, partitions: str) -> set[str]:
        """A suspect is most often back within seconds."""
        with suppress(NoAnswer):
            return {
                node.name
                for node in self._controller.nodes(partitions=partitions.split(","))
                if not node.flags & {"DOWN", "NOT_RESPONDING", "FUTURE"}
                and (not node.out_for or node.reason.startswith(SUSPECT))
            }
        return set()

    def _rescue(self, errand: Errand, row: Row, diary: Diary) -> Step:
        """Slurm checks a script's exit by host name alone, so an old copy's can end a run that is still going."""
        age_s = time.time() - errand.since_s
        if int(row["RestartCnt"]) != errand.run or errand.run >= MOST_FREE_RUNS or age_s > _REQUEUE_WITHIN_S:
            return errand, None
        if row["State"] not in FINISHED:
            return errand, min(max(1, age_s / 2), 30)
        if row["State"] not in ("COMPLETED", "FAILED") or row["Requeue"] == "0":
            return errand, None
        why = f"Slurm ended it as {row['State']} while it still ran, on the word of an older copy or launch"
        self._door.change(["scontrol", "requeue", errand.job], why)
        diary.note_rescue(errand, why)
        return replace(errand, overtaken=False, step="requeue", since_s=time.time()), 0.1

    def _send_on(self, errand: Errand, row: Row, rivals: Callable[[], list[Job] | None]) -> Step:
        """A requeue delays a job by `cred_expire`, and a release keeps that."""
        later_runs, age_s = int(row["RestartCnt"]) - errand.run, time.time() - errand.since_s
        if later_runs > 1 or (later_runs and row["State"] in ACTIVE) or age_s > _REQUEUE_WITHIN_S:
            return replace(errand, sent=True), 2
        if row["State"] != "PENDING":
            return errand, max(0.2, age_s / 10)
        if not errand.pending_s:
            # A second opinion has another host, where no kill has just been.
            return replace(errand, pending_s=time.time()), 0.001 if errand.second_opinion else REVOKED_S
        if errand.undo is None and (early_s := errand.pending_s + REVOKED_S - time.time()) > 0:
            return errand, early_s
        changes = ["starttime=now"] * self.may_start_now(row, errand.undo is not None and not errand.run)
        if errand.undo is not None:
            changes.append(f"excnodelist={_excluded(errand)}")
        if errand.second_opinion:  # it has had its turn in the queue, and a host waits for its result
            priority = priority_to_be_next(int(row["PriorityLong"]), row["Partition"].split(","), rivals())
            changes += [f"priority={priority}"] if priority else []
        if int(split_comment(row["Comment"])[1].get("attempt", 1)) < errand.next_attempt:
            changes.append(f"comment={with_settings(row['Comment'], {'attempt': str(errand.next_attempt)})}")
        if changes:
            self._update(errand, *changes, why="run it again without delay")
        return replace(errand, sent=True), None if errand.undo is None else 2

    def _rivals(self) -> list[Job] | None:
        """The waiting jobs that have not had a turn, unless they are too many to list."""
        if self._controller.queue_is_long():
            return None
        return [job for job in self._controller.jobs(["PENDING"]) if not job.restarts]

    def _should_avoid(self, errand: Errand, row: Row, usable: Callable[[str], set[str]]) -> bool:
        if errand.step != "requeue" or errand.sent:
            return False
        nodes = usable(row["Partition"])
        return (errand.second_opinion or errand.host in nodes) and self.has_choice(row, errand.host, nodes)

    def _stop_avoiding(self, errand: Errand, row: Row) -> Step:
        """It cannot be undone while the job runs, and would narrow every later requeue."""
        if errand.undo is None:
            return errand, None
        waited_s = time.time() - errand.pending_s
        if row["State"] != "PENDING":
            return errand, min(max(0.5, waited_s / 10), 30)
        # Slurm also gives these reasons while the other hosts are drained, as suspects are for a moment.
        hopeless = _NO_NODE_FITS.search(row["Reason"]) and (not errand.second_opinion or waited_s > 60)
        if int(row["RestartCnt"]) == errand.run + 1 and not hopeless and waited_s < errand.avoid_s:
            return errand, min(max(2, waited_s / 30), 30)
        if set(self._controller.expand(row["ExcNodes"])) == set(self._controller.expand(_excluded(errand))):
            self._update(errand, f"excnodelist={errand.undo}", why=f"let it run on {errand.host} again")
        return errand, None

    def _update(self, errand: Errand, *changes: str, why: str) -> None:
        self._door.change(["scontrol", "update", f"jobid={errand.job}", *changes], why, nothing="no longer pending")


def _excluded(errand: Errand) -> str:
    return f"{errand.undo},{errand.host}".strip(",")
