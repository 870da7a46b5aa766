"""JSON over mutual TLS, with a deadline and no retries."""

import errno
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec
import urllib3

from ..errors import KeysRefused, NoAnswer, Refused, Silent


class Server:
    def __init__(
        self,
        url: str,
        context: ssl.SSLContext,
        timeout_s: float,
        connections: int = 1,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.url = url
        self._pool = urllib3.connection_from_url(
            url, ssl_context=context, timeout=timeout_s, retries=False, maxsize=connections, headers=headers
        )

    def post(self, path: str, body: object, timeout_s: float | None = None) -> bytes:
        with self._translated():
            return self._open(path, body, timeout_s, stream=False).data

    def post_for_lines(self, path: str, body: object, timeout_s: float) -> Iterator[bytes]:
        """The deadline is for each line."""
        with self._translated(), self._open(path, body, timeout_s, stream=True) as response:
            yield from response

    def _open(self, path: str, body: object, timeout_s: float | None, stream: bool) -> urllib3.BaseHTTPResponse:
        response = self._pool.urlopen(
            "POST",
            path,
            body=msgspec.json.encode(body),
            timeout=timeout_s or self._pool.timeout,
            preload_content=not stream,
        )
        if response.status != 200:
            raise NoAnswer(f"{self.url} answered {response.status}: {response.data[:200].decode(errors='replace')}")
        return response

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error.__cause__, ConnectionRefusedError):
                raise Refused(f"{self.url} refused the connection") from None
            if re.search("CERTIFICATE|UNKNOWN_CA|DECRYPT_ERROR", str(error)) and "SSL" in repr(error):
                raise KeysRefused(f"{self.url}: a key has expired, or is not this cluster's: {error}") from None
            late = type(error) in (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.ReadTimeoutError)
            kind = Silent if late or getattr(error.__cause__, "errno", 0) == errno.EHOSTUNREACH else NoAnswer
            raise kind(f"{self.url}: {'no answer in time' if late else error.__cause__ or error}") from None
