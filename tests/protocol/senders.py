"""Reports by a third implementation, pyhpke, from a sender who chooses the encapsulated key."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pyhpke import AEADId, CipherSuite, KDFId, KEMId
from pyhpke.consts import Mode

SUITE = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES128_GCM)
PRIME, TOP_BIT = 2**255 - 19, 2**255
_ORDER_8 = (
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
)
# Every encoding of the points of order 1, 2, 4 and 8, on the curve and on its twist.
SMALL_ORDER = [
    (point + top).to_bytes(32, "little")
    for point in (0, 1, *_ORDER_8, PRIME - 1, PRIME, PRIME + 1)
    for top in (0, TOP_BIT)
]


def public_of(private_key):
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def sealed_under(encapsulated, private_key, info, plaintext):
    """What a recipient would accept if it took any 32 bytes for a key, even one of small order."""
    secret = bytes(32)
    if encapsulated not in SMALL_ORDER:
        key = X25519PrivateKey.from_private_bytes(private_key)
        secret = key.exchange(X25519PublicKey.from_public_bytes(encapsulated))
    shared = SUITE.kem.extract_and_expand(secret, encapsulated + public_of(private_key), 32)
    return encapsulated + SUITE._key_schedule_s(Mode.BASE, shared, info, b"", b"").seal(plaintext)
