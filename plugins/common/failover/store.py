"""The protocol's keys in etcd, and the transactions on them.

/mulligan/hosts/HOST/terms          the guard's terms; they outlive its lease
/mulligan/hosts/HOST/lease          there while the guard renews
/mulligan/hosts/HOST/verdicts/ID
/mulligan/leader                    the Slurm watcher that acts, where there are several
/mulligan/all/switch                whether mulligan is paused
/mulligan/all/pace                  how often guards are to renew
/mulligan/pulse                     rewritten by the watcher, so that a quiet watch is a broken one
"""

import random
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..calls.switch import Switch, Switchboard
from ..config import Setup
from ..errors import NoAnswer
from ..keys import etcd_context
from ..policy.records import HostRecord, Pace, Terms, Verdict
from ..roles import is_this_host
from .etcd import Change, Entry, Etcd, delete, exists, put, written_at

_ROOT = "/mulligan/"
_HOSTS = f"{_ROOT}hosts/"
_ALL = f"{_ROOT}all/"
_SWITCH = f"{_ALL}switch"
_PACE = f"{_ALL}pace"


class Orders(Struct, frozen=True):
    """What every guard follows. Each field is a key."""

    switch: Switch = Switch()
    pace: Pace = Pace()


def member_urls(setup: Setup) -> list[str]:
    failover = setup.config.failover
    if failover.etcd:
        return list(failover.etcd.endpoints)
    return [f"https://{host}:{failover.ports.etcd_client}" for host in failover.lease_hosts]


def open_store(
    setup: Setup, timeout_s: float, connections: int = 1, prefer_local: bool = False, only: str = ""
) -> "Store":
    urls = member_urls(setup)
    random.shuffle(urls)
    if prefer_local:
        urls.sort(key=lambda url: not is_this_host(url.split("/")[2].partition(":")[0]))
    return Store(Etcd(urls, etcd_context(setup), timeout_s, connections), only)


class Store:
    def __init__(self, etcd: Etcd, only: str = "") -> None:
        """`only` names an access point, and hides the verdicts of the others."""
        self._etcd, self._only = etcd, only

    def read(self, host: str) -> HostRecord:
        entries, _ = self._etcd.read_prefix(f"{_HOSTS}{host}/")
        return self._own(_apply({}, map(Change, entries))).get(host, HostRecord())

    def read_with_orders(self, host: str) -> tuple[HostRecord, Orders]:
        entries, orders = self._etcd.read_prefixes(f"{_HOSTS}{host}/", _ALL)
        return _apply({}, map(Change, entries)).get(host, HostRecord()), _orders(orders)

    def read_orders(self) -> Orders:
        return _orders(self._etcd.read_prefix(_ALL)[0])

    def read_all(self) -> dict[str, HostRecord]:
        entries, _ = self._etcd.read_prefix(_HOSTS)
        return self._own(_apply({}, map(Change, entries)))

    def scan(self) -> Iterator[tuple[str, HostRecord]]:
        """Every host's record, with every access point's verdicts, for a caller that keeps only a little of each."""
        host, record = "", HostRecord()
        for entry in self._etcd.scan_prefix(_HOSTS):
            name, _, part = entry.key.decode().removeprefix(_HOSTS).partition("/")
            if host and name != host:
                yield host, record
                record = HostRecord()
            host, record = name, _with_part(record, part, entry)
        if host:
            yield host, record

    def follow(self, timeout_s: float) -> Iterator[dict[str, HostRecord]]:
        """Every host's record, and from then on those that change."""
        entries, revision = self._etcd.read_prefix(_HOSTS)
        records: dict[str, HostRecord] = {}
        yield self._own(_apply(records, map(Change, entries)))
        for changes in self._etcd.watch_prefix(_ROOT, revision, timeout_s):
            yield self._own(_apply(records, changes))

    def pulse(self) -> None:
        self._etcd.transact([], [put(f"{_ROOT}pulse", b"")])

    def set_pace(self, pace: Pace) -> None:
        self._etcd.transact([], [put(_PACE, msgspec.json.encode(pace))])

    def allow(self, timeout_s: float, patience_s: float = 0) -> None:
        """For each call from now on."""
        self._etcd.timeout_s, self._etcd.patience_s = timeout_s, patience_s

    def offer_switch(self, switch: Switch) -> Switch:
        """Write it unless etcd has a later one. Returns the latest."""
        while True:
            known, revision = self._read_switch()
            if known.serial >= switch.serial:
                return known
            if self._etcd.transact([written_at(_SWITCH, revision)], [put(_SWITCH, msgspec.json.encode(switch))]):
                return switch

    def lead(self, lease: int) -> bool:
        key = f"{_ROOT}leader"
        if entries := self._etcd.read_prefix(key)[0]:
            return entries[0].lease == lease
        return self._etcd.transact([written_at(key, 0)], [put(key, b"", lease)])

    def grant_lease(self, seconds: int) -> int:
        return self._etcd.grant_lease(seconds)

    def renew_lease(self, lease: int) -> bool:
        return self._etcd.renew_lease(lease)

    def publish(self, host: str, terms: Terms, lease: int, revision: int) -> bool:
        """Take or keep the lease under new terms. `revision` keeps a delayed write from undoing a later one."""
        writes = [put(_terms_key(host), msgspec.json.encode(terms)), put(_lease_key(host), b"", lease)]
        return self._etcd.transact([written_at(_terms_key(host), revision)], writes)

    def leave(self, host: str) -> None:
        self._etcd.transact([], [delete(_terms_key(host)), delete(_lease_key(host))])

    def decide(self, verdict: Verdict, revision: int) -> bool:
        """Write a verdict only if the guard has held no lease since its terms were at `revision`."""
        host, key = verdict.host, _verdict_key(verdict)
        silent = [written_at(_lease_key(host), 0), written_at(_terms_key(host), revision), written_at(key, 0)]
        try:
            return self._etcd.transact(silent, [put(key, msgspec.json.encode(verdict))])
        except NoAnswer as error:
            # A definite answer. An intent left open would keep the job frozen for as long as etcd is full.
            if "space exceeded" in str(error):
                return False
            raise

    def create(self, verdict: Verdict) -> None:
        """For a verdict that does not rest on the guard's silence."""
        key = _verdict_key(verdict)
        self._etcd.transact([written_at(key, 0)], [put(key, msgspec.json.encode(verdict))])

    def update(self, verdict: Verdict) -> None:
        key = _verdict_key(verdict)
        self._etcd.transact([exists(key)], [put(key, msgspec.json.encode(verdict))])

    def remove(self, verdict: Verdict) -> None:
        self._etcd.transact([], [delete(_verdict_key(verdict))])

    def _read_switch(self) -> tuple[Switch, int]:
        for entry in self._etcd.read_prefix(_SWITCH)[0]:
            return msgspec.json.decode(entry.value, type=Switch), entry.mod_revision
        return Switch(), 0

    def _own(self, records: dict[str, HostRecord]) -> dict[str, HostRecord]:
        def own(record: HostRecord) -> HostRecord:
            return replace(record, verdicts=tuple(v for v in record.verdicts if v.watcher in ("", self._only)))

        return {host: own(record) for host, record in records.items()} if self._only else records


def share_switch(board: Switchboard, store: Store) -> None:
    """Whichever of a watcher and etcd has missed a switch takes it from the other."""
    board.adopt(store.offer_switch(board.switch))


def _orders(entries: Iterable[Entry]) -> Orders:
    values = {entry.key.decode().removeprefix(_ALL): msgspec.json.decode(entry.value) for entry in entries}
    return msgspec.convert(values, Orders)


def _terms_key(host: str) -> str:
    return f"{_HOSTS}{host}/terms"


def _lease_key(host: str) -> str:
    return f"{_HOSTS}{host}/lease"


def _verdict_key(verdict: Verdict) -> str:
    return f"{_HOSTS}{verdict.host}/verdicts/{verdict.id}"


def _apply(records: dict[str, HostRecord], changes: Iterable[Change]) -> dict[str, HostRecord]:
    """Updates `records`, and returns those that changed."""
    changed = {}
    for change in changes:
        key = change.kv.key.decode()
        if key.startswith(_HOSTS):
            host, _, part = key.removeprefix(_HOSTS).partition("/")
            entry = None if change.type == "DELETE" else change.kv
            records[host] = changed[host] = _with_part(records.get(host, HostRecord()), part, entry)
    return changed


def _with_part(record: HostRecord, part: str, entry: Entry | None) -> HostRecord:
    if part == "lease":
        return replace(record, lease=entry.lease if entry else 0)
    if part == "terms":
        terms = msgspec.json.decode(entry.value, type=Terms) if entry else None
        return replace(record, terms=terms, revision=entry.mod_revision if entry else 0)
    verdicts = tuple(verdict for verdict in record.verdicts if part != f"verdicts/{verdict.id}")
    if entry and part.startswith("verdicts/"):
        verdicts += (msgspec.json.decode(entry.value, type=Verdict),)
    return replace(record, verdicts=verdicts)
