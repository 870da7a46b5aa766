"""HTTP/1.1 on an open socket, parsed by httptools. Through http.client, a guard's call takes nearly twice the CPU."""

import math
import select
import ssl
from collections.abc import Iterator

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

_RECORD_BYTES = 16384
"""The most that TLS hands over at once."""


class BadMessage(OSError):
    """It was cut short, is too long, or is not HTTP."""


class Connection:
    """The parser calls the `on_` methods."""

    def __init__(self, socket: ssl.SSLSocket, server_side: bool = False) -> None:
        self.socket = socket
        self._parser = HttpRequestParser(self) if server_side else HttpResponseParser(self)
        self._arrivals = select.poll()
        self._arrivals.register(socket, select.POLLIN)
        self.path, self.status = "", 0
        """Of the last request, or the last answer."""
        self._pieces: list[bytes] = []
        self._is_whole = self._stays_open = True

    def send(self, head: str, body: bytes) -> None:
        """`head` is the first line, and any fields but the length."""
        self.socket.sendall(b"%b\r\nContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body))

    def receive(self, most_bytes: float = math.inf) -> Iterator[bytes]:
        """The next message's body, in pieces as they arrive."""
        self.path, self._is_whole, size = "", False, 0
        while not self._is_whole:
            if not (data := self.socket.recv(_RECORD_BYTES)):
                raise BadMessage("the connection was closed")
            if (size := size + len(data)) > most_bytes:
                raise BadMessage(f"a message can have {most_bytes} bytes at most")
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade) as error:
                raise BadMessage(f"this is not HTTP: {error}") from None
            pieces, self._pieces = self._pieces, []
            yield from pieces

    def has_ended(self) -> bool:
        """For a client between calls, which has something to read only if the server has closed the connection."""
        return not self._stays_open or bool(self._arrivals.poll(0))

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def on_url(self, piece: bytes) -> None:
        self.path += piece.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._stays_open = self._parser.should_keep_alive()
        if isinstance(self._parser, HttpResponseParser):
            self.status = self._parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._is_whole = True
