"""What goes wrong on a host by itself as time passes: files are put back, and keys run out."""

from pathlib import Path

from cryptography import x509

from ..common.config import Setup
from ..common.errors import MulliganError
from ..common.keys import Keys
from ..common.roles import Roles
from ..common.scheduler import Site

KEY_WARNING_S = 60 * 86400


def changed_files(site: Site, roles: Roles) -> list[Path]:
    """Those that lack what `install` writes. It puts our lines last, so a line added after them is no change."""
    return [
        path
        for path, content in site.files(roles).items()
        if not path.exists() or sorted(path.read_bytes().splitlines()) != sorted(content.splitlines())
    ]


def key_expiries(setup: Setup) -> dict[Path, float]:
    """When each certificate that is in use and on this host runs out. The controller has every host's."""
    config, keys = setup.config, Keys.of(setup)
    authorities = [keys.authority]
    holders = [keys.client, *map(keys.host, (*config.controllers, *config.failover.lease_hosts))]
    if own := config.failover.etcd:
        authorities.append(setup.folder / own.ca_file)
        holders.append(setup.folder / own.cert_file)
    # Any one of a bundle of authorities will do, and a chain needs every link.
    expiries = {file: max(_expiries(file)) for file in authorities if file.exists()}
    return expiries | {file: min(_expiries(file)) for file in holders if file.exists()}


def _expiries(file: Path) -> list[float]:
    try:
        return [found.not_valid_after_utc.timestamp() for found in x509.load_pem_x509_certificates(file.read_bytes())]
    except ValueError:
        raise MulliganError(f"{file} holds no certificate") from None
