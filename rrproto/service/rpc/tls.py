"""A service's certificate, followed through renewals without a restart."""

import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, PublicKeyAlgorithmOID

from rrproto.clock import format_time
from rrproto.errors import InputError
from rrproto.service.config import ServiceConfig
from rrproto.service.monitoring.logs import log


@dataclass(frozen=True)
class KeyPair:
    """A certificate chain and the private key that belongs to it, in PEM."""

    key: bytes = field(repr=False)
    chain: bytes

    @property
    def leaf(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.chain)


def read_pair(chain_path: Path, key_path: Path) -> KeyPair:
    try:
        return KeyPair(key_path.read_bytes(), chain_path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def check_pair(pair: KeyPair, chain_path: Path, key_path: Path, *, calls: bool) -> None:
    """Raise InputError unless gRPC can serve with the pair, or if it `calls`, call with it."""
    try:
        # The key is the operator's own, and validating an RSA one would stall a handshake.
        key = load_pem_private_key(pair.key, None, unsafe_skip_rsa_key_validation=True)
        matches = key.public_key() == pair.leaf.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        matches = False
    if not matches:
        raise InputError(f"{key_path} is not the unencrypted PEM key of {chain_path}")
    if not _has_a_key_for_grpc(pair.leaf):
        raise InputError(
            f"gRPC cannot use the kind of key in {chain_path}; get a certificate for an ECDSA "
            "key on P-256 or P-384, or an RSA key of at least 2,048 bits"
        )
    if calls and not _allows(pair.leaf, ExtendedKeyUsageOID.CLIENT_AUTH):
        raise InputError(
            f"{chain_path} is for servers only (its purposes lack client authentication), so the "
            "analyzer would refuse it; give the shuffler a client_certificate and client_key too"
        )
    if not calls and not _allows(pair.leaf, ExtendedKeyUsageOID.SERVER_AUTH):
        raise InputError(f"the purposes of {chain_path} lack server authentication; get another")


def _has_a_key_for_grpc(certificate: x509.Certificate) -> bool:
    """gRPC's BoringSSL offers no signature scheme for Ed25519, P-521 or RSA-PSS keys."""
    key = certificate.public_key()
    if isinstance(key, rsa.RSAPublicKey):
        plain = certificate.public_key_algorithm_oid == PublicKeyAlgorithmOID.RSAES_PKCS1_v1_5
        return plain and key.key_size >= 2_048
    return isinstance(key, ec.EllipticCurvePublicKey) and isinstance(
        key.curve, ec.SECP256R1 | ec.SECP384R1
    )


def _allows(certificate: x509.Certificate, purpose: x509.ObjectIdentifier) -> bool:
    return all(
        purpose in extension.value
        for extension in certificate.extensions
        if isinstance(extension.value, x509.ExtendedKeyUsage)
    )


class Certificate:
    """The pair in the configured files, or the last good one while they hold a bad one."""

    def __init__(self, chain_path: Path, key_path: Path, *, calls: bool = False) -> None:
        self._chain_path, self._key_path, self._calls = chain_path, key_path, calls
        self._pair = read_pair(self._chain_path, self._key_path)
        check_pair(self._pair, self._chain_path, self._key_path, calls=self._calls)
        self._refusal = ""

    @classmethod
    def for_serving(cls, config: ServiceConfig) -> Self:
        return cls(config.folder / config.tls_certificate, config.folder / config.tls_key)

    @classmethod
    def for_calling(cls, config: ServiceConfig, certificate: Path, key: Path) -> Self:
        """The pair with which the shuffler calls the analyzer."""
        return cls(config.folder / certificate, config.folder / key, calls=True)

    def current(self) -> KeyPair:
        try:
            if (pair := read_pair(self._chain_path, self._key_path)) != self._pair:
                self._check_renewal(pair)
                self._pair, self._refusal = pair, ""
        except InputError as error:
            if str(error) != self._refusal:
                self._refusal = str(error)
                log("certificate_refused", logging.WARNING, error=self._refusal)
        return self._pair

    def expiry_problem(self, now_ms: int) -> str:
        """Why peers refuse the pair in use, if it has expired."""
        end_ms = round(self.current().leaf.not_valid_after_utc.timestamp() * 1_000)
        if now_ms <= end_ms:
            return ""
        return f"the certificate {self._chain_path.name} expired at {format_time(end_ms)}; renew it"

    def server_credentials(self, client_authorities: bytes | None) -> grpc.ServerCredentials:
        """Credentials for gRPC. With authorities, callers need a certificate from one of them."""
        served = self.current()

        def configuration() -> Any:
            return grpc.ssl_server_certificate_configuration(
                [(served.key, served.chain)], client_authorities
            )

        def renewed() -> Any:
            nonlocal served
            previous, served = served, self.current()
            return None if served is previous else configuration()

        return grpc.dynamic_ssl_server_credentials(
            configuration(), renewed, require_client_authentication=client_authorities is not None
        )

    def server_context(self) -> ssl.SSLContext:
        """A context for HTTPS."""
        served, context = self.current(), self._new_context()

        def on_hello(connection: Any, _name: str | None, _context: object) -> None:
            nonlocal served, context
            if (pair := self.current()) is not served:
                with suppress(OSError):
                    served, context = pair, self._new_context()
            connection.context = context

        context.sni_callback = on_hello
        return context

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self._chain_path, self._key_path)
        return context

    def _check_renewal(self, pair: KeyPair) -> None:
        check_pair(pair, self._chain_path, self._key_path, calls=self._calls)
        if not pair.leaf.not_valid_before_utc <= datetime.now(UTC) < pair.leaf.not_valid_after_utc:
            raise InputError(f"{self._chain_path} has expired or is not valid yet")


def join_authorities(authorities: Sequence[str], peer: str) -> bytes:
    """Join the pinned CA certificates of the other service."""
    if not authorities:
        raise InputError(f"no {peer} is trusted yet; add its bundle with `rrproto trust add`")
    joined = "\n".join(authorities).encode()
    try:
        x509.load_pem_x509_certificates(joined)
    except ValueError:
        raise InputError(f"each entry of {peer}_authorities must be a PEM certificate") from None
    return joined
