"""A real SMTP server, and a stand-in for Slack that answers as its documentation says. Both are on loopback."""

import asyncio
import email
import email.policy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP, AuthResult

PASSWORD = "correct horse battery"
HOOK_PATH = "/services/T0TEST/B0TEST/notARealTokenAtAll"


def server_context(keys):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "host-localhost.pem")
    return context


class MailServer:
    def __init__(self, keys, tls="starttls"):
        self.envelopes, self.logins, self.password = [], [], PASSWORD
        self.quits = 0
        self.refusals = {}
        """By recipient, or `*` for the message itself."""
        context = server_context(keys)
        options = {"tls_context": context, "require_starttls": True, "auth_required": True} if tls == "starttls" else {}
        self._loop = asyncio.new_event_loop()

        def session():
            options["auth_require_tls"] = tls == "starttls"
            return SMTP(self, hostname="mail.test", authenticator=self._log_in, loop=self._loop, **options)

        listening = self._loop.create_server(session, "127.0.0.1", 0, ssl=context if tls == "implicit" else None)
        self._server = self._loop.run_until_complete(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        async def stop():
            self._server.close()
            sessions = asyncio.all_tasks() - {asyncio.current_task()}
            for task in sessions:
                task.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def mails(self, to="ops@example.org"):
        contents = (envelope.content for envelope in self.envelopes if envelope.rcpt_tos == [to])
        return [email.message_from_bytes(content, policy=email.policy.default) for content in contents]

    def _log_in(self, server, session, envelope, mechanism, login):
        self.logins.append(login.password.decode())
        good = self.logins[-1] == self.password
        return AuthResult(success=good, handled=False, message=None if good else f"535 {self.logins[-1]} is wrong")

    async def handle_QUIT(self, server, session, envelope):
        self.quits += 1
        return "221 Bye"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if "*" not in self.refusals:
            self.envelopes.append(envelope)
        return self.refusals.get("*", "250 queued as 4F2A1")


class SlackServer(ThreadingHTTPServer):
    def __init__(self, keys=None):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.posts, self.requests, self.answer = [], 0, (200, "ok", {})
        self.open = threading.Event()
        self.open.set()
        if keys:
            self.socket = server_context(keys).wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if keys else 'http'}://localhost:{self.server_port}{HOOK_PATH}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.open.set()
        self.shutdown()
        self.server_close()

    def texts(self):
        return ["".join(block["text"]["text"] for block in post["blocks"]) for post in self.posts]


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        self.server.open.wait()
        status, text, headers = self.server.answer
        if not self.path.endswith(HOOK_PATH):
            status, text = 404, "no_service"
        elif len(post["blocks"]) > 50 or not all(0 < len(block["text"]["text"]) <= 3000 for block in post["blocks"]):
            status, text = 400, "invalid_blocks"
        elif sum(len(block["text"]["text"]) for block in post["blocks"]) > 11_000:
            status, text = 400, "msg_blocks_too_long"
        if status == 200:
            self.server.posts.append(post)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
