"""The sender under `mulligan serve`. tests/alerts has the channels and the spool."""

import json
from contextlib import suppress

import psutil

from mulligan.drill.lab import wait_for

from .steps import service

SETTINGS = """\
alerts:
  unwell_after: 2s
  slack: {webhook_file: /etc/mulligan/slack-webhook}
failover:"""
HOOK = """
import http.server
class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/shared/posts", "ab") as posts:
            posts.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")
http.server.HTTPServer(("127.0.0.1", 8099), Hook).serve_forever()
"""


def test_the_sender_reports_a_service_that_keeps_crashing_and_a_scheduler_that_is_gone(boot):
    cluster = boot("slurm", settings=SETTINGS, workers=1, lease_hosts=())
    head, posts = cluster.head, cluster.lab.shared / "posts"
    posts.touch()
    head.start("hook", "python3", "-c", HOOK)
    assert "alerts by slack: cannot read" in head.attempt("mulligan", "doctor").stdout
    head.write("/etc/mulligan/slack-webhook", "http://127.0.0.1:8099/services/notARealToken\n", mode="600")
    wait_for(lambda: "slack: 200 ok" in head.attempt("mulligan", "alert", "test").stdout, "the test message")

    def told(words):
        return sum(json.dumps(json.loads(line)["blocks"]).count(words) for line in posts.read_text().split("\n")[:-1])

    for _ in range(3):
        (clerk := service(head, "clerk")).kill()
        wait_for(lambda clerk=clerk: not clerk.is_running(), "the clerk to end")
    for process in head.processes("slurmctld"):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: told("cannot see the scheduler") and told("`clerk` keeps crashing"), "both alerts", 120)
    assert told("cannot see the scheduler") == told("`clerk` keeps crashing") == 1
    assert not any("alerts" in process.cmdline() for process in cluster.workers[0].processes("mulligan"))
    assert not any("notARealToken" in str(process.environ()) for process in head.processes("mulligan"))
    assert not any("notARealToken" in event.text for event in cluster.events())
