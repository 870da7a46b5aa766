"""Serves the watcher's endpoint. Only callers with a key from `mulligan init` get past the handshake."""

import socket
import socketserver
import ssl
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from ..errors import NoAnswer
from ..http_messages import BadMessage, Connection
from ..policy.timing import KEEP_OPEN_S, PATIENCE_S
from .endpoint import Request
from .lobby import Lobby

Route = Callable[[Request, str], object]
"""Takes the request and the caller's address."""

_HANDSHAKE_S = PATIENCE_S
_MAX_REQUEST_BYTES = 1_000_000


class EndpointServer(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = 4096

    def __init__(self, address: str, port: int, context: ssl.SSLContext) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.routes: Mapping[str, Route] = {}
        self._context = context
        # Apart, so that callers with no key cannot push out those that have shown one.
        self._strangers, self._lobby = Lobby(PATIENCE_S, 0.2), Lobby(2.5 * KEEP_OPEN_S, 0.6)
        super().__init__((address, port), socketserver.BaseRequestHandler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._strangers.admit(request, partial(self._greet, request, client_address[0]))

    def _greet(self, plain: socket.socket, address: str) -> None:
        with suppress(OSError), plain:
            plain.settimeout(_HANDSHAKE_S)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._answer(Connection(self._context.wrap_socket(plain, server_side=True), server_side=True), address)

    def _answer(self, connection: Connection, address: str) -> None:
        with suppress(OSError), ExitStack() as unless_kept:
            unless_kept.callback(connection.close)
            status, body = self._route(connection, address)
            refused = status is HTTPStatus.BAD_REQUEST
            connection.send(f"HTTP/1.1 {status.value} {status.phrase}" + "\r\nConnection: close" * refused, body)
            if not refused:
                self._lobby.admit(connection, partial(self._answer, connection, address))
                unless_kept.pop_all()

    def _route(self, connection: Connection, address: str) -> tuple[HTTPStatus, bytes]:
        try:
            request = msgspec.json.decode(b"".join(connection.receive(_MAX_REQUEST_BYTES)), type=Request)
            route = self.routes[connection.path]
        except BadMessage as error:
            return HTTPStatus.BAD_REQUEST, str(error).encode()
        except (ValueError, KeyError):
            return HTTPStatus.BAD_REQUEST, b"the watcher knows no such request"
        try:
            return HTTPStatus.OK, msgspec.json.encode(route(request, address))
        except NoAnswer as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode()
