"""Draws that follow from a secret key, for noise that must come out the same when it is redone."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from rrproto.randomness import Randomness

KEY_BYTES = 32


class Keystream(Randomness):
    """ChaCha20's output under a key that is used for nothing else."""

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.ChaCha20(key, nonce=bytes(16)), mode=None).encryptor()

    def bytes(self, count: int) -> bytes:
        return self._stream.update(bytes(count))
