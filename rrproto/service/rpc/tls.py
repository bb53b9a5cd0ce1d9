"""A service's certificate, followed through renewals without a restart."""

import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from rrproto.errors import InputError
from rrproto.service.config import ServiceConfig


@dataclass(frozen=True)
class KeyPair:
    """A certificate chain and the private key that belongs to it, in PEM."""

    key: bytes = field(repr=False)
    chain: bytes

    @property
    def leaf(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.chain)


class Certificate:
    """The pair in the configured files, or the last good one while they are being replaced."""

    def __init__(self, config: ServiceConfig) -> None:
        self._key_path = config.folder / config.tls_key
        self._chain_path = config.folder / config.tls_certificate
        self._pair = self._checked(self._read())

    def current(self) -> KeyPair:
        with suppress(InputError):
            if (pair := self._read()) != self._pair:
                self._pair = self._checked(pair)
        return self._pair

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

    def _read(self) -> KeyPair:
        try:
            return KeyPair(self._key_path.read_bytes(), self._chain_path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None

    def _checked(self, pair: KeyPair) -> KeyPair:
        with suppress(ValueError, TypeError):
            if load_pem_private_key(pair.key, None).public_key() == pair.leaf.public_key():
                return pair
        raise InputError(
            f"{self._chain_path} and {self._key_path} must be a certificate and its "
            "unencrypted private key, in PEM"
        )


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
