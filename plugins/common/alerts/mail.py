"""Hands a message to the site's SMTP server."""

import base64
import smtplib
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email import policy, utils
from email.message import EmailMessage

from ..alert_settings import Email
from .backlog import Pile
from .channel import Deferred, Rejected, read_secret, without
from .wording import Wording

_LONGEST_BODY_BYTES = 40_000
"""Encoded, it stays within the 64 KB that every server must take."""
_STEP_S, _QUIT_S = 60, 5
_ACCEPT_S = 600
"""RFC 5321, 4.5.3.2.6: a server that is slow to accept a mail still delivers it, so each retry would be a copy."""


class Mail:
    rest_s, deadline_s = 0.0, _ACCEPT_S + 2.0 * _STEP_S

    def __init__(self, settings: Email, wording: Wording) -> None:
        self._settings, self._wording = settings, wording

    def check(self) -> None:
        self._password()
        self._context()

    def send(self, piles: Mapping[str, Pile], address: str, owner: str) -> str:
        settings, password = self._settings, self._password()
        sender = settings.sender or f"mulligan@{socket.getfqdn()}"
        message = self._compose(piles, sender, [address] if owner else list(settings.to), owner)
        secrets = [password, _base64(password), _base64(f"\0{settings.user}\0{password}")] if password else []

        def words(code: int, text: bytes | str) -> str:
            return without(secrets, f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}")

        try:
            with self._session() as server:
                self._secure(server, password)
                _expect(server.mail(sender))
                if not 200 <= (reply := server.rcpt(address))[0] < 300:
                    if reply[0] >= 500:
                        raise Rejected(words(*reply))
                    raise Deferred(words(*reply), only_recipient=reply[0] != 421)
                _allow(server, _ACCEPT_S)
                return words(*_expect(server.data(message)))
        except smtplib.SMTPResponseException as error:
            answer = words(error.smtp_code, error.smtp_error)
            raise (Rejected if error.smtp_code >= 500 else Deferred)(answer) from None
        except ssl.SSLCertVerificationError as error:
            fix = "Use the name in its certificate, and set alerts.email.ca_file if your own authority signed it"
            raise Deferred(f"{settings.server} is not trusted: {error.verify_message.rstrip('.')}. {fix}") from None
        except OSError as error:
            raise Deferred(without(secrets, f"{settings.server}: {error.strerror or error}")) from None

    def _compose(self, piles: Mapping[str, Pile], sender: str, to: list[str], owner: str) -> bytes:
        message = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
        message["From"], message["To"] = f"mulligan <{sender}>", ", ".join(to)
        message["Subject"] = self._wording.subject(piles, owner)
        message["Date"] = utils.formatdate(localtime=True)
        message["Message-ID"] = utils.make_msgid(domain=sender.rpartition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        body = self._wording.body("email", piles, owner)
        if len(content := body.encode()) > _LONGEST_BODY_BYTES:
            body = content[:_LONGEST_BODY_BYTES].decode(errors="ignore") + "\n\n(The rest is cut.)\n"
        plain = body.isascii() and max(map(len, body.splitlines())) < 990
        message.set_content(body, cte="7bit" if plain else "base64")
        return message.as_bytes()

    @contextmanager
    def _session(self) -> Iterator[smtplib.SMTP]:
        """RFC 5321, 4.1.1.10: it ends with QUIT after a refusal too. smtplib's own `with` can raise over that."""
        host, port = self._settings.host_and_port
        if self._settings.security == "implicit":
            server: smtplib.SMTP = smtplib.SMTP_SSL(host, port, timeout=_STEP_S, context=self._context())
        else:
            server = smtplib.SMTP(host, port, timeout=_STEP_S)
        try:
            yield server
        finally:
            with suppress(OSError):
                _allow(server, _QUIT_S)
                server.quit()
            server.close()

    def _secure(self, server: smtplib.SMTP, password: str) -> None:
        settings = self._settings
        server.ehlo_or_helo_if_needed()
        if settings.security == "starttls":
            if not server.has_extn("starttls"):
                fix = "Use a port that does" + ("" if password else ", or set `tls: none` to send in plain text")
                raise Deferred(f"{settings.server} offers no STARTTLS. {fix}")
            server.starttls(context=self._context())
            server.ehlo_or_helo_if_needed()
        if password and (settings.user + password).isascii():
            server.login(settings.user, password)
        elif password:  # smtplib's own login takes only ASCII
            _expect(server.docmd("AUTH", "PLAIN " + _base64(f"\0{settings.user}\0{password}")))

    def _password(self) -> str:
        file = self._settings.password_file
        return file and read_secret("alerts.email.password_file", file)

    def _context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._settings.ca_file or None)
        except OSError:
            raise Deferred(f"alerts.email.ca_file: {self._settings.ca_file} is missing, or is not PEM") from None


def _allow(server: smtplib.SMTP, timeout_s: float) -> None:
    if server.sock:
        server.sock.settimeout(timeout_s)


def _expect(reply: tuple[int, bytes]) -> tuple[int, bytes]:
    if not 200 <= reply[0] < 300:
        raise smtplib.SMTPResponseException(*reply)
    return reply


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
