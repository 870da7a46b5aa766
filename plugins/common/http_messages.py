"""As much of HTTP/1.1 as etcd's gateway and the watcher speak. Through http.client, a call takes 1.8 times the CPU."""

import re
import select
import ssl
from collections.abc import Iterator

_LONGEST_LINE = 8192
_MOST_FIELDS = 100
_CHUNKED = re.compile(rb"\ntransfer-encoding:[ \t]*chunked")
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d+)")
_CLOSE = re.compile(rb"\nconnection:[ \t]*close")


class BadMessage(OSError):
    """It was cut short, or is not HTTP."""


class Connection:
    def __init__(self, socket: ssl.SSLSocket) -> None:
        self.socket, self._stream, self._fields = socket, socket.makefile("rb"), b""
        self._arrivals = select.poll()
        self._arrivals.register(socket, select.POLLIN)

    def send(self, head: str, body: bytes) -> None:
        """`head` is the first line, and any fields but the length."""
        self.socket.sendall(b"%b\r\nContent-Length: %d\r\n\r\n%b" % (head.encode(), len(body), body))

    def read_head(self) -> str:
        """Returns the second word: a request's path, or an answer's status."""
        words = self._read_line().split()
        if len(words) < 2:
            raise BadMessage("this is not HTTP")
        self._fields = self._read_fields()
        return words[1].decode("latin-1")

    @property
    def length(self) -> int | None:
        """Of the body, if the head gives it."""
        return int(match[1][:18]) if (match := _LENGTH.search(self._fields)) else None

    def read_body(self) -> Iterator[bytes]:
        """In pieces, as they arrive."""
        if _CHUNKED.search(self._fields):
            while size := self._read_chunk_size():
                yield self._read(size + 2)[:-2]
            self._read_fields()
        elif (length := self.length) is not None:
            yield self._read(length)
        else:
            yield self._stream.read()

    def has_ended(self) -> bool:
        """For a client between calls, which has something to read only if the server has closed the connection."""
        return bool(_CLOSE.search(self._fields) or self._arrivals.poll(0))

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self._stream.close()
        self.socket.close()

    def _read_fields(self) -> bytes:
        lines = [b"\n"]
        while (line := self._read_line()) != b"\r\n":
            lines.append(line)
            if len(lines) > _MOST_FIELDS:
                raise BadMessage("the message has too many fields")
        return b"".join(lines).lower()

    def _read_chunk_size(self) -> int:
        if not (match := re.match(rb"[0-9a-fA-F]{1,7}\b", self._read_line())):
            raise BadMessage("a chunk has no size")
        return int(match[0], 16)

    def _read_line(self) -> bytes:
        if (line := self._stream.readline(_LONGEST_LINE))[-1:] != b"\n":
            raise BadMessage("a line is too long" if len(line) == _LONGEST_LINE else "the connection was closed")
        return line

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise BadMessage("the connection was closed")
        return data
