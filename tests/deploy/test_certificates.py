"""Certificates from elsewhere are accepted exactly where real gRPC can use them."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from rrproto.errors import InputError
from rrproto.service.rpc.tls import Certificate, read_pair
from rrproto_cli.setup import certificates, handshakes
from rrproto_cli.setup.bundles import Bundle
from rrproto_shuffler.config import ShufflerConfig
from tests.deploy.commands import rrproto

KEYS = {
    "p256": certificates.new_key,
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "secp256k1": lambda: ec.generate_private_key(ec.SECP256K1()),
    "rsa": lambda: rsa.generate_private_key(65_537, 2_048),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "ed448": ed448.Ed448PrivateKey.generate,
}
INIT = "shuffler init s --address s.example:1 --certificate a.crt --key a.key --authority root.pem"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Company:
    """An authority that sets no more extensions than it must."""

    def __init__(self, folder, kind="p256"):
        self.folder, self.key = folder, KEYS[kind]()
        self.root = self.sign("root", self.key, [x509.BasicConstraints(True, None)], 30)
        (folder / "root.pem").write_bytes(self.root)

    def sign(self, name, key, extensions, days):
        names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in ("root", name)]
        dates = [datetime.now(UTC) + timedelta(days=each) for each in (-9, days)]
        builder = x509.CertificateBuilder(*names, key.public_key(), 1, *dates)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        edwards = isinstance(self.key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
        digest = None if edwards else hashes.SHA256()
        return certificates.certificate_pem(builder.sign(self.key, digest))

    def issue(self, name, kind="p256", purpose=None, host="s.example", days=30):
        key, extensions = KEYS[kind](), [x509.SubjectAlternativeName([x509.DNSName(host)])]
        extensions += [x509.ExtendedKeyUsage([purpose])] if purpose else []
        pair = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        pair[0].write_bytes(self.sign("leaf", key, extensions, days))
        pair[1].write_bytes(certificates.key_pem(key))
        return pair


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_is_accepted_only_if_grpc_can_use_it(tmp_path, kind):
    company = Company(tmp_path)
    pair = read_pair(*company.issue("a", kind))
    served = grpc.ssl_server_credentials([(pair.key, pair.chain)])
    calling = grpc.ssl_channel_credentials(company.root)
    if kind in ("p256", "p384", "rsa"):
        rrproto(INIT)
    else:
        assert not handshakes._grpc_connects(served, calling, "s.example")
        with pytest.raises(InputError, match="P-256 or P-384"):
            rrproto(INIT)


@pytest.mark.parametrize("kind", KEYS)
def test_an_authority_is_accepted_only_if_grpc_can_check_it(tmp_path, kind):
    Company(tmp_path, kind).issue("a")
    if kind in ("secp256k1", "ed448"):
        with pytest.raises(InputError, match="gRPC would refuse"):
            rrproto(INIT)
    else:
        rrproto(INIT)


def test_a_certificate_for_servers_only_needs_a_second_for_calling(tmp_path):
    company = Company(tmp_path)
    company.issue("a", purpose=ExtendedKeyUsageOID.SERVER_AUTH)
    company.issue("b", purpose=ExtendedKeyUsageOID.CLIENT_AUTH, host="caller.example")
    with pytest.raises(InputError, match="for servers only"):
        rrproto(INIT)
    rrproto(f"{INIT} --client-certificate b.crt --client-key b.key")
    assert Bundle.read(tmp_path / "s/bundle.toml").names == ("caller.example",)

    renew = "certificate renew --config s/config.toml"
    rrproto(f"{renew} --certificate a.crt --key a.key")
    company.issue("b", host="other.example")
    with pytest.raises(InputError, match=r"must name caller\.example"):
        rrproto(f"{renew} --certificate b.crt --key b.key --client")
    renewed = read_pair(*company.issue("b", host="caller.example"))
    rrproto(f"{renew} --certificate b.crt --key b.key --client")
    config = ShufflerConfig.load("s/config.toml")
    calling = Certificate.for_calling(config, config.client_certificate, config.client_key)
    assert calling.current() == renewed


@pytest.mark.parametrize("fault", [{"kind": "ed25519"}, {"days": -1}])
def test_a_service_keeps_its_pair_when_a_renewal_would_not_work(tmp_path, caplog, fault):
    company = Company(tmp_path)
    good = read_pair(*company.issue("tls"))
    certificate = Certificate.for_serving(ShufflerConfig(folder=tmp_path))
    company.issue("tls", **fault)
    assert certificate.current() == certificate.current() == good
    assert caplog.messages == ["certificate_refused"]
    renewed = read_pair(*company.issue("tls", "p384"))
    assert certificate.current() == renewed


@pytest.mark.parametrize("role", ["analyzer", "shuffler"])
def test_our_own_suit_a_slow_clock_and_the_strict_checks_of_python_3_13(tmp_path, role):
    rrproto(f"{role} init .")
    for name in ("tls.crt", "authority.pem"):
        start = certificates.read_certificates(tmp_path / name)[0].not_valid_before_utc
        assert start < datetime.now(UTC) - timedelta(days=6)
    client = ssl.create_default_context(cadata=Bundle.read(tmp_path / "bundle.toml").authorities[0])
    client.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain("tls.crt", "tls.key")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="localhost"), server.wrap_bio(up, down, True)
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    assert ends[0].getpeercert()
