import os
import threading

import pytest

from mulligan.cli.alert import send_test
from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.channel import Deferred, within_deadline
from mulligan.common.config_file import parse_config
from mulligan.common.errors import MulliganError

from .samples import disabled
from .servers import HOOK_PATH, PASSWORD

TOKEN = HOOK_PATH.rpartition("/")[2]


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_a_mail_says_what_happened_the_evidence_and_the_undo(site, tls):
    site.use_mail(tls)
    site.configure({"tls": tls})
    site.tell(alert := disabled())
    (mail,), (post,) = site.mail.mails(), site.slack.texts()
    assert (mail["Subject"], site.mail.logins) == ("[hpc] n2 is disabled", [PASSWORD])
    for words in (alert.text, *alert.evidence, alert.undo):
        assert words in mail.get_content()
        assert words in post


def test_a_relay_on_this_host_needs_no_tls(site):
    site.use_mail("none")
    site.configure({"user": None, "password_file": None, "ca_file": None}, mode="observe")
    site.tell(disabled())
    assert [mail["Subject"] for mail in site.mail.mails()] == ["[hpc] (observing) n2 is disabled"]


@pytest.mark.parametrize("fault", ["authority", "name", "no tls"])
def test_the_password_goes_to_no_server_that_is_not_verified(site, fault, capsys):
    site.use_mail("none" if fault == "no tls" else "starttls")
    site.configure({"authority": {"ca_file": None}, "name": {"server": f"127.0.0.1:{site.mail.port}"}}.get(fault, {}))
    assert not send_test(site.folder)
    assert ("offers no STARTTLS" if fault == "no tls" else "is not trusted") in capsys.readouterr().out
    assert site.mail.logins == site.mail.envelopes == []


def test_slacks_certificate_is_verified(site, monkeypatch):
    site.use_slack(site.keys)
    assert not send_test(site.folder)
    assert site.slack.requests == 0
    monkeypatch.setenv("SSL_CERT_FILE", str(site.keys / "ca.crt"))
    assert send_test(site.folder)


def test_secret_files_work_as_editors_save_them(site):
    site.mail.password = "pässword"
    site.write_secret("password", "\ufeffpässword\r\n\r\n")
    site.write_secret("webhook", f'\ufeff "{site.slack.url}"\r\n')
    assert send_test(site.folder)


@pytest.mark.parametrize(
    "name",
    [
        "a\r\nBcc: spy@example.org\r\n.\r\nUndo: rm -r",
        "=?utf-8?q?a=0D=0ABcc:_spy@example.org?=",
        "<!channel> <https://example.org|here> @everyone &lt;",
        "\x1b]0;title\x07\x1b[2J\x9b1m\u202e\u2028\0\udcff",
        "{{ 7 * 7 }}é" + "&" * 5000,
    ],
    ids=["line break", "encoded word", "mention", "escapes", "long"],
)
def test_a_job_name_stays_text(site, name):
    site.tell(Alert("job-held", name, f"Job {name} is held.", (name,), name, name))
    (envelope,), (mail,), (post,) = site.mail.envelopes, site.mail.mails(), site.slack.posts
    assert set(mail) == {
        *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"),
        *("Content-Type", "Content-Transfer-Encoding", "MIME-Version"),
    }
    assert b"=?" not in envelope.content.partition(b"\r\n\r\n")[0]
    assert max(map(len, envelope.content.splitlines())) < 999
    body, text = mail.get_content().replace("\r\n", "\n"), site.slack.texts()[0]
    for line in (body + text).split("\n"):
        assert line.isprintable()
        assert not line.startswith(("Bcc", "Undo"))
    assert name[:100] in body or not name.isprintable()
    assert not set("<>") & set(text + post["text"])
    assert (post["parse"], {block["text"]["type"] for block in post["blocks"]}) == ("none", {"plain_text"})


def test_the_largest_digest_fits_both_channels(site):
    site.tell(*(Alert("host-lost", f"n{number}", "<" * 900, ("é<" * 900,) * 20) for number in range(150)))
    assert site.mail.mails()[0]["Subject"] == site.slack.posts[0]["text"] == "[hpc] 150 hosts lost"
    assert len(site.mail.envelopes[0].content) < 64_000


@pytest.mark.parametrize("refusal", [{}, {"ops@example.org": "550 no such user"}, {"*": "451 later"}])
def test_every_session_ends_with_quit(site, refusal):
    site.mail.refusals = refusal
    assert (send_test(site.folder), site.mail.quits) == (not refusal, 1)


def test_the_test_prints_each_channels_own_answer(site, capsys):
    site.slack.answer = (410, "channel_is_archived", {})
    assert not send_test(site.folder)
    assert capsys.readouterr().out.splitlines() == [
        "ok    email to ops@example.org: 250 queued as 4F2A1",
        "FAIL  slack: 410 channel_is_archived",
    ]


@pytest.mark.parametrize("fault", ["echo", "closed", "open to users", "bad address"])
def test_no_log_error_or_message_holds_a_secret(site, fault, caplog, capsys):
    if fault == "echo":
        site.mail.password, site.slack.answer = "another", (404, f"Cannot POST {HOOK_PATH}, token {TOKEN}", {})
    elif fault == "closed":
        site.slack.close()
    elif fault == "bad address":
        site.write_secret("webhook", f"https://localhost:port{HOOK_PATH}")
    else:
        for name in ("password", "webhook"):
            (site.folder / name).chmod(0o644)
    site.tell(disabled())
    site.wait(10)
    assert not send_test(site.folder)
    seen = caplog.text + capsys.readouterr().out + (site.folder / "notes.json").read_text()
    seen += "".join(mail.get_content() for mail in site.mail.mails())
    assert "FAIL  slack" in seen
    assert PASSWORD not in seen
    assert TOKEN not in seen


@pytest.mark.skipif(os.geteuid() != 0, reason="export needs root")
def test_an_export_holds_neither_secret(site, tmp_path_factory):
    export = tmp_path_factory.mktemp("export")
    assert site.command("export", export).exit_code == 0
    exported = "".join(path.read_text() for path in export.rglob("*") if path.is_file())
    assert ("webhook_file" in exported, PASSWORD in exported, TOKEN in exported) == (True, False, False)


def refusal(alerts):
    with pytest.raises(MulliganError) as caught:
        parse_config(f"scheduler: slurm\ncontroller: head\nalerts:\n  {alerts}\n".encode(), "mulligan.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "alerts",
    [
        "slack: {webhook_file: 'https://chat.example.org/hooks/sesame'}",
        "slack: {webhook: 'https://chat.example.org/hooks/sesame'}",
        "slack: {https://chat.example.org/hooks/sesame}",
        "slack: https://chat.example.org/hooks/sesame",
        "# was https://hooks.slack.com/services/T0/B0/sesamesesamesesame",
        "slack: {webhook_file: /a, proxy: 'http://me:sesame@proxy:3128'}",
        "email: {to: a@b, user: me, password: sesame}",
        "email: {to: a@b, user: me, password:sesame}",
        "email: {to: a@b, user: me, password: *sesame}",
        "email: {to: a@b, user: me, password_file: sesame}",
        "email: {to: a@b, server: 'smtp://me:sesame@mail:25'}",
    ],
)
def test_a_pasted_secret_is_refused_and_not_repeated(alerts):
    assert "sesame" not in refusal(alerts)


@pytest.mark.parametrize(
    ("alerts", "words"),
    [
        ("email: {to: a@b, user: me, password_file: /p, tls: none}", "in the clear"),
        ("email: {to: a@b, user: me}", "both user and password_file"),
        ("email: {server: mail}", "alerts.email.to: missing"),
        ("email: {to: Ops <a@b>}", "write each address bare"),
        ("email: {to: a@b, server: 'mail:99999'}", "HOST:PORT"),
        ("email: {to: a@b, sever: mail}", "Change it to server"),
        ("mute: [host-gone]", "host-lost"),
    ],
)
def test_a_bad_setting_names_its_fix(alerts, words):
    assert words in refusal(alerts)


@pytest.mark.parametrize(("server", "tls"), [("mail", "starttls"), ("mail:465", "implicit"), ("'[::1]:25'", "none")])
def test_plain_text_is_the_default_only_on_loopback(server, tls):
    text = f"scheduler: slurm\ncontroller: head\nAlerts: {{Email: {{To: a@b, Server: {server}}}}}"
    assert parse_config(text.encode(), "").alerts.email.security == tls


@pytest.mark.parametrize("source", [b"{% if", b"{{ nothing }}", b"{{ 1 / 0 }}", b" \n", b"\xff"])
def test_a_broken_template_loses_no_alert(site, source, capsys):
    (folder := site.folder / "alert-templates").mkdir()
    (folder / "email.j2").write_bytes(source)
    (folder / "subject.j2").write_text("\ufeffURGENT\r\n{{ sections[0].headline }}\r\n")
    site.tell(disabled())
    (mail,) = site.mail.mails()
    assert (mail["Subject"], disabled().undo in mail.get_content()) == ("URGENT n2 is disabled", True)
    assert not send_test(site.folder)
    assert "email.j2 is broken" in capsys.readouterr().out


def test_a_send_that_never_ends_is_given_up():
    never = threading.Event()
    with pytest.raises(Deferred, match="no answer"):
        within_deadline(never.wait, 0.01)
    never.set()
