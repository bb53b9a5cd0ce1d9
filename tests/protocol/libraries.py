"""The ways in which rrproto seals and opens, and a plain opener for tests that look inside."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
from cryptography.hazmat.primitives import hpke

from rrproto.protocol import decryption, encryption

decrypt = hpke.Suite(*encryption.ALGORITHMS).decrypt


class Library(NamedTuple):
    encrypt: Callable
    decrypt: Callable


PORTABLE = Library(encryption.portable_encrypt, decryption.portable_decrypt)
IN_USE = Library(encryption.encrypt, decryption.decrypt)
_INSTALLED = {"cryptography": PORTABLE} | ({"native": IN_USE} if encryption.NATIVE else {})
each_library = pytest.mark.parametrize("library", _INSTALLED.values(), ids=_INSTALLED)
