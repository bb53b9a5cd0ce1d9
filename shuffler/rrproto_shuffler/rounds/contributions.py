"""Reading and deleting a round's contributions, a slab at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from rrproto.protocol.limits import MIB
from rrproto.protocol.sealing import TAG_BYTES
from rrproto.service.database.connection import Database, Row
from rrproto_shuffler.schema import arrivals

SLAB_BYTES = 4 * MIB


@dataclass(frozen=True)
class Shape:
    """The exact lengths of a task's contributions."""

    sub_batches: int
    report_bytes: int
    masked_bytes: int

    @classmethod
    def of(cls, task: Row) -> "Shape":
        return cls(task.sub_batches, task.report_bytes, task.masked_bytes)

    @property
    def body_bytes(self) -> int:
        return self.sub_batches * self.report_bytes + self.masked_bytes

    @property
    def stored_bytes(self) -> int:
        return TAG_BYTES + self.body_bytes

    def fits(self, tags: Sequence[bytes], bodies: Sequence[bytes]) -> bool:
        return set(map(len, tags)) == {TAG_BYTES} and set(map(len, bodies)) == {self.body_bytes}


@dataclass(frozen=True, repr=False)
class Slab:
    """Contributions that arrived one after another, one a row."""

    first: int
    tags: NDArray[np.uint8]
    reports: NDArray[np.uint8]  # contributions × sub-batches × bytes
    masked: NDArray[np.uint8]


def read_slabs(db: Database, current: Row, count: int) -> Iterator[Slab]:
    """Yield a round's first `count` contributions, or fewer if they are being deleted."""
    shape = Shape.of(current)
    reports_end = shape.stored_bytes - shape.masked_bytes
    for span in _spans(current, count):
        rows = db.rows(sa.select(arrivals).where(span).order_by(arrivals.c.first))
        if not rows:
            continue
        first = rows[0].first
        joined = np.frombuffer(b"".join(row.contributions for row in rows), dtype=np.uint8)
        table = joined.reshape(-1, shape.stored_bytes)[: count - first]
        reports = table[:, TAG_BYTES:reports_end].reshape(len(table), shape.sub_batches, -1)
        yield Slab(first, table[:, :TAG_BYTES], reports, table[:, reports_end:])


def delete_arrivals(db: Database, current: Row) -> None:
    for span in _spans(current, current.received):
        if db.row(sa.select(arrivals.c.first).where(span).limit(1)):
            db.delete_step(sa.delete(arrivals).where(span))


def _spans(current: Row, count: int) -> Iterator[sa.ColumnElement[bool]]:
    step = max(SLAB_BYTES // Shape.of(current).stored_bytes, 1)
    for start in range(0, count, step):
        last = min(start + step, count) - 1
        yield (arrivals.c.round_id == current.id) & arrivals.c.first.between(start, last)
