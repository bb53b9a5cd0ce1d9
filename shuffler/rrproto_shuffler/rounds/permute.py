"""Putting a round's reports in an order that owes nothing to their arrival."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rrproto.protocol.batch import HASH_BYTES, SEED_BYTES, keyed_hashes, split_reports
from rrproto.randomness import CERTAIN, SYSTEM
from rrproto_shuffler.records import AdmittedTask
from rrproto_shuffler.rounds.buckets import Buckets, bucket_count, bucket_of, scratch_file
from rrproto_shuffler.rounds.decoys import Decoys
from rrproto_shuffler.rounds.deduplicate import Survivors


class Permutation:
    """A round's sub-batches, each sampled with its own draw and sorted under its own seed."""

    def __init__(self, task: AdmittedTask, buckets: Sequence[Buckets], buckets_each: int) -> None:
        self._task = task
        self._buckets = buckets
        self._buckets_each = buckets_each
        # Rules 2 and 6: the order comes from fresh seeds, and nothing in it from arrival.
        self.seeds = [SYSTEM.bytes(SEED_BYTES) for _ in range(task.sub_batches)]
        self.reports = [0] * task.sub_batches
        self.contributors = 0
        self.masked_sum = np.zeros(task.masked_bytes // 4, dtype="<u4")

    def add(self, reports: NDArray[np.uint8], masked: NDArray[np.uint8]) -> None:
        self.contributors += len(reports)
        if self._task.masked_bytes:
            self.masked_sum += masked.view("<u4").sum(axis=0, dtype=np.uint32)
        for sub_batch in range(len(self.seeds)):
            kept = reports[:, sub_batch]
            # Rule 8: sampling comes after the count, and only one attempt's draw ever leaves.
            if self._task.sample_weight < CERTAIN:
                kept = kept[SYSTEM.chance(self._task.sample_weight, len(kept))]
            self.mix_in(sub_batch, kept)

    def mix_in(self, sub_batch: int, sealed: NDArray[np.uint8]) -> None:
        each = split_reports(sealed.tobytes(), sealed.shape[1])
        joined = b"".join(keyed_hashes(self.seeds[sub_batch], each))
        hashes = np.frombuffer(joined, dtype=np.uint8).reshape(-1, HASH_BYTES)
        buckets = bucket_of(_words(hashes)[:, 0], self._buckets_each)
        self._buckets[sub_batch].add(buckets, np.hstack([hashes, sealed]))
        self.reports[sub_batch] += len(sealed)

    def chunks(self, chunk_reports: int) -> Iterator[bytes]:
        """Yield the batch. No chunk spans two sub-batches."""
        size = chunk_reports * self._task.report_bytes
        for sub_batch in range(len(self.seeds)):
            pending = b""
            for bucket in range(self._buckets_each):
                records = self._buckets[sub_batch].read(bucket)
                words = _words(records[:, :HASH_BYTES])
                order = np.lexsort((words[:, 1], words[:, 0]))
                pending += records.take(order, axis=0)[:, HASH_BYTES:].tobytes()
                whole = len(pending) - len(pending) % size
                yield from (pending[start : start + size] for start in range(0, whole, size))
                pending = pending[whole:]
            if pending:
                yield pending


@contextmanager
def permute(
    task: AdmittedTask, survivors: Survivors, decoys: Decoys, scratch: Path
) -> Iterator[Permutation]:
    record_bytes = HASH_BYTES + task.report_bytes
    each = bucket_count(survivors.contributors + decoys.most_in_a_sub_batch, record_bytes)
    with scratch_file(scratch) as file:
        # Apart, since a read looks through all that was added: together, work would grow with the
        # square of the slots.
        buckets = [Buckets(file, each, record_bytes) for _ in range(task.sub_batches)]
        permutation = Permutation(task, buckets, each)
        for slab, rows in survivors.read():
            permutation.add(slab.reports[rows], slab.masked[rows])
        # Rule 16: decoys are sorted with the reports, and are no contributors.
        for sub_batch in range(task.sub_batches):
            for sealed in decoys.draw(sub_batch):
                permutation.mix_in(sub_batch, sealed)
        yield permutation


def _words(hashes: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Each hash as two numbers, which sort as its bytes do."""
    return np.ascontiguousarray(hashes).view(">u8").astype(np.uint64)
