"""The key files, and the TLS contexts made from them. Holding a key is what makes a caller trusted."""

import ssl
from pathlib import Path

from msgspec import Struct

from .config import Setup
from .errors import MulliganError
from .roles import Roles, observes_failures

HOST_COMMON_NAME = "mulligan-host"
"""In the certificates of lease hosts and the controller. etcd takes no other as a peer."""


class Keys(Struct, frozen=True):
    """Each .pem holds a private key and its certificate."""

    folder: Path

    @classmethod
    def of(cls, setup: Setup) -> "Keys":
        return cls(setup.folder / "keys")

    @property
    def authority(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def signing_key(self) -> Path:
        return self.folder / "ca.key"

    @property
    def client(self) -> Path:
        """Every host has this one. It cannot pose as a server."""
        return self.folder / "client.pem"

    def host(self, name: str) -> Path:
        return self.folder / f"host-{name}.pem"

    def client_context(self) -> ssl.SSLContext:
        return _context(ssl.PROTOCOL_TLS_CLIENT, self.authority, self.client)

    def server_context(self, name: str) -> ssl.SSLContext:
        return _context(ssl.PROTOCOL_TLS_SERVER, self.authority, self.host(name))


def etcd_context(setup: Setup) -> ssl.SSLContext:
    if existing := setup.config.failover.etcd:
        files = (setup.folder / name for name in (existing.ca_file, existing.cert_file, existing.key_file))
        return _context(ssl.PROTOCOL_TLS_CLIENT, *files)
    return Keys.of(setup).client_context()


def check_keys(setup: Setup, roles: Roles) -> None:
    """Refuse a key that this host needs and that is missing, damaged, or open to users."""
    failover, keys = setup.config.failover, Keys.of(setup)
    if not (failover.enabled or setup.config.runner or observes_failures(setup.config)):
        return
    server = roles.controller or roles.lease_host
    export = f"mulligan export DIR --host {server}" if server else "mulligan export DIR"
    fix = f"Run `{export}` on {setup.config.controller}, and copy DIR's files into {setup.folder} here"
    if roles.controller == setup.config.controller:
        fix = "Run `mulligan init` again to issue what is missing"
    cause = "failover.etcd" if failover.etcd else "failover.lease_hosts" if failover.enabled else "jobs.runner"
    secrets = [keys.client, *([keys.host(roles.lease_host)] if roles.lease_host else [])]
    if roles.controller:
        secrets.append(keys.host(roles.controller))
    for file in (keys.authority, *secrets):
        if not file.exists():
            raise MulliganError(f"{setup.file}: {cause} needs the key file {file}, which is missing. {fix}.")
    for file in secrets:
        _check_private(file)
        try:
            _context(ssl.PROTOCOL_TLS_CLIENT, keys.authority, file)
        except ssl.SSLError:
            raise MulliganError(f"{file} or {keys.authority} is damaged. Remove it. {fix}.") from None
    if roles.controller and keys.signing_key.exists():
        _check_private(keys.signing_key)
    if failover.etcd:
        for key in ("ca_file", "cert_file", "key_file"):
            if not (file := setup.folder / getattr(failover.etcd, key)).is_file():
                raise MulliganError(f"{setup.file}: failover.etcd.{key}: {file} is missing. Put it there.")
        _check_private(setup.folder / failover.etcd.key_file)
        try:
            etcd_context(setup)
        except ssl.SSLError:
            fix = "Each must be PEM, and the key that of cert_file, with no passphrase"
            raise MulliganError(f"{setup.file}: the files that failover.etcd names cannot be used. {fix}.") from None


def _check_private(file: Path) -> None:
    status = file.stat()
    if status.st_mode & 0o077 or status.st_uid != 0:
        raise MulliganError(f"{file} is open to users other than root. Run: chown root {file}; chmod 600 {file}")


def _context(protocol: ssl._SSLMethod, authority: Path, cert: Path, key: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority)
    context.load_cert_chain(cert, key, password="")  # OpenSSL would ask the terminal for one
    return context
