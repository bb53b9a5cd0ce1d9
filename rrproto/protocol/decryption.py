"""Undoing a seal. Only the analyzer, and the shuffler for its outer seal, may import this."""

from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.protocol.encryption import ALGORITHMS, NATIVE

_decrypt_one = hpke.Suite(*ALGORITHMS).decrypt


def portable_decrypt(
    sealed: Sequence[bytes], private_key: bytes, info: bytes
) -> list[bytes | None]:
    """Return each plaintext, or None for whatever does not open."""
    key = X25519PrivateKey.from_private_bytes(private_key)
    plaintexts: list[bytes | None] = []
    for each in sealed:
        try:
            plaintexts.append(_decrypt_one(each, key, info))
        except InvalidTag:
            plaintexts.append(None)
    return plaintexts


if NATIVE:
    from rrproto_native.decryption import decrypt as decrypt
else:
    decrypt = portable_decrypt
