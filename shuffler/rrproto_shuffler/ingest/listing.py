"""The rounds that clients are told of."""

from collections.abc import Sequence

import sqlalchemy as sa

from rrproto.service.database.connection import Database
from rrproto.service.jobs import TICK_SECONDS
from rrproto.service.keys import Keys
from rrproto.v1 import shuffler_pb2 as pb
from rrproto_shuffler.ingest.outer_seal import signed_outer_key
from rrproto_shuffler.records import Round, fetch_rounds, rounds_of
from rrproto_shuffler.schema import INVITING, RoundState, rounds

MAX_EARLIER_ROUNDS = 100
# Built once, since a look-up comes before most uploads.
_INVITING = (
    rounds_of(sa.bindparam("name"), *INVITING)
    .order_by(None)
    .order_by(rounds.c.state == RoundState.GRACE, rounds.c.id.desc())
    .limit(sa.bindparam("most"))
)


def listed_rounds(db: Database, name: str) -> list[Round]:
    """A name's rounds in their grace, oldest first, and then the one that is open or opens next."""
    with db.read() as connection:
        found = fetch_rounds(connection, _INVITING, name=name, most=MAX_EARLIER_ROUNDS + 1)
    ended = [each for each in reversed(found) if each.state == RoundState.GRACE]
    others = [each for each in found if each.state != RoundState.GRACE]
    others.sort(key=lambda each: (each.state != RoundState.OPEN, each.opened_at_ms))
    return ended + others[:1]


def describe_rounds(
    db: Database, keys: Keys, listed: Sequence[Round], now_ms: int
) -> pb.GetRoundResponse | None:
    """None if the newest has closed since it was read."""
    *earlier, newest = listed
    if (described := _describe(db, keys, newest, now_ms)) is None:
        return None
    return pb.GetRoundResponse(
        round=described,
        earlier=filter(None, (_describe(db, keys, each, now_ms) for each in earlier)),
        now_ms=now_ms,
    )


def _describe(db: Database, keys: Keys, current: Round, now_ms: int) -> pb.Round | None:
    if (outer_key := signed_outer_key(db, keys, current)) is None:
        return None
    task = current.task
    described = pb.Round(
        task_id=task.id,
        number=current.number,
        outer_key=outer_key,
        closes_at_ms=current.closes_at_ms(now_ms),
    )
    if current.state == RoundState.SCHEDULED:
        # A job opens it, within a tick of its time.
        described.opens_in_ms = max(current.opened_at_ms - now_ms, round(TICK_SECONDS * 1000))
    if task.period:
        index = task.period_at(max(current.opened_at_ms, task.start_ms))
        described.period_start_ms = task.period_start_ms(index)
        described.period_end_ms = task.period_start_ms(index + 1)
    return described
