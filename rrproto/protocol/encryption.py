"""HPKE (RFC 9180), by `rrproto-native` where it is installed, and otherwise by `cryptography`.

Either opens what the other sealed, and both refuse the same. Nothing here can decrypt.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

ALGORITHMS = (hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_encrypt_one = hpke.Suite(*ALGORITHMS).encrypt


@cache
def _rand_add() -> Callable[[bytes, int, float], None]:
    """OpenSSL's RAND_add, which `cryptography` does not promise to keep."""
    try:
        from cryptography.hazmat.bindings._rust import _openssl

        address = _openssl.ffi.cast("uintptr_t", _openssl.ffi.addressof(_openssl.lib, "RAND_add"))
    except (ImportError, AttributeError) as error:
        raise ImportError(
            "this version of cryptography cannot be reseeded, so clones of one machine could seal "
            "under the same key; install cryptography 51, or rrproto-native"
        ) from error
    # This kind of call keeps the interpreter's lock, so no fork can copy OpenSSL's while held.
    return ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int, ctypes.c_double)(int(address))


def portable_encrypt(messages: Sequence[tuple[bytes, bytes]], public_key: bytes) -> list[bytes]:
    """Seal each plaintext with its `info`. Raises ValueError if the key is unusable."""
    # Rule 2: OpenSSL draws the ephemeral keys from a state that a snapshot's clones would share.
    # Any input but an empty one makes RAND_add reseed from the operating system. `os.urandom`
    # here would drop the interpreter's lock for an instant, which restarts the wait of every other
    # thread: a loop of short calls then starves them for seconds.
    _rand_add()(b"\0", 1, 0)
    key = X25519PublicKey.from_public_bytes(public_key)
    return [_encrypt_one(plaintext, key, info) for plaintext, info in messages]


# Rule 42: which of the two runs changes no verdict.
try:
    from rrproto_native.encryption import encrypt as encrypt

    NATIVE = True
except ImportError:
    _rand_add()  # fail as the program starts, not at its first report
    encrypt, NATIVE = portable_encrypt, False
