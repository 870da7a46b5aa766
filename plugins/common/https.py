"""JSON over mutual TLS, with a deadline and no retries. Through urllib3, a guard's renewal takes 1.6 times the CPU."""

import errno
import re
import select
import ssl
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlsplit

import msgspec

from .errors import KeysRefused, NoAnswer, Refused, Silent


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
        self.url, self._context, self._timeout_s, self._headers = url, context, timeout_s, headers or {}
        self._idle: deque[HTTPSConnection] = deque(maxlen=connections)

    def post(self, path: str, body: object, timeout_s: float | None = None) -> bytes:
        connection = self._take()
        with self._translated(connection):
            response = self._send(connection, path, body, timeout_s or self._timeout_s)
            data = response.read()
        self._idle.append(connection)
        if response.status != 200:
            raise NoAnswer(f"{self.url} answered {response.status}: {data[:200].decode(errors='replace')}")
        return data

    def post_for_lines(self, path: str, body: object, timeout_s: float) -> Iterator[bytes]:
        """The deadline is for each line. An error comes as a line too."""
        with closing(self._take()) as connection, self._translated(connection):
            yield from self._send(connection, path, body, timeout_s)

    def _take(self) -> HTTPSConnection:
        with suppress(IndexError):
            return self._idle.pop()
        return HTTPSConnection(urlsplit(self.url).netloc, context=self._context)

    def _send(self, connection: HTTPSConnection, path: str, body: object, timeout_s: float) -> HTTPResponse:
        if connection.sock is None or _has_ended(connection):
            connection.close()
            connection.timeout = timeout_s
            connection.connect()
        connection.sock.settimeout(timeout_s)
        # A server that refuses our key hangs up after the handshake, and the read says why.
        with suppress(ConnectionError, ssl.SSLEOFError):
            connection.request("POST", path, msgspec.json.encode(body), self._headers)
        return connection.getresponse()

    @contextmanager
    def _translated(self, connection: HTTPSConnection) -> Iterator[None]:
        try:
            yield
        except (HTTPException, OSError) as error:
            connection.close()
            if isinstance(error, ConnectionRefusedError):
                raise Refused(f"{self.url} refused the connection") from None
            if isinstance(error, ssl.SSLError) and re.search("CERTIFICATE|UNKNOWN_CA|DECRYPT_ERROR", str(error)):
                raise KeysRefused(f"{self.url}: a key has expired, or is not this cluster's: {error}") from None
            if isinstance(error, TimeoutError):
                raise Silent(f"{self.url}: no answer in time") from None
            kind = Silent if isinstance(error, OSError) and error.errno == errno.EHOSTUNREACH else NoAnswer
            raise kind(f"{self.url}: {error}") from None


def _has_ended(connection: HTTPSConnection) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    waiting = select.poll()
    waiting.register(connection.sock, select.POLLIN)
    return bool(waiting.poll(0))
