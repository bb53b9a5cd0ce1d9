"""HPKE (RFC 9180), by `rrproto-native` where it is installed, and otherwise by `cryptography`.

Either opens what the other sealed, and both refuse the same. Nothing here can decrypt.
"""

from collections.abc import Sequence

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

ALGORITHMS = (hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_encrypt_one = hpke.Suite(*ALGORITHMS).encrypt


def portable_encrypt(messages: Sequence[tuple[bytes, bytes]], public_key: bytes) -> list[bytes]:
    """Seal each plaintext with its `info`. Raises ValueError if the key is unusable."""
    key = X25519PublicKey.from_public_bytes(public_key)
    return [_encrypt_one(plaintext, key, info) for plaintext, info in messages]


# Rule 42: which of the two runs changes nothing but the speed.
try:
    from rrproto_native.encryption import encrypt as encrypt

    NATIVE = True
except ImportError:
    encrypt, NATIVE = portable_encrypt, False
