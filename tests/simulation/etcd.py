"""etcd in memory: revisions, transactions, watches, and leases that expire up to half a second late."""

import itertools

from mulligan.common.errors import NoAnswer
from mulligan.common.failover.etcd import Change, Entry

from .network import ETCD

_SWEEP_S = 0.5


class Etcd:
    def __init__(self, clock, rng):
        self._clock = clock
        self.entries = {}
        self.history = []
        """The changes of each revision."""
        self.listeners = []
        self.stale = 0
        """While set, watches stay open but bring no news."""
        self.ignores_verdict_conditions = False
        self._down = 0
        self._leases = {}
        self._ids = itertools.count(1)
        clock.after(rng.uniform(0, _SWEEP_S), self._sweep)

    @property
    def is_up(self):
        return not self._down

    def stop(self):
        self._down += 1

    def start(self):
        """A new leader gives every lease its full length again, and an election timeout."""
        self._down -= 1
        self._leases = {id: (ttl_s, self._clock.now_s + ttl_s + 0.5) for id, (ttl_s, _) in self._leases.items()}

    def read_prefix(self, prefix):
        # In the order of writing: the order of the keys would depend on the verdicts' random ids.
        return [entry for key, entry in self.entries.items() if key.startswith(prefix.encode())], len(self.history)

    def transact(self, when, then):
        puts = [clause["request_put"] for clause in then if "request_put" in clause]
        if self.ignores_verdict_conditions:
            when = [test for test in when if b"/verdicts/" in test["key"] or b"/verdicts/" not in puts[0]["key"]]
        if not all(map(self._holds, when)):
            return False
        if any(int(put["lease"]) not in (0, *self._leases) for put in puts):
            raise NoAnswer("requested lease not found")
        entries = [Entry(put["key"], put["value"], len(self.history) + 1, int(put["lease"])) for put in puts]
        self._commit(entries, [c["request_delete_range"]["key"] for c in then if "request_delete_range" in c])
        return True

    def grant_lease(self, seconds):
        id = next(self._ids)
        self._leases[id] = (seconds, self._clock.now_s + seconds)
        return id

    def renew_lease(self, id):
        ttl_s, ends_s = self._leases.get(id, (0, -1))
        if ends_s < self._clock.now_s:
            return False
        self._leases[id] = (ttl_s, self._clock.now_s + ttl_s)
        return True

    def _holds(self, test):
        revision = self.entries[test["key"]].mod_revision if test["key"] in self.entries else 0
        return {"EQUAL": revision == test["mod_revision"], "GREATER": revision > test["mod_revision"]}[test["result"]]

    def _commit(self, entries, deleted):
        self.entries |= {entry.key: entry for entry in entries}
        changes = [Change(Entry(key), "DELETE") for key in deleted if self.entries.pop(key, None)]
        if changes := changes + [Change(entry) for entry in entries]:
            self.history.append(changes)
            while self.listeners:
                self._clock.resume_after(0.002, self.listeners.pop())

    def _sweep(self):
        self._clock.after(_SWEEP_S, self._sweep)
        for id, (_, ends_s) in list(self._leases.items()):
            if ends_s <= self._clock.now_s and not self._down:
                del self._leases[id]
                self._commit([], [key for key, entry in self.entries.items() if entry.lease == id])


class EtcdClient:
    """`call(receiver, timeout_s, serve, patience_s)` is its host's way onto the network."""

    def __init__(self, world, host, call, timeout_s):
        self._world, self._host, self._send, self.timeout_s = world, host, call, timeout_s
        self._etcd, self.patience_s = world.etcd, 0

    def read_prefix(self, prefix):
        return self._call(lambda: self._etcd.read_prefix(prefix))

    def read_prefixes(self, *prefixes):
        return self._call(lambda: [self._etcd.read_prefix(prefix)[0] for prefix in prefixes])

    def transact(self, when, then):
        return self._call(lambda: self._etcd.transact(when, then))

    def grant_lease(self, seconds):
        return self._call(lambda: self._etcd.grant_lease(seconds))

    def renew_lease(self, lease):
        return self._call(lambda: self._etcd.renew_lease(lease))

    def watch_prefix(self, prefix, after_revision, timeout_s):
        clock, etcd = self._world.clock, self._etcd
        while True:
            revision = len(etcd.history)
            if etcd.stale or revision == after_revision:
                etcd.listeners = [clock.current]
                try:
                    clock.sleep(timeout_s)
                finally:
                    etcd.listeners = [task for task in etcd.listeners if task is not clock.current]
                if len(etcd.history) == revision:
                    raise NoAnswer("the watch is quiet")
            if not self._world.network.connects(self._host, ETCD):
                clock.sleep(timeout_s)
                raise NoAnswer("the watch is quiet")
            if not etcd.stale:
                news, after_revision = etcd.history[after_revision:], len(etcd.history)
                yield [change for changes in news for change in changes if change.kv.key.startswith(prefix.encode())]

    def _call(self, serve):
        return self._send(ETCD, self.timeout_s, serve, self.patience_s)
