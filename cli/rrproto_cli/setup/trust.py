"""The lists in a party's config that pin the services it deals with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto_cli.setup.bundles import Bundle
from rrproto_cli.setup.configs import toml_value
from rrproto_cli.setup.files import editing

# What each role keeps of each service's bundle. A client never calls the analyzer.
_KEPT = {
    "analyzer": ("shuffler_authorities", "shuffler_names"),
    "shuffler": ("analyzer_address", "analyzer_identities", "analyzer_authorities"),
    "client": (
        "shuffler_address",
        "shuffler_identities",
        "shuffler_authorities",
        "analyzer_identities",
    ),
    "reader": ("analyzer_authorities",),
}


@dataclass(frozen=True)
class Pin:
    """One entry of one pinned list."""

    setting: str
    value: str

    @property
    def id(self) -> str:
        """An identity or a name stands for itself, and an authority goes by its SHA-256."""
        if not self.setting.endswith("_authorities"):
            return self.value
        try:
            certificate = x509.load_pem_x509_certificate(self.value.encode())
        except ValueError:
            raise InputError(f"{self.setting} holds something that is no certificate") from None
        return certificate.fingerprint(hashes.SHA256()).hex()


def bundle_pins(bundle: Bundle) -> list[Pin]:
    lists = {
        "identities": [bundle.identity],
        "authorities": bundle.authorities,
        "names": bundle.names,
    }
    return [Pin(f"{bundle.service}_{kind}", value) for kind in lists for value in lists[kind]]


def read_pins(config: Path) -> list[Pin]:
    values = read_toml(config)
    lists = [setting for setting in _kept(config) if not setting.endswith("_address")]
    for setting in lists:
        entries = values.setdefault(setting, [])
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{config}: setting {setting!r} must be a list of strings")
    return [Pin(setting, value) for setting in lists for value in values[setting]]


def add_bundle(config: Path, bundle: Bundle) -> list[Pin]:
    """Pin a bundle beside those already pinned, and return the pins that are new."""
    kept = _kept(config)
    offered = [pin for pin in bundle_pins(bundle) if pin.setting in kept]
    if not offered:
        raise InputError(
            f"{config} has no use for the {bundle.service}'s bundle; give the other service's"
        )
    pins = read_pins(config)
    added = [pin for pin in offered if pin not in pins]
    address = f"{bundle.service}_address"
    # An address that is already set may be a private route to the same service.
    unset = address in kept and not read_toml(config).get(address)
    _write_pins(config, [*pins, *added], added, {address: bundle.address} if unset else {})
    return added


def remove_pins(config: Path, ids: Sequence[str]) -> list[Pin]:
    """Unpin entries by their ids, and return them."""
    pins = read_pins(config)
    for unknown in set(ids) - {pin.id for pin in pins}:
        raise InputError(f"{config} does not pin {unknown!r}; see `rrproto trust list`")
    removed = [pin for pin in pins if pin.id in ids]
    _write_pins(config, [pin for pin in pins if pin not in removed], removed, {})
    return removed


def _kept(config: Path) -> tuple[str, ...]:
    role = str(read_toml(config).get("role"))
    if role not in _KEPT:
        raise InputError(f"{config} is no party's config, since it has no known `role`")
    return _KEPT[role]


def _write_pins(config: Path, pins: list[Pin], changed: list[Pin], others: dict[str, str]) -> None:
    with editing(config) as document:
        document.update(others)
        for setting in dict.fromkeys(pin.setting for pin in changed):
            document[setting] = toml_value([pin.value for pin in pins if pin.setting == setting])
