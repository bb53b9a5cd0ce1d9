"""The randomness of the analyzer's own noise, which a batch gets only once.

Two draws on one tally would average out. One draw on two tallies would cancel, and show their
difference. So the draw is a function of the batch, under a secret that goes with the round's key.
"""

import struct

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rrproto.keystream import Keystream
from rrproto.randomness import Randomness
from rrproto.v1.analyzer_pb2 import BatchHeader


def batch_randomness(round_key: bytes, header: BatchHeader, questions: int) -> list[Randomness]:
    """Return each question's draws, for a batch whose digest was checked."""
    # Rule 15: the draws follow from the round's key and all that decides the tally.
    # The sizes say which sub-batch each chunk is opened for, so they decide the tally too.
    sizes = b"".join(struct.pack(">Q", each.reports) for each in header.sub_batches)
    batch = b"rrproto/v1/noise" + header.digest + sizes
    return [
        Keystream(HKDF(SHA256(), 32, None, batch + struct.pack(">I", position)).derive(round_key))
        for position in range(questions)
    ]
