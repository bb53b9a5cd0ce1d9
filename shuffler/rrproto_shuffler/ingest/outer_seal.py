"""The shuffler's own key for each round, which hides a relayed report from its backend.

What is under the outer seal is still sealed for the analyzer.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from rrproto.limits import MAX_ROUNDS
from rrproto.protocol.decryption import decrypt
from rrproto.protocol.identifiers import Sealed, TaskId
from rrproto.protocol.sealing import SEAL_OVERHEAD, outer_info, round_label
from rrproto.protocol.signing import sign_outer_key
from rrproto.service.database.connection import Database
from rrproto.service.keys import Keys
from rrproto.v1 import shuffler_pb2 as pb
from rrproto_shuffler.ingest.storing import Upload
from rrproto_shuffler.records import (
    ROUND_AND_TASK,
    Round,
    read_round,
)
from rrproto_shuffler.schema import INVITING, rounds


def signed_outer_key(db: Database, keys: Keys, current: Round) -> pb.OuterKey | None:
    """Return a round's key, making it at first use; None if the round closed before that."""
    public_key = current.outer_public_key
    if public_key is None:
        # Rule 7: of several callers' keys the first is stored, and all are given that one.
        fresh, wrapped = keys.new_round_key()
        this_round = rounds.c.id == current.id
        keyless = rounds.c.outer_public_key.is_(None) & rounds.c.state.in_(INVITING)
        with db.write() as connection:
            update = sa.update(rounds).where(this_round, keyless)
            connection.execute(update.values(outer_public_key=fresh, outer_wrapped_key=wrapped))
            public_key = connection.scalar(sa.select(rounds.c.outer_public_key).where(this_round))
    if public_key is None:
        return None
    label = round_label(current.task.id, current.number)
    return sign_outer_key(public_key, label, keys.identity, keys.predecessors)


def remove_outer_seals(
    db: Database,
    keys: Keys,
    upload: Upload,
    task_id: TaskId,
    round_number: int,
    relayed: Sequence[bytes],
) -> None:
    """Fill in the upload's bodies from `relayed`. One that stays empty is refused on storing."""
    current = read_round(
        db,
        ROUND_AND_TASK.where(
            rounds.c.task_id == task_id, rounds.c.number == min(round_number, MAX_ROUNDS)
        ),
    )
    if current is None or current.task.budget not in upload.source.budgets:
        return
    length = current.task.body_bytes + SEAL_OVERHEAD
    positions = [position for position, body in enumerate(relayed) if len(body) == length]
    if current.outer_wrapped_key is None:
        upload.unopened = frozenset(positions)
        return
    bodies = decrypt(
        [relayed[position] for position in positions],
        keys.unwrap(current.outer_wrapped_key),
        outer_info(round_label(task_id, round_number)),
    )
    unopened = set()
    for position, body in zip(positions, bodies, strict=True):
        if body is None:
            unopened.add(position)
        else:
            upload.bodies[position] = Sealed(body)
    upload.unopened = frozenset(unopened)
