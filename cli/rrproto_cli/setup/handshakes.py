"""Trying a certificate from elsewhere as its peers will, before it is put to use.

Python's `ssl` goes first: readers use it, and it says why it refuses. gRPC has another TLS library
that accepts less, so it is tried too.
"""

import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from rrproto.errors import InputError
from rrproto.service.rpc.tls import KeyPair, check_pair, read_pair
from rrproto_cli.setup import certificates

_SECONDS = 30


def check_server(certificate: Path, key: Path, authorities: Sequence[str], host: str) -> None:
    """Raise InputError unless those who pin `authorities` could call `host` under this pair."""
    pair = _usable_pair(certificate, key, calls=False)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(cadata="".join(authorities))
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        server.load_cert_chain(certificate, key)
        ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
        for end in ends * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        cause = getattr(error, "verify_message", error.reason)
        raise InputError(
            f"peers would refuse {certificate}: {str(cause).rstrip('.')}. It must be in date, name "
            f"{host} and lead to the root authority in the bundle, with any intermediates in the "
            "same file"
        ) from None
    served = grpc.ssl_server_credentials([(pair.key, pair.chain)])
    if not _grpc_connects(served, grpc.ssl_channel_credentials(_joined(authorities)), host):
        raise _refused_by_grpc(certificate)


def check_caller(
    certificate: Path, key: Path, authorities: Sequence[str], names: Sequence[str] = ()
) -> None:
    """Raise InputError unless an analyzer that pins `authorities` and `names` would let it in."""
    pair = _usable_pair(certificate, key, calls=True)
    named = certificates.hosts_of(pair.leaf)
    if not named or (names and set(names).isdisjoint(named)):
        wanted = " or ".join(names) or "a host among its alternative names"
        raise InputError(f"the analyzer would refuse {certificate}: it must name {wanted}")
    authority, stand_in = certificates.Authority.create("analyzer"), certificates.new_key()
    issued = authority.issue("analyzer", stand_in, ["localhost"], 1)
    served = grpc.ssl_server_credentials(
        [(certificates.key_pem(stand_in), certificates.certificate_pem(issued))],
        _joined(authorities),
        require_client_auth=True,
    )
    root = certificates.certificate_pem(authority.certificate)
    calling = grpc.ssl_channel_credentials(root, pair.key, pair.chain)
    if not _grpc_connects(served, calling, "localhost"):
        raise _refused_by_grpc(certificate)


def _usable_pair(certificate: Path, key: Path, *, calls: bool) -> KeyPair:
    certificates.read_certificates(certificate)  # for its errors
    pair = read_pair(certificate, key)
    check_pair(pair, certificate, key, calls=calls)
    return pair


def _joined(authorities: Sequence[str]) -> bytes:
    return "\n".join(authorities).encode()


def _grpc_connects(
    served: grpc.ServerCredentials, calling: grpc.ChannelCredentials, host: str
) -> bool:
    """Call a server with no methods, on loopback. Only a finished handshake hears that."""
    server = grpc.server(ThreadPoolExecutor(1))
    try:
        port = server.add_secure_port("127.0.0.1:0", served)
    except RuntimeError:
        return False
    server.start()
    name = f"[{host}]" if ":" in host else host
    options = (("grpc.ssl_target_name_override", name), ("grpc.enable_http_proxy", 0))
    try:
        with grpc.secure_channel(f"127.0.0.1:{port}", calling, options) as channel:
            absent: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/none/None")
            call = absent.future(b"", timeout=_SECONDS)
            return call.code() == grpc.StatusCode.UNIMPLEMENTED
    finally:
        server.stop(None)


def _refused_by_grpc(certificate: Path) -> InputError:
    return InputError(
        f"gRPC would refuse {certificate}. It must be in date and lead to the root authority in "
        "the bundle, and each authority must sign with Ed25519, or with SHA-2 and a plain RSA, "
        "P-256, P-384 or P-521 key"
    )
