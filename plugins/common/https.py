"""JSON over mutual TLS, with a deadline and no retries."""

import errno
import re
import socket
import ssl
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import msgspec

from .errors import KeysRefused, Late, NoAnswer, Refused, Silent
from .http_messages import Connection


class Server:
    def __init__(
        self,
        url: str,
        context: ssl.SSLContext,
        timeout_s: float,
        connections: int = 1,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """It keeps up to `connections` open between calls."""
        self.url, self._context, self._timeout_s, self._connections = url, context, timeout_s, connections
        self._place = urlsplit(url)
        fields = {"Host": self._place.netloc, **(headers or {})}
        self._fields = "".join(f"\r\n{name}: {value}" for name, value in fields.items())
        self._idle: deque[Connection] = deque()

    def post(self, path: str, body: object, timeout_s: float | None = None, patience_s: float = 0) -> bytes:
        """A host that is down or cut off takes `timeout_s`. One whose kernel answers may take `patience_s`.

        To give up on a server that is only busy would cost it a handshake, which is the work of many calls.
        """
        connection = None
        try:
            connection = self._open(timeout_s or self._timeout_s, patience_s)
            data = b"".join(self._ask(connection, path, body))
        except OSError as error:
            if connection:
                connection.close()
            raise self._explain(error) from None
        status = connection.status
        self._keep(connection)
        if status != HTTPStatus.OK:
            raise NoAnswer(f"{self.url} answered {status}: {data[:200].decode(errors='replace')}")
        return data

    def post_for_lines(self, path: str, body: object, timeout_s: float) -> Iterator[bytes]:
        """The deadline is for each line. An error comes as a line too."""
        try:
            with closing(self._open(timeout_s, 0)) as connection:
                rest = b""
                for piece in self._ask(connection, path, body):
                    *lines, rest = (rest + piece).split(b"\n")
                    yield from lines
                if rest:
                    yield rest
        except OSError as error:
            raise self._explain(error) from None

    def _open(self, timeout_s: float, patience_s: float) -> Connection:
        if connection := self._take():
            _limit(connection.socket, timeout_s, patience_s)
            return connection
        try:
            plain = socket.create_connection((self._place.hostname, self._place.port or 443), timeout_s)
        except TimeoutError:
            raise Silent(f"{self.url}: no answer in time") from None
        with plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _limit(plain, timeout_s, patience_s)
            return Connection(self._context.wrap_socket(plain, server_hostname=self._place.hostname))

    def _take(self) -> Connection | None:
        with suppress(IndexError):
            while (connection := self._idle.pop()).has_ended():
                connection.close()
            return connection
        return None

    def _keep(self, connection: Connection) -> None:
        if len(self._idle) < self._connections:
            self._idle.append(connection)
        else:
            connection.close()

    def _ask(self, connection: Connection, path: str, body: object) -> Iterator[bytes]:
        # A server that refuses our key hangs up after the handshake, and the read says why.
        with suppress(ConnectionError, ssl.SSLEOFError):
            connection.send(f"POST {path} HTTP/1.1{self._fields}", msgspec.json.encode(body))
        return connection.receive()

    def _explain(self, error: OSError) -> NoAnswer:
        if isinstance(error, ConnectionRefusedError):
            return Refused(f"{self.url} refused the connection")
        if isinstance(error, ssl.SSLError) and re.search("CERTIFICATE|UNKNOWN_CA|DECRYPT_ERROR", str(error)):
            return KeysRefused(f"{self.url}: a key has expired, or is not this cluster's: {error}")
        if isinstance(error, TimeoutError):
            if error.errno == errno.ETIMEDOUT:
                return Silent(f"{self.url}: no answer in time")
            return Late(f"{self.url}: no answer in time, on an open connection")
        return (Silent if error.errno == errno.EHOSTUNREACH else NoAnswer)(f"{self.url}: {error}")


def _limit(connection: socket.socket, timeout_s: float, patience_s: float) -> None:
    """With patience, it is the kernel that gives up, when what it has sent goes unacknowledged."""
    unacknowledged_ms = int(1000 * timeout_s) if patience_s > timeout_s else 0
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, unacknowledged_ms)
    connection.settimeout(max(timeout_s, patience_s))
