"""Serves the watcher's endpoint. Only callers with a key from `mulligan init` get past the handshake."""

import socket
import socketserver
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from ..errors import NoAnswer
from ..policy.timing import SLOWEST
from .endpoint import Request

Route = Callable[[Request, str], object]
"""Takes the request and the caller's address."""

_HANDSHAKE_S = 2
_IDLE_S = SLOWEST.renew_s + 2
"""Guards that call in place of renewing keep their connections."""
_MAX_REQUEST_BYTES = 1_000_000


class EndpointServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, address: str, port: int, context: ssl.SSLContext) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.routes: Mapping[str, Route] = {}
        self._context = context
        super().__init__((address, port), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # In the connection's own thread, so that a caller who stalls holds up no one else.
        request.settimeout(_HANDSHAKE_S)
        with suppress(OSError), self._context.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: EndpointServer
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_S
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            length = min(int(self.headers.get("Content-Length", 0)), _MAX_REQUEST_BYTES)
            request = msgspec.json.decode(self.rfile.read(length), type=Request)
            route = self.server.routes[self.path]
        except (ValueError, KeyError):
            self.send_error(400)
            return
        try:
            status, body = 200, msgspec.json.encode(route(request, self.client_address[0]))
        except NoAnswer as error:
            status, body = 503, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Guards call too often for a line each."""
