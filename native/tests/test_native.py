"""The extension beside `cryptography`. tests/protocol/test_encryption.py has what both must do."""

import sys
import threading
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrproto_native.decryption
import rrproto_native.encryption
import rrproto_native.hashing
from rrproto.protocol import batch
from tests.protocol.libraries import IN_USE, PORTABLE, Library
from tests.protocol.senders import PRIME, SMALL_ORDER, TOP_BIT, public_of, sealed_under

NATIVE = Library(rrproto_native.encryption.encrypt, rrproto_native.decryption.decrypt)
seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)
keys = st.binary(min_size=32, max_size=32)
infos, plaintexts = st.binary(max_size=80), st.binary(max_size=300)
# No honest sender's key lies past the prime or has the top bit, and RFC 7748 accepts both.
odd_keys = st.one_of(st.integers(PRIME - 20, TOP_BIT + 20), st.integers(TOP_BIT, 2**256 - 1)).map(
    lambda number: number.to_bytes(32, "little")
)
encapsulated_keys = st.one_of(keys.map(public_of), keys, odd_keys, st.sampled_from(SMALL_ORDER))


@st.composite
def reports(draw, private_key, info):
    """A report, and what it must open to."""
    key, plaintext = draw(encapsulated_keys), draw(plaintexts)
    sealed = sealed_under(key, private_key, info, plaintext)
    place = draw(st.integers(0, len(sealed) - 1))
    flipped = bytearray(sealed)
    flipped[place] ^= 1 << draw(st.integers(0, 7))
    damaged = [
        bytes(flipped),
        sealed[:place],
        sealed[place + 1 :],
        sealed + draw(st.binary(min_size=1, max_size=20)),
        sealed_under(key, private_key, info + b"\0", plaintext),
        sealed_under(key, bytes(byte ^ 0x10 for byte in private_key), info, plaintext),
    ]
    if draw(st.booleans()):
        return draw(st.sampled_from(damaged)), None
    return sealed, None if key in SMALL_ORDER else plaintext


def test_rrproto_uses_it():
    assert IN_USE == NATIVE != PORTABLE
    assert batch.keyed_hashes is rrproto_native.hashing.keyed_hashes


@seeded
@given(keys, infos, st.data())
def test_both_give_the_right_verdict_on_valid_and_damaged_reports(private_key, info, data):
    chunk = data.draw(st.lists(reports(private_key, info), max_size=8))
    sealed, expected = [each for each, _ in chunk], [each for _, each in chunk]
    assert NATIVE.decrypt(sealed, private_key, info) == expected
    assert PORTABLE.decrypt(sealed, private_key, info) == expected


@seeded
@given(keys, infos, st.lists(plaintexts, max_size=4))
def test_each_opens_what_the_other_sealed(private_key, info, chunk):
    messages = [(plaintext, info) for plaintext in chunk]
    for sender, recipient in ((NATIVE, PORTABLE), (PORTABLE, NATIVE)):
        sealed = sender.encrypt(messages, public_of(private_key))
        assert recipient.decrypt(sealed, private_key, info) == chunk


@seeded
@given(encapsulated_keys)
def test_both_seal_for_any_key_but_one_of_small_order(key):
    for library in (NATIVE, PORTABLE):
        if key in SMALL_ORDER:
            with pytest.raises(ValueError):
                library.encrypt([(b"a", b"")], key)
        else:
            assert len(library.encrypt([(b"a", b"")], key)[0]) == 49


@seeded
@given(keys, st.integers(0, 200), st.integers(0, 1_100), st.integers().map(Random))
def test_both_give_a_batch_the_same_hashes(seed, count, longest, random):
    chunk = [random.randbytes(random.randint(0, longest)) for _ in range(count)]
    assert batch.keyed_hashes(seed, chunk) == batch.portable_keyed_hashes(seed, chunk)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (NATIVE.encrypt, ([(b"a", b"")] * 500, public_of(bytes(32)))),
        (NATIVE.decrypt, ([bytes(range(49))] * 500, bytes(32), b"")),
    ],
    ids=["encrypt", "decrypt"],
)
def test_other_threads_run_meanwhile(function, arguments):
    go, ran, usual = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    sys.setswitchinterval(600)  # so that no thread runs unless this one lets go of the lock
    try:
        other.start()
        go.set()
        for _ in range(500):
            if not ran:
                function(*arguments)
        assert ran
    finally:
        sys.setswitchinterval(usual)
        other.join()
