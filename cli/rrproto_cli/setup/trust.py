"""The lists in a party's config that pin the services it deals with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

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
_ONLY_ONE = {
    "analyzer": "an analyzer takes batches from one shuffler",
    "shuffler": "a shuffler serves one analyzer",
    "client": "a client reports to one shuffler, and a shuffler serves one analyzer",
    "reader": "a reader's config is for one analyzer",
}

# What the operator says of a bundle that shows no tie to the pinned service.
Relation: TypeAlias = Literal["unknown", "same", "replacement"]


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


def lineage(bundle: Bundle) -> tuple[str, ...]:
    """The ids by which a service is known, now or before. Names are not its own."""
    own = [pin.id for pin in bundle_pins(bundle) if not pin.setting.endswith("_names")]
    return tuple(dict.fromkeys([*bundle.follows, *own]))


def read_pins(config: Path) -> list[Pin]:
    values = read_toml(config)
    lists = [setting for setting in _kept(config) if not setting.endswith("_address")]
    for setting in lists:
        entries = values.setdefault(setting, [])
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{config}: setting {setting!r} must be a list of strings")
    return [Pin(setting, value) for setting in lists for value in values[setting]]


def add_bundle(
    config: Path, bundle: Bundle, relation: Relation = "unknown"
) -> tuple[list[Pin], list[Pin]]:
    """Pin a service's bundle. Return the pins that are new, and those that it replaced."""
    kept = _kept(config)
    offered = [pin for pin in bundle_pins(bundle) if pin.setting in kept]
    if not offered:
        raise InputError(
            f"{config} has no use for the {bundle.service}'s bundle; give the other service's"
        )
    pins = read_pins(config)
    present = [pin for pin in pins if pin.setting.startswith(bundle.service)]
    if relation == "unknown":
        _check_same_service(config, bundle, present)
    replaces = relation == "replacement"
    added = [pin for pin in offered if pin not in pins]
    removed = [pin for pin in present if replaces and pin not in offered]
    address = f"{bundle.service}_address"
    # An address that is already set may be a private route to the same service.
    moves = address in kept and (replaces or not read_toml(config).get(address))
    _write_pins(
        config,
        [pin for pin in (*pins, *added) if pin not in removed],
        [*added, *removed],
        {address: bundle.address} if moves else {},
    )
    return added, removed


def _check_same_service(config: Path, bundle: Bundle, present: Sequence[Pin]) -> None:
    def ids(kind: str) -> set[str]:
        return {pin.id for pin in present if pin.setting.endswith(kind)}

    # Identities decide where there are any, since one company's authority may sign for many.
    known = ids("_identities") or ids("_authorities")
    if known and known.isdisjoint(lineage(bundle)):
        role = str(read_toml(config)["role"])
        raise InputError(
            f"{config} pins another {bundle.service}, and {_ONLY_ONE[role]}, so nothing was "
            f"pinned. For a second {bundle.service}, set up another {role}. To move to this one, "
            "stop the live tasks and add --replace. If it is the pinned one under other keys, "
            "add --same-service"
        )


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
