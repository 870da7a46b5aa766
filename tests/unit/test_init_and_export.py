import os
import socket

import pytest
from click.testing import CliRunner

from mulligan.cli.main import main
from mulligan.cli.render import render_files
from mulligan.common.errors import MulliganError

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="these commands need root")


@pytest.fixture
def mulligan(tmp_path):
    return lambda *words: CliRunner().invoke(main, ["--config-dir", str(tmp_path / "etc"), *map(str, words)])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_again_keeps_every_file(mulligan, tmp_path):
    assert mulligan("init", "slurm", "--lease-hosts", "a,b,c").exit_code == 0
    before = contents(tmp_path)
    assert f"etc/keys/host-{socket.gethostname().lower()}.pem" in before
    assert mulligan("init", "Slurm", "--lease-hosts", "C, b, a").exit_code == 0
    assert "another scheduler" in mulligan("init", "condor").output
    assert "another failover.lease_hosts" in mulligan("init", "slurm", "--lease-hosts", "a,b,d").output
    assert contents(tmp_path) == before


def test_init_with_two_lease_hosts_writes_nothing(mulligan, tmp_path):
    result = mulligan("init", "slurm", "--lease-hosts", "a,b")
    assert (result.exit_code, "Name 3 or 5 hosts" in result.output) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_an_export_holds_what_that_host_needs_and_no_other_secret(mulligan, tmp_path):
    mulligan("init", "condor", "--lease-hosts", "a,b,c")
    mulligan("export", tmp_path / "worker")
    mulligan("export", tmp_path / "b", "--host", "B")
    shared = {"mulligan.yaml", "keys/ca.crt", "keys/client.pem"}
    assert contents(tmp_path / "worker").keys() == shared
    assert contents(tmp_path / "b").keys() == shared | {"keys/host-b.pem"}
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("**/keys/*"))
    assert "already holds keys/host-b.pem" in mulligan("export", tmp_path / "b").output
    assert "leave out --host" in mulligan("export", tmp_path / "d", "--host", "d").output


@pytest.mark.parametrize("trap", ["link", "owner", "mode"])
def test_export_writes_no_key_where_a_user_could_get_it(mulligan, tmp_path, trap):
    mulligan("init", "slurm")
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    os.chown(real, 1000 if trap == "owner" else 0, -1)
    real.chmod(0o777 if trap == "mode" else 0o755)
    assert "Name a new folder" in mulligan("export", tmp_path / ("link" if trap == "link" else "real")).output
    assert contents(real) == {}


def test_render_follows_no_link_in_a_users_folder(tmp_path):
    (victim := tmp_path / "shadow").write_text("untouched")
    (folder := tmp_path / "out").mkdir()
    (folder / "lines.txt").symlink_to(victim)
    os.chown(folder, 1000, -1)
    with pytest.raises(MulliganError, match="Name a new folder"):
        render_files(folder, {}, {})
    assert victim.read_text() == "untouched"


def test_a_lost_signing_key_is_not_silently_replaced(mulligan, tmp_path):
    mulligan("init", "slurm", "--lease-hosts", "a,b,c")
    for name in ("ca.key", "host-a.pem"):
        (tmp_path / "etc/keys" / name).unlink()
    before = contents(tmp_path)
    assert "ca.key, which signs it" in mulligan("init", "slurm").output
    assert contents(tmp_path) == before
