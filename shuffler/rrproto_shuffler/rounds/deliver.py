"""Sending batches to the analyzer, for as long as it takes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from rrproto.service.database.connection import Database, Row
from rrproto.service.monitoring.logs import log
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_shuffler.analyzer_client import Link
from rrproto_shuffler.schema import ROUND_AND_TASK, RoundState, chunks, rounds

# Like the built-in `map`; an executor's sends several chunks at once.
Spread = Callable[[Callable[[int], None], Sequence[int]], Iterable[None]]

_CUT = (
    ROUND_AND_TASK.add_columns(rounds.c.header)
    .where(rounds.c.state == RoundState.CUT)
    .order_by(rounds.c.id)
)


def rounds_to_deliver(db: Database) -> list[Row]:
    return db.rows(_CUT)


def ask_what_is_missing(db: Database, link: Link, current: Row) -> Sequence[int]:
    """Call Finish. Once the round is released, mark the shuffler's copy for deletion."""
    answer = link.finish(pb.BatchHeader.FromString(current.header))
    if answer.state in (pb.BATCH_STATE_PUBLISHED, pb.BATCH_STATE_WITHHELD):
        still_cut = (rounds.c.id == current.id) & (rounds.c.state == RoundState.CUT)
        released = {"state": RoundState.RELEASED, "header": None, "to_purge": True}
        with db.write() as connection:
            if connection.execute(sa.update(rounds).where(still_cut).values(released)).rowcount:
                log("round_released", task=current.task_name, round=current.number)
    return answer.missing


def deliver_chunks(
    db: Database, link: Link, current: Row, indexes: Sequence[int], spread: Spread = map
) -> None:
    header = pb.BatchHeader.FromString(current.header)
    list(spread(partial(_deliver_chunk, db, link, current, header), indexes))


def _deliver_chunk(
    db: Database, link: Link, current: Row, header: pb.BatchHeader, index: int
) -> None:
    chunk = db.row(
        sa.select(chunks.c.reports).where(
            chunks.c.round_id == current.id,
            chunks.c.attempt == current.attempt,
            chunks.c.position == index,
        )
    )
    # It is gone if another replica has heard meanwhile that the round is released.
    if chunk is not None:
        link.deliver(pb.DeliverRequest(header=header, index=index, reports=chunk.reports))
