"""The layout and order of a batch, which the shuffler makes and the analyzer checks."""

import hashlib
from collections.abc import Iterable, Sequence

from rrproto.errors import InputError
from rrproto.protocol.encryption import NATIVE
from rrproto.v1.analyzer_pb2 import BatchHeader

SEED_BYTES = 32
HASH_BYTES = 16


def portable_keyed_hashes(seed: bytes, reports: Sequence[bytes]) -> list[bytes]:
    """Hash each report. Under a fresh seed, the hashes' order is a uniform permutation."""
    keyed = hashlib.blake2b(key=seed, digest_size=HASH_BYTES)
    hashes = []
    for report in reports:
        state = keyed.copy()
        state.update(report)
        hashes.append(state.digest())
    return hashes


if NATIVE:
    from rrproto_native.hashing import keyed_hashes as keyed_hashes
else:
    keyed_hashes = portable_keyed_hashes


def split_reports(joined: bytes, report_bytes: int) -> list[bytes]:
    return [joined[start : start + report_bytes] for start in range(0, len(joined), report_bytes)]


def chunk_digest(reports: bytes) -> bytes:
    return hashlib.sha256(reports).digest()


def batch_digest(chunk_digests: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(chunk_digests)).digest()


def chunk_ranges(header: BatchHeader) -> list[range]:
    """The indexes of each sub-batch's chunks."""
    ranges, start = [], 0
    for sub_batch in header.sub_batches:
        stop = start - (-sub_batch.reports // header.chunk_reports)
        ranges.append(range(start, stop))
        start = stop
    return ranges


def locate_chunk(header: BatchHeader, index: int) -> tuple[int, int]:
    """Return a chunk's sub-batch, and how many reports it must hold."""
    for sub_batch, indexes in enumerate(chunk_ranges(header)):
        if index in indexes:
            before = (index - indexes.start) * header.chunk_reports
            left = header.sub_batches[sub_batch].reports - before
            return sub_batch, min(left, header.chunk_reports)
    raise InputError("the batch has no chunk with that index")
