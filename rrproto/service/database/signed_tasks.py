"""Keeping signed tasks, which may be too large for one message."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator

import sqlalchemy as sa

from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Task
from rrproto.protocol.wire import join_pieces, parse_task, split_pieces
from rrproto.service.database.connection import Database
from rrproto.service.database.schema import task_pieces
from rrproto.v1.task_pb2 import SignedTask


def store_pieces(connection: sa.Connection, task_id: TaskId, signed: SignedTask) -> None:
    for position, piece in enumerate(split_pieces(signed.SerializeToString())):
        connection.execute(
            sa.insert(task_pieces).values(task_id=task_id, position=position, piece=piece)
        )


def read_pieces(db: Database, task_id: TaskId) -> Iterator[bytes]:
    query = sa.select(task_pieces.c.piece).where(task_pieces.c.task_id == task_id)
    for position in itertools.count():
        row = db.row(query.where(task_pieces.c.position == position))
        if row is None:
            return
        yield row.piece


def read_task(db: Database, task_id: TaskId) -> Task:
    return parse_task(join_pieces(read_pieces(db, task_id)).task)


async def stream_pieces(db: Database, task_id: TaskId) -> AsyncIterator[bytes]:
    pieces = read_pieces(db, task_id)
    while piece := await asyncio.to_thread(next, pieces, b""):
        yield piece
