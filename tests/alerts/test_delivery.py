import socket

import pytest

from mulligan.common.alerts import raising
from mulligan.common.alerts.alert import Alert
from mulligan.common.alerts.spool import MOST_OF_A_KIND
from mulligan.common.door import Door
from mulligan.common.services.checkup import Checkup, Episodes
from mulligan.common.services.sender_service import start_sender
from mulligan.drill.lab import wait_for

from .samples import disabled, spent, spool_alert


@pytest.fixture
def spooler(site, monkeypatch):
    monkeypatch.setattr(raising, "_spooler", None)
    return raising.start_spooling(site.spool)


def subjects(site, to="ops@example.org"):
    return [mail["Subject"].removeprefix("[hpc] ") for mail in site.mail.mails(to)]


def test_5000_failures_with_both_channels_down_become_one_digest(site, spooler):
    """The mail server defers and Slack answers 429, and the sender is down for the flood and restarts later."""
    site.mail.refusals["*"], site.slack.answer = "451 rate limit", (429, "rate_limited", {"Retry-After": "30"})
    for job in range(5000):
        raising.raise_alert(spent(job))
    raising.raise_alert(disabled())
    assert spooler.flush(300)
    assert len(list(site.spool.iterdir())) <= MOST_OF_A_KIND + 2
    site.wait(600)
    assert site.slack.requests <= 10
    assert len(site.mail.logins) <= 10
    assert (site.folder / "notes.json").stat().st_size < 20_000
    site.restart()
    site.tell(spent(5000))
    site.mail.refusals, site.slack.answer = {}, (200, "ok", {})
    site.wait(7200, step_s=10)
    assert subjects(site) == ["n2 is disabled, 5,001 jobs out of attempts"]
    (post,) = site.slack.texts()
    assert "5,001 jobs" in post
    assert disabled().undo in post
    assert list(site.spool.iterdir()) == []


def test_a_flood_waits_in_memory_for_room_in_the_spool_so_every_owner_hears(site, spooler, monkeypatch):
    monkeypatch.setattr("mulligan.common.alerts.spool.MOST_OF_A_KIND", 10)
    site.configure({"owner_domain": "example.org"})
    for job in range(25):
        raising.raise_alert(spent(job, "user2" if job == 24 else "user1"))
    wait_for(lambda: len(list(site.spool.glob("*.json"))) == 10, "a full spool")
    wait_for(lambda: site.wait(1) or subjects(site, "user2@example.org"), "the last owner's mail")


def test_retry_after_is_kept_and_the_other_channel_neither_waits_nor_repeats(site):
    site.slack.answer = (429, "rate_limited", {"Retry-After": "120"})
    site.tell(disabled())
    site.slack.answer = (200, "ok", {})
    site.wait(115)
    assert (len(site.mail.mails()), site.slack.requests) == (1, 1)
    site.wait(10)
    assert (len(site.mail.mails()), len(site.slack.posts)) == (1, 1)


def test_a_hung_channel_delays_neither_the_other_nor_who_raises(site, spooler):
    site.slack.open.clear()
    loops = start_sender(site.setup, site.spool, site.folder / "live.json", dict)
    try:
        raising.raise_alert(disabled())
        wait_for(lambda: site.slack.requests and site.mail.mails(), "the first mail")
        raising.raise_alert(Alert("host-lost", "n3", "n3 is lost."))
        wait_for(lambda: site.mail.mails()[1:], "the second mail")
        assert site.slack.posts == []
    finally:
        site.slack.open.set()
        for loop in loops:
            loop.stop()


def test_a_spool_that_cannot_be_written_keeps_the_alert_in_memory(site, spooler):
    site.spool.write_text("in the way")
    raising.raise_alert(disabled())
    raising.raise_alert(Alert("no such kind", None, None))
    assert not spooler.flush(0.1)
    site.spool.unlink()
    raising.raise_alert(disabled("n3"))
    assert spooler.flush(60)
    site.wait(2)
    assert subjects(site) == ["2 hosts disabled"]


def test_a_refusal_is_not_retried_and_the_other_channel_hears_of_it_once(site, caplog):
    site.slack.answer = (404, "channel_not_found", {})
    for host in ("n1", "n2"):
        site.tell(disabled(host))
        site.wait(60)
    assert site.slack.requests == 2
    assert subjects(site) == ["n1 is disabled", "mulligan is unwell: slack", "n2 is disabled"]
    assert "404 channel_not_found" in site.mail.mails()[1].get_content()
    assert "not tried again: 404 channel_not_found" in caplog.text


def test_two_channels_that_refuse_do_not_report_each_other_for_ever(site):
    site.mail.refusals["*"], site.slack.answer = "554 no", (403, "action_prohibited", {})
    site.tell(disabled())
    site.wait(3600, step_s=10)
    assert max(site.slack.requests, len(site.mail.logins)) <= 2


def test_a_long_outage_is_reported_on_the_other_channel_once(site):
    site.slack.answer = (503, "", {})
    site.tell(disabled())
    site.wait(7200, step_s=60)
    assert subjects(site) == ["n2 is disabled", "mulligan is unwell: slack"]


def test_a_deferred_address_holds_up_and_repeats_no_other(site):
    site.configure({"to": "full@example.org, ops@example.org"})
    site.mail.refusals["full@example.org"] = "452 mailbox full"
    site.tell(disabled())
    site.wait(3)
    assert subjects(site) == ["n2 is disabled"]
    site.mail.refusals = {}
    site.wait(60)
    assert subjects(site) == subjects(site, "full@example.org") == ["n2 is disabled"]


def test_an_owners_deferred_mail_delays_no_admins(site):
    site.configure({"owner_domain": "example.org"})
    site.mail.refusals["user1@example.org"] = "421 try later"
    site.tell(spent(1))
    site.wait(300, step_s=10)
    site.tell(disabled())
    assert subjects(site)[-1] == "n2 is disabled"


def test_jobs_reach_admins_hourly_and_delay_no_host_alert(site):
    for job in range(30):
        site.tell(spent(job), Alert("job-eaten", str(job), "Its host was bad."))
    site.tell(disabled())
    assert subjects(site) == ["job 0 is out of attempts", "n2 is disabled"]
    site.wait(3600, step_s=60)
    assert subjects(site)[2:] == ["29 jobs out of attempts"]


def test_a_steady_stream_of_host_alerts_slows_down_and_loses_none(site):
    site.configure({"to": None, "owner_domain": "example.org"})
    for number in range(300):
        site.tell(disabled(f"host{number}x"))
    site.wait(300)
    assert len(site.slack.posts) <= 10
    counts = [post["text"].split()[1] for post in site.slack.posts]
    assert sum(int(count) if count.isdigit() else 1 for count in counts) == 300


def test_an_owner_hears_of_their_own_jobs_only(site):
    site.configure({"owner_domain": "example.org"})
    eaten = Alert("job-eaten", "222", "Job 222 failed because n2 is bad.", owner="user2")
    site.tell(spent(111), eaten, Alert("host-lost", "n1", "n1 is lost.", owner="user1"))
    assert subjects(site, "user1@example.org") == ["job 111 is out of attempts"]
    assert subjects(site, "user2@example.org") == ["job 222 failed because of its host"]
    assert "user2" not in site.mail.mails("user1@example.org")[0].as_string()


@pytest.mark.parametrize("domain", ["example.org", None])
def test_an_owners_name_picks_no_other_address(site, domain):
    site.configure({"owner_domain": domain})
    names = ["a@example.net", "a,b", "a%example.net", "host!a", "a\nb", "a\n", "-f", '"a"', "|sh", "", "user1"]
    site.tell(*(spent(1, name) for name in names))
    wanted = [["ops@example.org"], *([["user1@example.org"]] if domain else [])]
    assert [envelope.rcpt_tos for envelope in site.mail.envelopes] == wanted


def test_a_crash_before_the_spool_is_emptied_repeats_nothing(site):
    spool_alert(site.spool, disabled())
    (file,) = site.spool.iterdir()
    content = file.read_bytes()
    site.office.collect(site.spool)
    file.write_bytes(content)
    site.restart()
    site.wait(60)
    assert subjects(site) == ["n2 is disabled"]


def test_damaged_notes_do_not_stop_the_sender(site):
    (site.folder / "notes.json").write_text("{")
    site.restart()
    site.tell(disabled())
    assert subjects(site) == ["n2 is disabled"]


def test_a_scheduler_that_cannot_be_seen_is_one_alert_an_episode(site):
    def poll(*answers):
        episodes = Episodes(site.office, 60, lambda: site.now_s)
        for answer in answers:
            episodes.note({"scheduler": ["squeue failed"] * (answer == "x")})
            site.wait(30)
        return len(site.mail.mails())

    assert poll(*".xx..x.") == 0
    assert poll(*"xxxx.xxxx") == 1
    assert "cannot see the scheduler" in site.slack.texts()[0]
    site.restart()
    assert poll(*"xxxx") == 1
    assert poll(*"...xxx") == 2


def test_a_query_that_hangs_has_a_deadline_and_alerts_need_none(site):
    site.tell(spent(7))
    checkup = Checkup(site.setup, "localhost", [], lambda: Door(timeout_s=0.1).read(["sleep", "600"]))
    assert checkup.examine()["scheduler"] == ["sleep did not answer in 0.1 s"]
    assert "Job 7 failed 3 times." in site.mail.mails()[0].get_content()


def test_a_silent_watcher_and_a_lost_member_are_noticed(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port, client = closed.getsockname()[1], "keys/client.pem"
        etcd = {"endpoints": f"https://127.0.0.1:{port}", "ca_file": "keys/ca.crt", "cert_file": client}
        site.configure(failover={"etcd": etcd | {"key_file": client}, "ports": {"watcher": port}})
        troubles = Checkup(site.setup, "localhost", ["watcher"], list).examine()
    assert {part for part, evidence in troubles.items() if "refused" in "".join(evidence)} == {"watcher", "etcd"}
