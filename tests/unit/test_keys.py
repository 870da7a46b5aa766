"""Renewing keys, and the edit that replaces a lease host."""

import itertools
import shutil
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest

from mulligan.cli.lease_hosts import with_lease_host
from mulligan.common import authority
from mulligan.common.config import Config, Setup
from mulligan.common.errors import MulliganError
from mulligan.common.keys import Keys

CONFIG = Config("slurm", "head")


def issued(folder):
    authority.issue_missing_keys(setup := Setup(CONFIG, folder))
    return setup


def renewed(setup, folder):
    shutil.copytree(setup.folder, folder)
    authority.renew_keys(fresh := Setup(CONFIG, folder))
    return fresh


def shake_hands(client, server):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    sides = (
        client.client_context().wrap_bio(down, up, server_hostname="head"),
        server.server_context("head").wrap_bio(up, down, server_side=True),
    )
    for side in sides * 2:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    assert all(side.getpeercert() for side in sides)


def test_any_mix_of_old_and_renewed_files_is_accepted(tmp_path):
    old = issued(tmp_path / "old")
    new = renewed(old, tmp_path / "new")
    mixes = []
    for number, (authority_from, keys_from) in enumerate(itertools.product((old, new), repeat=2)):
        mixes.append(Keys(shutil.copytree(Keys.of(keys_from).folder, tmp_path / str(number))))
        shutil.copy(Keys.of(authority_from).authority, mixes[-1].authority)
    assert len({(mix.authority.read_bytes(), mix.client.read_bytes()) for mix in mixes}) == 4
    for client, server in itertools.product(mixes, repeat=2):
        shake_hands(client, server)


def test_renewing_mends_an_expired_authority_too(tmp_path, monkeypatch):
    with monkeypatch.context() as past:
        past.setattr(authority, "_LIFETIME", timedelta(hours=-1))
        old = issued(tmp_path / "old")
    new = Keys.of(renewed(old, tmp_path / "new"))
    shake_hands(new, new)
    shutil.copy(Keys.of(old).authority, new.authority)
    with pytest.raises(ssl.SSLError, match="expired"):
        shake_hands(new, new)


@pytest.mark.parametrize("trouble", ["is missing", "is damaged", "did not sign"])
def test_without_the_right_signing_key_nothing_is_renewed(tmp_path, trouble):
    keys, other = Keys.of(setup := issued(tmp_path / "ours")), Keys.of(issued(tmp_path / "other"))
    keys.signing_key.unlink()
    if trouble != "is missing":
        keys.signing_key.write_bytes(other.signing_key.read_bytes() if trouble == "did not sign" else b"x")
    before = keys.client.read_bytes(), keys.authority.read_bytes()
    with pytest.raises(MulliganError, match=trouble):
        authority.renew_keys(setup)
    assert (keys.client.read_bytes(), keys.authority.read_bytes()) == before


@pytest.mark.parametrize(
    "hosts", ['["{}", "b", "c"]', "{}, b, c  # head is old", "\r\n    - b\r\n    - '{}'\r\n    - head.example"]
)
def test_replacing_a_lease_host_changes_one_word_of_the_file(hosts):
    text = f"\ufeff# head\nscheduler: slurm\ncontroller: head\nfailover:\n  lease_hosts: {hosts}\n"
    content, config = with_lease_host(text.format("HEAD").encode(), "head", "d")
    assert content == text.format("d").encode()
    assert (config.controller, "d" in config.failover.lease_hosts) == ("head", True)
    with pytest.raises(MulliganError, match="a host's name"):
        with_lease_host(text.format("head").encode(), "head", "d, e")
