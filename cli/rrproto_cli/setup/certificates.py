"""Each service's own certificate authority, and the TLS certificates that it issues."""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rrproto.errors import InputError
from rrproto_cli.setup.files import read_file

AUTHORITY_DAYS = 3_650
CERTIFICATE_DAYS = 365
# A phone whose clock is days behind must still accept a new certificate.
_BACKDATING = timedelta(days=7)


@dataclass(frozen=True)
class Authority:
    """A self-signed root that signs for one service only."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def create(cls, role: str) -> "Authority":
        key = new_key()
        # A name of its own, since two authorities are pinned at once during a rotation.
        name = _name(f"rrproto {role} authority {secrets.token_hex(4)}")
        certificate = (
            _builder(name, key, AUTHORITY_DAYS, signs_certificates=True)
            .issuer_name(name)
            .sign(key, hashes.SHA256())
        )
        return cls(certificate, key)

    @classmethod
    def load(cls, path: Path) -> "Authority":
        return cls(read_certificates(path)[0], read_key(path))

    def pem(self) -> bytes:
        """The certificate and its private key."""
        return certificate_pem(self.certificate) + key_pem(self.key)

    def issue(
        self, role: str, key: ec.EllipticCurvePrivateKey, hosts: Iterable[str], days: int
    ) -> x509.Certificate:
        usages = [ExtendedKeyUsageOID.SERVER_AUTH]
        if role == "shuffler":
            usages.append(ExtendedKeyUsageOID.CLIENT_AUTH)
        names = x509.SubjectAlternativeName(dict.fromkeys(map(_alternative_name, hosts)))
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            _builder(_name(f"rrproto {role}"), key, days, signs_certificates=False)
            .issuer_name(self.certificate.subject)
            .add_extension(names, critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def read_certificates(path: Path) -> list[x509.Certificate]:
    content = read_file(path)
    try:
        return x509.load_pem_x509_certificates(content)
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM form") from None


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    content = read_file(path)
    with suppress(TypeError, ValueError):
        key = serialization.load_pem_private_key(content, password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise InputError(f"{path} is not a key that rrproto made; restore it from a backup")


def hosts_of(certificate: x509.Certificate) -> list[str]:
    """The DNS names and IP addresses that a certificate is good for."""
    return [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
        raise InputError(
            f"{host!r} is not a host; give an ASCII name or an IP address, without a scheme or path"
        )
    return x509.DNSName(host.lower())


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, *, signs_certificates: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    constraints = x509.BasicConstraints(signs_certificates, 0 if signs_certificates else None)
    usage = x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
