"""Posts a message to a Slack incoming webhook. Its address is the secret."""

import html
import re
from collections.abc import Mapping
from contextlib import suppress

import urllib3

from ..alert_settings import Slack, is_loopback
from .backlog import Pile
from .channel import DEADLINE_S, Deferred, Rejected, read_secret, without
from .wording import Wording

_STEP_S = 20
_SECTION_BYTES = 3000
"""Slack's limit is in characters, and does not say of which encoding."""
_MOST_SECTIONS = 3
"""Slack documents 50, but refuses blocks of over about 11,000 characters in all (slackapi/bolt-js 2509 and 2867)."""


class Webhook:
    rest_s, deadline_s = 1.0, float(DEADLINE_S)

    def __init__(self, settings: Slack, wording: Wording) -> None:
        self._settings, self._wording = settings, wording

    def check(self) -> None:
        self._url()

    def send(self, piles: Mapping[str, Pile], address: str, owner: str) -> str:
        url, proxy = self._url(), self._settings.proxy
        secrets = [url.url, url.request_uri, *(part for part in re.split("[/?&=]", url.request_uri) if len(part) > 8)]
        payload = {
            "text": self._wording.subject(piles, owner),
            "parse": "none",
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": [
                {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
                for text in _sections(self._wording.body("slack", piles, owner))
            ],
        }
        try:
            with urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager() as pool:
                response = pool.request(
                    "POST", url.url, json=payload, timeout=_STEP_S, retries=False, preload_content=False
                )
                with response:
                    text = response.read(4096).decode(errors="replace")
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Deferred(without(secrets, f"{url.host}: {error.__cause__ or error}")) from None
        answer = without(secrets, f"{response.status} {text}")
        if response.status in (408, 429) or response.status >= 500:
            raise Deferred(answer, _retry_after_s(response))
        if response.status >= 300:
            raise Rejected(answer)
        return answer

    def _url(self) -> urllib3.util.Url:
        file = self._settings.webhook_file
        with suppress(ValueError):
            url = urllib3.util.parse_url(read_secret("alerts.slack.webhook_file", file).strip("\"'<>"))
            local = url.scheme == "http" and is_loopback(url.host or "") and not self._settings.proxy
            if url.host and len(url.request_uri) > 1 and (url.scheme == "https" or local):
                return url
        raise Deferred(f"{file} must hold the webhook's address, which begins with https://")


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> float:
    with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


def _sections(text: str) -> list[str]:
    """Escaped, and split between lines into what a section holds."""
    sections = [""]
    for line in html.escape(text.strip(), quote=False).splitlines(keepends=True):
        if len(content := line.encode()) > _SECTION_BYTES:
            line = re.sub(r"&\w*$", "", content[: _SECTION_BYTES - 4].decode(errors="ignore")) + "...\n"
        if len((sections[-1] + line).encode()) > _SECTION_BYTES:
            sections.append("")
        sections[-1] += line
    sections = [section for section in sections if section.strip()]
    return sections if len(sections) <= _MOST_SECTIONS else [*sections[:_MOST_SECTIONS], "(The rest is cut.)"]
