"""The few etcd calls that we need, through its JSON gateway. A gRPC client would double a guard's memory."""

import ssl
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ..errors import NoAnswer
from ..https import Server

Reply = TypeVar("Reply")
Clause = dict[str, Any]
_PAGE = 1000
"""Keys in one answer, so that a deadline fits a cluster of any size."""
_NEED_LEADER = {"Grpc-Metadata-hasleader": "true"}
"""A member with no leader then refuses at once. A call that timed out would cost a new connection."""


class Entry(Struct, frozen=True):
    key: bytes
    value: bytes = b""
    mod_revision: int = 0
    lease: int = 0


class _Header(Struct, frozen=True):
    revision: int = 0


class _Range(Struct, frozen=True):
    header: _Header = _Header()
    kvs: list[Entry] = []
    more: bool = False


class _Response(Struct):
    response_range: _Range = _Range()


class _Transaction(Struct):
    succeeded: bool = False
    responses: list[_Response] = []


class _Lease(Struct, rename="upper"):
    id: int = 0
    ttl: int = 0


class _Renewal(Struct):
    result: _Lease


class Change(Struct):
    kv: Entry
    type: str = "PUT"


class _Changes(Struct):
    events: list[Change] = []
    canceled: bool = False


class _Watch(Struct):
    result: _Changes


class Member(Struct, rename={"id": "ID", "peer_urls": "peerURLs"}):
    id: int
    peer_urls: list[str]
    name: str = ""


class _Members(Struct):
    members: list[Member] = []


def put(key: str, value: bytes, lease: int = 0) -> Clause:
    return {"request_put": {"key": key.encode(), "value": value, "lease": str(lease)}}


def delete(key: str) -> Clause:
    return {"request_delete_range": {"key": key.encode()}}


def written_at(key: str, revision: int) -> Clause:
    """Revision 0 means absent."""
    return {"key": key.encode(), "target": "MOD", "result": "EQUAL", "mod_revision": revision}


def exists(key: str) -> Clause:
    return {"key": key.encode(), "target": "MOD", "result": "GREATER", "mod_revision": 0}


class Etcd:
    """A call that fails raises NoAnswer, and the next call goes to the next member."""

    def __init__(self, urls: Sequence[str], context: ssl.SSLContext, timeout_s: float, connections: int = 1) -> None:
        self._members = [Server(url, context, timeout_s, connections, _NEED_LEADER) for url in urls]
        self._current = 0
        self.timeout_s, self.patience_s = timeout_s, 0.0

    def read_prefix(self, prefix: str) -> tuple[list[Entry], int]:
        """Linearizable. Returns the entries and the revision that they were read at."""
        pages = list(self._pages(prefix))
        return [entry for page in pages for entry in page.kvs], pages[0].header.revision

    def scan_prefix(self, prefix: str) -> Iterator[Entry]:
        """The same entries. etcd prepares each page while the caller works through the one before."""
        from concurrent.futures import ThreadPoolExecutor  # here, because a guard has no use for it

        with ThreadPoolExecutor(1) as pool:
            ask = partial(pool.submit, next, self._pages(prefix), None)
            coming = ask()
            while page := coming.result():
                coming = ask()
                yield from page.kvs

    def read_prefixes(self, *prefixes: str) -> list[list[Entry]]:
        """In one call. A transaction that only reads is linearizable too, and writes nothing to disk."""
        reply = self._call("kv/txn", {"success": [{"request_range": _prefix(p)} for p in prefixes]}, _Transaction)
        return [response.response_range.kvs for response in reply.responses]

    def transact(self, when: Sequence[Clause], then: Sequence[Clause]) -> bool:
        return self._call("kv/txn", {"compare": when, "success": then}, _Transaction).succeeded

    def grant_lease(self, seconds: int) -> int:
        return self._call("lease/grant", {"TTL": seconds}, _Lease).id

    def renew_lease(self, lease: int) -> bool:
        return self._call("lease/keepalive", {"ID": str(lease)}, _Renewal).result.ttl > 0

    def members(self) -> list[Member]:
        return self._call("cluster/member/list", {}, _Members).members

    def add_member(self, peer_urls: list[str]) -> Member:
        members = self._call("cluster/member/add", {"peerURLs": peer_urls}, _Members).members
        return next(member for member in members if member.peer_urls == peer_urls)

    def remove_member(self, id: int) -> None:
        self._call("cluster/member/remove", {"ID": str(id)}, _Members)

    def watch_prefix(self, prefix: str, after_revision: int, timeout_s: float) -> Iterator[list[Change]]:
        """Ends only by raising NoAnswer, which it does when nothing changes for `timeout_s`."""
        index = self._current
        request = {"create_request": _prefix(prefix) | {"start_revision": after_revision + 1}}
        try:
            for line in self._members[index].post_for_lines("/v3/watch", request, timeout_s):
                changes = _decode(line, _Watch).result
                if changes.canceled:
                    break
                yield changes.events
            raise NoAnswer("etcd ended the watch")
        finally:
            self._leave(index)

    def _pages(self, prefix: str) -> Iterator[_Range]:
        request = _prefix(prefix) | {"limit": _PAGE}
        yield (page := self._call("kv/range", request, _Range))
        request["revision"] = page.header.revision
        while page.more:
            yield (page := self._call("kv/range", request | {"key": page.kvs[-1].key + b"\0"}, _Range))

    def _call(self, path: str, body: object, kind: type[Reply]) -> Reply:
        if not self._members:
            raise NoAnswer("there are no lease hosts")
        index = self._current
        try:
            return _decode(self._members[index].post(f"/v3/{path}", body, self.timeout_s, self.patience_s), kind)
        except NoAnswer:
            self._leave(index)
            raise

    def _leave(self, index: int) -> None:
        if self._current == index:
            self._current = (index + 1) % len(self._members)


def _prefix(prefix: str) -> Clause:
    start = prefix.encode()
    return {"key": start, "range_end": start[:-1] + bytes([start[-1] + 1])}


def _decode(data: bytes, kind: type[Reply]) -> Reply:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)  # the gateway writes integers as strings
    except msgspec.DecodeError:
        raise NoAnswer(f"etcd answered {data[:200].decode(errors='replace').strip()}") from None
