"""The cluster's own certificate authority. Its signing key never leaves the controller."""

import ipaddress
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .config import Setup
from .errors import MulliganError
from .files import replace_file
from .keys import HOST_COMMON_NAME, Keys

_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_AUTHORITY_NAME = "mulligan-authority"


def issue_missing_keys(setup: Setup) -> list[Path]:
    """Returns the files that it made. It replaces none."""
    keys, config = Keys.of(setup), setup.config
    keys.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    missing = [file for file in _holders(setup) if not file.exists()]
    if not missing:
        return []
    if not keys.signing_key.exists():
        if any(file.suffix != ".joins" for file in keys.folder.iterdir()):
            raise MulliganError(
                f"{missing[0]} is missing, and so is {keys.signing_key}, which signs it. Run this on "
                f"{config.controller}. If it is lost there, remove {keys.folder}, run `mulligan init` and export again."
            )
        replace_file(keys.signing_key, _pem(ec.generate_private_key(ec.SECP256R1())), 0o600)
    _write(setup, missing)
    return missing


def renew_keys(setup: Setup) -> list[Path]:
    """The authority keeps its name and its signing key, so old and new certificates accept each other."""
    keys, signer = Keys.of(setup), need_signing_key(setup)
    with suppress(FileNotFoundError, ValueError):
        if x509.load_pem_x509_certificate(keys.authority.read_bytes()).public_key() != signer.public_key():
            raise MulliganError(f"{keys.signing_key} did not sign {keys.authority}. Restore the pair from a backup.")
    _write(setup, files := list(_holders(setup)))
    return files


def need_signing_key(setup: Setup) -> ec.EllipticCurvePrivateKey:
    file = Keys.of(setup).signing_key
    if not file.exists():
        raise MulliganError(f"{file} is missing. Run this on {setup.config.controller}, where `mulligan init` ran.")
    with suppress(ValueError, TypeError):
        if isinstance(key := serialization.load_pem_private_key(file.read_bytes(), None), ec.EllipticCurvePrivateKey):
            return key
    raise MulliganError(f"{file} is damaged. Restore it from a backup.")


def _holders(setup: Setup) -> dict[Path, str | None]:
    """Every certificate's file, with the host that it names."""
    keys, config = Keys.of(setup), setup.config
    hosts = {keys.host(name): name for name in (*config.controllers, *config.failover.lease_hosts)}
    return {keys.authority: None, keys.client: None, **hosts}


def _write(setup: Setup, files: list[Path]) -> None:
    keys, signer, wanted = Keys.of(setup), need_signing_key(setup), _holders(setup)
    for file in files:
        if file == keys.authority:
            draft = _draft(_AUTHORITY_NAME, signer).add_extension(x509.BasicConstraints(True, 0), critical=True)
            replace_file(file, _sign(draft, signer), 0o600)
        else:
            replace_file(file, _issue(wanted[file], signer), 0o600)


def _issue(host: str | None, signer: ec.EllipticCurvePrivateKey) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    draft = _draft(HOST_COMMON_NAME if host else "mulligan-client", key)
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if host:
        uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        draft = draft.add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
    return _pem(key) + _sign(draft.add_extension(x509.ExtendedKeyUsage(uses), critical=False), signer)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(common_name: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(timezone.utc)
    return (
        x509.CertificateBuilder(
            issuer_name=_name(_AUTHORITY_NAME),
            subject_name=_name(common_name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _sign(draft: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
