"""Opening reports. No other module in rrproto can."""

import operator
from dataclasses import dataclass, field

from rrproto.errors import InputError
from rrproto.protocol.batch import keyed_hashes, split_reports
from rrproto.protocol.decryption import decrypt
from rrproto.protocol.identifiers import Plaintext, Sealed


@dataclass(frozen=True)
class OpenedChunk:
    """The plaintexts of the reports that opened, and the chunk's place in the batch's order."""

    plaintexts: Plaintext = field(repr=False)
    first_hash: bytes
    last_hash: bytes


def open_chunk(
    chunk: Sealed, report_bytes: int, seed: bytes, private_key: bytes, info: bytes
) -> OpenedChunk:
    """Runs in a worker. Whether it raises never depends on what is inside a report."""
    reports = split_reports(chunk, report_bytes)
    hashes = keyed_hashes(seed, reports)
    # Rule 9: strictly, so that not even the shuffler can have one report counted twice.
    if not all(map(operator.lt, hashes, hashes[1:])):
        raise InputError("the chunk's reports are not in strictly increasing order of their hashes")
    # Rule 6: the shuffler is not told of a report that does not open; it counts as invalid.
    plaintexts = b"".join(filter(None, decrypt(reports, private_key, info)))
    return OpenedChunk(Plaintext(plaintexts), hashes[0], hashes[-1])
