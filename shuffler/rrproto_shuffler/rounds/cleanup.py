"""Deleting what a round no longer needs, in transactions short enough for uploads to go on."""

import sqlalchemy as sa

from rrproto.durations import DAY_MS
from rrproto.service.database.connection import Database
from rrproto_shuffler.records import (
    ROUND_AND_TASK,
    Round,
    read_rounds,
)
from rrproto_shuffler.rounds.contributions import delete_arrivals
from rrproto_shuffler.schema import (
    RoundState,
    chunks,
    public_use,
    quota_used,
    receipts,
    round_stores,
    rounds,
)

RECEIPT_WINDOW_MS = 7 * DAY_MS
_TO_PURGE = ROUND_AND_TASK.where(rounds.c.to_purge)


def delete_leftovers(db: Database, current: Round) -> None:
    """Delete all of a round's reports, but for a batch that is cut and not yet released."""
    delete_arrivals(db, current)
    unwanted = chunks.c.round_id == current.id
    if current.state == RoundState.CUT:
        unwanted &= chunks.c.attempt != current.attempt
    db.delete_in_steps(chunks.c.position, unwanted, 8)


def erase_leftovers(db: Database, current: Round) -> None:
    """From SQLite's log too. If a reader is in the way of that, the purge does it soon."""
    delete_leftovers(db, current)
    db.scrub()


def purge_rounds(db: Database) -> None:
    """Delete tags and arrival order after the cut, and the batch after its release."""
    to_purge = read_rounds(db, _TO_PURGE)
    for current in to_purge:
        delete_leftovers(db, current)
    if to_purge and db.scrub():
        for current in to_purge:
            # If its state has moved on, there is more to delete.
            unchanged = (rounds.c.id == current.id) & (rounds.c.state == current.state)
            with db.write() as connection:
                connection.execute(sa.update(rounds).where(unchanged).values(to_purge=False))


def forget_old_rounds(db: Database, now_ms: int) -> None:
    """Delete finished rounds, and their receipts, once the window for retries is over."""
    old = sa.select(rounds.c.id).where(
        rounds.c.state.in_((RoundState.RELEASED, RoundState.DISCARDED)),
        rounds.c.cut_at_ms < now_ms - RECEIPT_WINDOW_MS,
        ~rounds.c.to_purge,
    )
    for current in db.rows(old):
        db.delete_in_steps(receipts.c.upload_id, receipts.c.round_id == current.id, 2_000)
        with db.write() as connection:
            for table in (quota_used, public_use, round_stores):
                connection.execute(sa.delete(table).filter_by(round_id=current.id))
            connection.execute(sa.delete(rounds).where(rounds.c.id == current.id))
