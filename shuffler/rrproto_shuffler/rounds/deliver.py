"""Sending batches to the analyzer, for as long as it takes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from rrproto.service import restores
from rrproto.service.database.connection import Database
from rrproto.service.monitoring.logs import log
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_shuffler.analyzer_client import Analyzer
from rrproto_shuffler.records import (
    ROUND_AND_TASK,
    Round,
    read_rounds,
)
from rrproto_shuffler.rounds.cleanup import erase_leftovers
from rrproto_shuffler.rounds.succession import lock_name
from rrproto_shuffler.schema import RoundState, chunks, rounds, tasks

# Like the built-in `map`; an executor's sends several chunks at once.
Spread = Callable[[Callable[[int], None], Sequence[int]], Iterable[None]]

_CUT = ROUND_AND_TASK.where(rounds.c.state == RoundState.CUT).order_by(rounds.c.id)


def rounds_to_deliver(db: Database) -> list[Round]:
    return read_rounds(db, _CUT)


def ask_what_is_missing(db: Database, analyzer: Analyzer, current: Round) -> Sequence[int]:
    """Call Finish. Once the round is released, mark the shuffler's copy for deletion."""
    if (header := _read_header(db, current)) is None:
        return ()
    task = current.task
    end_ms = task.period_start_ms(current.number + 1) if task.follows_periods else None
    restores.note_cut(db, task.id, task.name, current.number, end_ms)
    answer = analyzer.finish(header)
    # Rule 9: the shuffler keeps its copy until the analyzer has released the round.
    if answer.state in (pb.BATCH_STATE_PUBLISHED, pb.BATCH_STATE_WITHHELD):
        still_cut = (rounds.c.id == current.id) & (rounds.c.state == RoundState.CUT)
        released = {"state": RoundState.RELEASED, "header": None, "to_purge": True}
        behind = (tasks.c.id == task.id) & (tasks.c.rounds_released <= current.number)
        with db.write() as connection:
            lock_name(connection, task.name)
            update = sa.update(tasks).where(behind)
            connection.execute(update.values(rounds_released=current.number + 1))
            if connection.execute(sa.update(rounds).where(still_cut).values(released)).rowcount:
                log("round_released", task=task.name, round=current.number)
    return answer.missing


def deliver_chunks(
    db: Database, analyzer: Analyzer, current: Round, indexes: Sequence[int], spread: Spread = map
) -> None:
    if (header := _read_header(db, current)) is not None:
        if any(each.reports > header.contributors for each in header.sub_batches):
            # Rule 17: whatever the batch shares with the arrivals, or another attempt, is no decoy.
            erase_leftovers(db, current)
        list(spread(partial(_deliver_chunk, db, analyzer, current, header), indexes))


def _read_header(db: Database, current: Round) -> pb.BatchHeader | None:
    """Like the chunks, it is gone if another replica has heard that the round is released."""
    header = db.scalar(sa.select(rounds.c.header).where(rounds.c.id == current.id))
    return None if header is None else pb.BatchHeader.FromString(header)


def _deliver_chunk(
    db: Database, analyzer: Analyzer, current: Round, header: pb.BatchHeader, index: int
) -> None:
    chunk = db.row(
        sa.select(chunks.c.reports).where(
            chunks.c.round_id == current.id,
            chunks.c.attempt == current.attempt,
            chunks.c.position == index,
        )
    )
    if chunk is not None:
        analyzer.deliver(pb.DeliverRequest(header=header, index=index, reports=chunk.reports))
