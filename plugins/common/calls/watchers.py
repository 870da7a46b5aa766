"""All the cluster's watchers, as a guard calls them: a controller and its backups, or several access points."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..config import Setup
from ..errors import KeysRefused, NoAnswer, Refused
from ..policy.records import Duplicate, Run, Verdict
from ..policy.timing import PATIENCE_S
from ..roles import is_this_host
from .endpoint import WatcherClient
from .switch import Switch

Reply = TypeVar("Reply")


class Watchers:
    def __init__(self, setup: Setup) -> None:
        self._config = setup.config
        self.by_name = {name: WatcherClient(setup, name) for name in setup.config.controllers}
        self._order = sorted(self.by_name, key=lambda name: len(self.by_name) > 1 and not is_this_host(name))
        self._address = ""
        self.unprobed = tuple(self.by_name)
        """Those whose probe has not reached this host yet."""

    def acknowledge(self, host: str, timeout_s: float) -> tuple[Verdict, ...]:
        """Any of them could write a verdict, so each must restart its wait, or be down."""
        verdicts: list[Verdict] = []
        refusal: Refused | None = None
        for watcher in self.by_name.values():
            try:
                verdicts += watcher.acknowledge(host, timeout_s)
            except Refused as error:
                refusal = refusal if isinstance(refusal, KeysRefused) else error
        if refusal:
            raise refusal
        return tuple({verdict.id: verdict for verdict in verdicts}.values())

    def release(self, host: str, pause: Switch) -> tuple[Verdict, ...]:
        """Each must answer. One that is down would go by the old terms when it starts."""
        answers = [watcher.release(host, pause) for watcher in self.by_name.values()]
        return tuple({verdict.id: verdict for verdicts in answers for verdict in verdicts}.values())

    def switch(self) -> Switch:
        return self.ask("", lambda watcher: watcher.switch(patience_s=PATIENCE_S))

    def keep_open(self) -> None:
        """Any call will do, and this is the cheapest."""
        for watcher in self.by_name.values():
            with suppress(NoAnswer):
                watcher.switch(patience_s=PATIENCE_S)

    def introduce(self, port: int) -> str:
        for name in self.unprobed:
            try:
                address = self.by_name[name].introduce(port)
            except NoAnswer:
                if name == self.unprobed[-1] and not self._address:
                    raise
            else:
                self._address = self._address or address
                self.unprobed = tuple(other for other in self.unprobed if other != name)
        return self._address

    def describe(self, host: str, jobs: Sequence[str]) -> list[Run]:
        by_schedd = defaultdict(list)
        for job in jobs:
            by_schedd[job.rpartition("#")[0]].append(job)
        runs = []
        for schedd, ids in by_schedd.items():
            runs += self.ask(schedd, partial(WatcherClient.describe, host=host, jobs=ids))
        return runs

    def ping(self) -> None:
        self.ask("", lambda watcher: watcher.health(timeout_s=1))

    def report_duplicate(self, duplicate: Duplicate) -> None:
        self.ask(duplicate.job.rpartition("#")[0], lambda watcher: watcher.report_duplicate(duplicate))

    def report_unstuck(self, host: str) -> None:
        self.ask("", lambda watcher: watcher.report_unstuck(host))

    def name_for(self, schedd: str) -> str:
        """The access point that has this schedd or, failing that, this host or the first."""
        host = schedd.rpartition("@")[2].partition(".")[0].lstrip("\\").lower()  # a guard's ids begin with a backslash
        return next((name for name in self.by_name if name.partition(".")[0] == host), self._order[0])

    def ask_all(self, question: Callable[[WatcherClient], Reply]) -> list[Reply]:
        """The answers of the watchers that share this host's queue. Raises NoAnswer if there is none."""
        replies = []
        for watcher in self.by_name.values() if self._config.scheduler == "slurm" and len(self.by_name) > 1 else ():
            with suppress(NoAnswer):
                replies.append(question(watcher))
        return replies or [self.ask("", question)]

    def ask(self, schedd: str, question: Callable[[WatcherClient], Reply]) -> Reply:
        """The job's own access point, or on Slurm whichever answers, starting with the last that did."""
        if self._config.scheduler == "condor":
            return question(self.by_name[self.name_for(schedd)])
        *others, last = order = self._order
        for name in others:
            with suppress(NoAnswer):
                return question(self.by_name[name])
            self._order = [*order[order.index(name) + 1 :], *order[: order.index(name) + 1]]
        return question(self.by_name[last])
