"""What each library must do. `make native-test` runs this with the native one installed too."""

import os
import statistics
import subprocess
import sys
import threading
import time

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.protocol.libraries import each_library
from tests.protocol.senders import SMALL_ORDER, SUITE, public_of, sealed_under

# RFC 9180, appendix A.1.1, which is its vector for this suite and mode.
PRIVATE_KEY = bytes.fromhex("4612c550263fc8ad58375df3f557aac531d26850903e55a9f23f21d8534e8ac8")
PUBLIC_KEY = bytes.fromhex("3948cfe0ad1ddb695d780e59077195da6c56506b027329794ab02bca80815c4d")
ENCAPSULATED = bytes.fromhex("37fda3567bdbd628e88668c3c8d7e97d1d1253b6d4ea6d44c150f741f1bf4431")
AEAD = AESGCM(bytes.fromhex("4531685d41d65f03dc48f6b8302c05b0"))
NONCE = bytes.fromhex("56d890e5accaaf011cff4b7d")
INFO, PLAINTEXT = b"Ode on a Grecian Urn", b"Beauty is truth, truth beauty"
CIPHERTEXT = bytes.fromhex(
    "f938558b5d72f1a23810b4be2ab4f84331acc02fc97babc53a52ae8218a355a96d8770ac83d07bea87e13c512a"
)


@each_library
def test_the_rfcs_vector_opens(library):
    # The RFC's message has associated data, and ours never do. So its own key and nonce
    # authenticate it again without, which changes only the last 16 bytes.
    assert AEAD.encrypt(NONCE, PLAINTEXT, b"Count-0") == CIPHERTEXT
    without = AEAD.encrypt(NONCE, PLAINTEXT, b"")
    sealed = [ENCAPSULATED + without, ENCAPSULATED + CIPHERTEXT]
    assert library.decrypt(sealed, PRIVATE_KEY, INFO) == [PLAINTEXT, None]


@each_library
def test_another_implementation_opens_each_message_under_its_own_info(library):
    messages = [(PLAINTEXT, INFO), (b"", b""), (bytes(70_000), b"long"), (PLAINTEXT, INFO)]
    key = SUITE.kem.deserialize_private_key(PRIVATE_KEY)
    sealed = library.encrypt(messages, PUBLIC_KEY)
    for each, (plaintext, info) in zip(sealed, messages, strict=True):
        assert SUITE.create_recipient_context(each[:32], key, info).open(each[32:]) == plaintext
    assert len({each[:32] for each in sealed}) == len(messages)


@each_library
def test_a_report_under_a_key_of_small_order_never_opens(library):
    keys = [ENCAPSULATED, *SMALL_ORDER, public_of(bytes(32))]
    sealed = [sealed_under(key, PRIVATE_KEY, INFO, PLAINTEXT) for key in keys]
    refused = [None] * len(SMALL_ORDER)
    assert library.decrypt(sealed, PRIVATE_KEY, INFO) == [PLAINTEXT, *refused, PLAINTEXT]


@each_library
def test_nothing_is_sealed_for_an_unusable_key(library):
    for key in (*SMALL_ORDER, b"", PUBLIC_KEY[:31], PUBLIC_KEY + b"\0"):
        with pytest.raises(ValueError):
            library.encrypt([(PLAINTEXT, INFO)], key)


@each_library
def test_a_private_key_of_another_length_is_an_error_and_no_verdict(library):
    for key in (b"", PRIVATE_KEY[:31], PRIVATE_KEY + b"\0"):
        with pytest.raises(ValueError):
            library.decrypt([bytes(49)], key, INFO)


@each_library
def test_a_sealing_thread_gives_the_others_their_turn(library):
    sealed, turns = [], []

    def keep_sealing():
        while len(turns) < 21 and len(sealed) < 200_000:
            sealed.extend(library.encrypt([(b"", b"")] * 20, PUBLIC_KEY))

    sealer = threading.Thread(target=keep_sealing)
    sealer.start()
    while sealer.is_alive():
        before = len(sealed)
        time.sleep(0.001)
        turns.append(len(sealed) - before)
    # A turn is about 100 seals. A thread that is starved waits for tens of thousands.
    assert len(turns) >= 21
    assert statistics.median(turns) < 2_000


_FORKS = """
import os, sys, threading
from importlib import import_module
encrypt = getattr(import_module("rrproto.protocol.encryption"), sys.argv[1])
def seal(count):
    return encrypt([(b"", b"")] * count, bytes.fromhex(sys.argv[2]))
def print_keys():
    os.write(1, "".join(each[:32].hex() + "\\n" for each in seal(20)).encode())
def keep_sealing():
    while not done.is_set():
        seal(20)
print_keys()
done = threading.Event()
threading.Thread(target=keep_sealing).start()
for _ in range(20):
    if not (child := os.fork()):
        print_keys()
        os._exit(0)
    os.waitpid(child, 0)
done.set()
print_keys()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@each_library
def test_forks_beside_a_sealing_thread_neither_hang_nor_repeat_a_key(library):
    command = [sys.executable, "-c", _FORKS, library.encrypt.__name__, PUBLIC_KEY.hex()]
    keys = subprocess.check_output(command, timeout=120).split()
    assert len(set(keys)) == len(keys) == 22 * 20


# Each is process 1 of its own namespace, so no library can tell that it is a copy.
_CLONES = """
import ctypes, os, sys
from importlib import import_module
encrypt = getattr(import_module("rrproto.protocol.encryption"), sys.argv[1])
def print_key():
    print(encrypt([(b"", b"")], bytes.fromhex(sys.argv[2]))[0][:32].hex(), flush=True)
NEW_USERS, NEW_PIDS = 0x10000000, 0x20000000
for flags in (NEW_USERS | NEW_PIDS, NEW_PIDS):
    if ctypes.CDLL(None).unshare(flags):
        sys.exit(77)
    if os.fork():
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if os.getpid() == 1:
            print_key()
        os._exit(status)
    print_key()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")
@each_library
def test_clones_of_one_snapshot_repeat_no_key(library):
    command = [sys.executable, "-c", _CLONES, library.encrypt.__name__, PUBLIC_KEY.hex()]
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=120)
    if done.returncode == 77:
        pytest.skip("this user may make no namespace")
    keys = done.stdout.split()
    assert (done.returncode, len(keys), len(set(keys))) == (0, 3, 3)


def test_the_sdk_does_not_load_where_it_could_not_reseed():
    code = """
import sys
from cryptography.hazmat.bindings import _rust
del _rust._openssl
sys.modules["rrproto_native"] = None
from rrproto_client import Client
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert done.returncode and b"cannot be reseeded" in done.stderr.splitlines()[-1]


def test_the_sdk_loads_no_opener():
    code = """
import sys
from rrproto_client import Client, Device
assert "rrproto.protocol.encryption" in sys.modules
assert not [name for name in sys.modules if name.startswith("rrproto") and "decryption" in name]
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
