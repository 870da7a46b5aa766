"""The `alerts` section of mulligan.yaml. No message here repeats a value, which might be a pasted secret."""

import ipaddress
import re
from typing import Literal, get_args

from msgspec import Struct, field

from .config_values import BadValue, Seconds

Kind = Literal[
    "host-disabled", "too-many-disabled", "host-lost", "host-back", "duplicate", "out-of-attempts", "job-eaten",
    "job-held", "brake", "unwell",
]  # fmt: skip
KINDS: tuple[Kind, ...] = get_args(Kind)
SECRET_FIX = "Every user can read mulligan.yaml. Put it in a file that only root can read, and give that file's path"
_HOST = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?"
_ADDRESS = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.+'-]{{0,63}}@{_HOST}")
_SERVER = re.compile(rf"(?:({_HOST})|\[([0-9A-Fa-f:]+)\])(?: ?: ?([0-9]{{1,5}}))?")
_MOST_ADMINS = 20


class Email(Struct, frozen=True):
    to: tuple[str, ...] = ()
    server: str = "localhost:25"
    sender: str = field(name="from", default="")
    tls: Literal["auto", "starttls", "implicit", "none"] = "auto"
    ca_file: str = ""
    user: str = ""
    password_file: str = ""
    owner_domain: str = ""

    @property
    def host_and_port(self) -> tuple[str, int]:
        match = _SERVER.fullmatch(self.server)
        if not match or not 0 < int(match[3] or 25) < 65536:
            raise BadValue("alerts.email.server", "write HOST:PORT, such as smtp.example.org:587")
        return match[1] or match[2], int(match[3] or (465 if self.tls == "implicit" else 25))

    @property
    def security(self) -> str:
        if self.tls != "auto":
            return self.tls
        host, port = self.host_and_port
        if port == 465:
            return "implicit"
        return "none" if is_loopback(host) and not (self.user or self.ca_file) else "starttls"


class Slack(Struct, frozen=True):
    webhook_file: str
    proxy: str = ""


class Alerts(Struct, frozen=True):
    email: Email | None = None
    slack: Slack | None = None
    cluster: str = ""
    mute: tuple[str, ...] = ("job-eaten",)
    """The admins hear of the host instead."""
    job_digest: Seconds = Seconds(3600)
    unwell_after: Seconds = Seconds(60)

    @property
    def enabled(self) -> bool:
        return bool(self.email or self.slack)

    @property
    def muted(self) -> set[str]:
        return {kind.lower().replace("_", "-") for kind in self.mute}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_alerts(alerts: Alerts) -> None:
    """Raises BadValue. The files are not opened: workers read this config too, and have none of them."""
    if alerts.email:
        _check_email(alerts.email)
    if alerts.slack:
        _check_secret_path("alerts.slack.webhook_file", alerts.slack.webhook_file)
        if alerts.slack.proxy and not re.fullmatch(rf"https?://{_HOST}:[0-9]{{1,5}}/?", alerts.slack.proxy):
            raise BadValue("alerts.slack.proxy", "write http://HOST:PORT, with no password")
    if not alerts.muted <= set(KINDS):
        raise BadValue("alerts.mute", f"has an unknown kind. Choose from: {', '.join(KINDS)}")
    if not re.fullmatch(r"[A-Za-z0-9 ._-]{0,60}", alerts.cluster):
        raise BadValue("alerts.cluster", "write up to 60 letters, digits, spaces, dots and dashes")
    for name, value in (("job_digest", alerts.job_digest), ("unwell_after", alerts.unwell_after)):
        if not 1 <= value <= 86400:
            raise BadValue(f"alerts.{name}", "write a duration from 1s to 1d")


def _check_email(email: Email) -> None:
    if not (email.to or email.owner_domain):
        raise BadValue("alerts.email.to", "missing. Add the admins' addresses")
    if len(email.to) > _MOST_ADMINS:
        raise BadValue("alerts.email.to", f"has more than {_MOST_ADMINS} addresses. Use a mailing list")
    for key, addresses in (("to", email.to), ("from", [email.sender] if email.sender else [])):
        if not all(map(_ADDRESS.fullmatch, addresses)):
            raise BadValue(f"alerts.email.{key}", "write each address bare, such as ops@example.org")
    if email.owner_domain and not re.fullmatch(f"@?{_HOST}", email.owner_domain):
        raise BadValue("alerts.email.owner_domain", "write a mail domain, such as example.org")
    if email.password_file:
        _check_secret_path("alerts.email.password_file", email.password_file)
    if bool(email.user) != bool(email.password_file):
        raise BadValue("alerts.email", "a login needs both user and password_file. Set both, or neither")
    if email.ca_file and not email.ca_file.startswith("/"):
        raise BadValue("alerts.email.ca_file", "write the file's full path")
    if email.host_and_port and email.tls == "none" and email.user:
        raise BadValue("alerts.email.tls", "`none` would send the password in the clear. Remove it, or the login")


def _check_secret_path(key: str, path: str) -> None:
    if not path.startswith("/") or path.startswith("/services/") or not path.isprintable():
        raise BadValue(key, f"is not a full path. Is it the secret itself? {SECRET_FIX}")
