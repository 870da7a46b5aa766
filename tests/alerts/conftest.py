import logging
from contextlib import ExitStack, closing

import pytest
import yaml
from click.testing import CliRunner

from mulligan.cli.main import main
from mulligan.common.alerts.office import Office
from mulligan.common.alerts.sender import open_channels, open_wording
from mulligan.common.authority import issue_missing_keys
from mulligan.common.config_file import load_setup

from .samples import spool_alert
from .servers import PASSWORD, MailServer, SlackServer


class Site:
    """A controller's files, both servers, and a sender whose clock the test turns."""

    def __init__(self, folder, stack):
        self.folder, self.spool, self.keys, self._stack = folder, folder / "spool", folder / "keys", stack
        self.now_s = 0.0
        (folder / "mulligan.yaml").write_text("scheduler: slurm\ncontroller: localhost\n")
        issue_missing_keys(load_setup(folder))
        self.use_mail("starttls")
        self.use_slack()
        self.write_secret("password", PASSWORD + "\n")
        self.configure()

    def use_mail(self, tls):
        self.mail = self._stack.enter_context(closing(MailServer(self.keys, tls)))

    def use_slack(self, keys=None):
        self.slack = self._stack.enter_context(closing(SlackServer(keys)))
        self.write_secret("webhook", self.slack.url + "\n")

    def write_secret(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        (self.folder / name).chmod(0o600)

    def configure(self, email=(), mode="enforce", failover=None, **more):
        email = {
            "to": "ops@example.org",
            "from": "mulligan@example.org",
            "server": f"localhost:{self.mail.port}",
            "user": "mulligan",
            "password_file": str(self.folder / "password"),
            "ca_file": str(self.keys / "ca.crt"),
        } | dict(email)
        alerts = {"cluster": "hpc", "email": email, "slack": {"webhook_file": str(self.folder / "webhook")}} | more
        config = {"scheduler": "slurm", "controller": "localhost", "mode": mode, "failover": failover, "alerts": alerts}
        (self.folder / "mulligan.yaml").write_text(yaml.safe_dump(config))
        self.restart()

    def restart(self):
        self.setup = load_setup(self.folder)
        self.channels = open_channels(self.setup, open_wording(self.setup))
        self.office = Office(self.setup.config.alerts, self.channels, self.folder / "notes.json", lambda: self.now_s)

    def tell(self, *alerts):
        for alert in alerts:
            spool_alert(self.spool, alert)
        self.wait(2)

    def wait(self, seconds, step_s=1):
        for _ in range(seconds // step_s):
            self.office.collect(self.spool)
            self.now_s += step_s
            for channel in self.channels:
                while self.office.deliver(channel):
                    pass

    def command(self, *words):
        return CliRunner().invoke(main, ["--config-dir", str(self.folder), *map(str, words)])


@pytest.fixture
def site(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mulligan")
    with ExitStack() as stack:
        yield Site(tmp_path, stack)
