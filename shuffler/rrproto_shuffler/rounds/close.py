"""When rounds and tasks end."""

import math
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.errors import InputError
from rrproto.protocol.limits import MAX_CLIENTS
from rrproto.protocol.task import check_name
from rrproto.service.database import ledger
from rrproto.service.database.connection import Database, Row
from rrproto.service.database.schema import task_pieces
from rrproto.service.jobs import for_each
from rrproto.service.monitoring.logs import log
from rrproto.service.states import TaskState
from rrproto_shuffler.rounds.deduplicate import Survivors
from rrproto_shuffler.schema import ROUND_AND_TASK, UNCUT, RoundState, rounds, tasks

_SPARE_SHARE = 0.05
_OPEN_ROUNDS = ROUND_AND_TASK.where(rounds.c.state == RoundState.OPEN)
_UNCUT_ROUNDS = ROUND_AND_TASK.where(rounds.c.state.in_(UNCUT))


def advance_rounds(db: Database, clock: Clock, scratch: Path) -> None:
    """Do all that the clock and the counts call for."""
    for_each(db.rows(_UNCUT_ROUNDS), partial(_advance, db, clock, scratch))


def close_round(db: Database, task_name: str, now_ms: int, scratch: Path) -> int:
    """End a task's open round on the operator's word, and return its number."""
    check_name(task_name, "task")
    current = db.row(_OPEN_ROUNDS.where(tasks.c.live_name == task_name))
    if current is None:
        raise InputError(f"no task named {task_name!r} has an open round; see `rrproto status`")
    contributors = _trial_count(db, current, current.min_batch, scratch)
    if contributors < current.min_batch:
        raise InputError(
            f"round {current.number} of {task_name!r} has {contributors:,} contributors, fewer "
            f"than its min_batch of {current.min_batch:,}; it stays open"
        )
    if not _end_round(db, current, now_ms):
        raise InputError(f"round {current.number} of {task_name!r} has just ended by itself")
    return int(current.number)


def lock_active_task(connection: sa.Connection, task_id: bytes) -> Row | None:
    query = sa.select(tasks).where(tasks.c.id == task_id, tasks.c.state == TaskState.ACTIVE)
    return connection.execute(query.with_for_update()).first()


def open_round(connection: sa.Connection, task: Row, number: int, now_ms: int) -> None:
    opened_at_ms = max(now_ms, task.start_ms)
    due_at_ms = _period_end_ms(task, opened_at_ms) if task.period_ms else None
    connection.execute(
        sa.insert(rounds).values(
            task_id=task.id,
            number=number,
            state=RoundState.OPEN,
            opened_at_ms=opened_at_ms,
            due_at_ms=due_at_ms,
        )
    )


def end_task(connection: sa.Connection, task_id: bytes, state: TaskState, now_ms: int) -> None:
    """End a task if it is active: discard its uncut rounds and make its charge final."""
    if lock_active_task(connection, task_id) is None:
        return
    connection.execute(
        sa.update(tasks).where(tasks.c.id == task_id).values(state=state, live_name=None)
    )
    connection.execute(
        sa.update(rounds)
        .where(rounds.c.task_id == task_id, rounds.c.state.in_(UNCUT))
        .values(state=RoundState.DISCARDED, cut_at_ms=now_ms, outer_wrapped_key=None, to_purge=True)
    )
    connection.execute(sa.delete(task_pieces).where(task_pieces.c.task_id == task_id))
    ledger.settle(connection, task_id, refund=state != TaskState.RECOVERED)


def recover(db: Database, now_ms: int) -> list[str]:
    """After a restore, stop every live task without refund: its rounds may have been cut since."""
    with db.write() as connection:
        query = sa.select(tasks.c.id, tasks.c.name).where(tasks.c.state == TaskState.ACTIVE)
        live = connection.execute(query.order_by(tasks.c.name)).all()
        for task in live:
            end_task(connection, task.id, TaskState.RECOVERED, now_ms)
    return [task.name for task in live]


def _advance(db: Database, clock: Clock, scratch: Path, current: Row) -> None:
    now_ms = clock()
    due = current.due_at_ms is not None and now_ms >= current.due_at_ms
    if current.expires_at_ms is not None and now_ms >= current.expires_at_ms:
        with db.write() as connection:
            end_task(connection, current.task_id, TaskState.EXPIRED, now_ms)
        log("task_expired", task=current.task_name)
    elif current.state == RoundState.GRACE and due:
        with db.write() as connection:
            in_grace = (rounds.c.id == current.id) & (rounds.c.state == RoundState.GRACE)
            connection.execute(sa.update(rounds).where(in_grace).values(state=RoundState.FROZEN))
    elif current.state == RoundState.OPEN:
        extended = now_ms < (current.extended_until_ms or 0)
        wanted = _wanted_when_due(current, extended) if due else current.close_at
        at_most = current.contributors + current.received - current.counted
        if wanted and at_most >= wanted and _trial_count(db, current, wanted, scratch) >= wanted:
            _end_round(db, current, clock())
        elif due and not extended:
            _extend(db, current, _period_end_ms(current, now_ms))


def _period_end_ms(task: Row, now_ms: int) -> int:
    return int(task.start_ms + ((now_ms - task.start_ms) // task.period_ms + 1) * task.period_ms)


def _wanted_when_due(current: Row, extended: bool) -> int:
    """Ending a late round at exactly `min_batch` would let one invalid report withhold it."""
    spare = math.ceil(current.min_batch * _SPARE_SHARE) if extended else 0
    return int(min(current.min_batch + spare, current.close_at or MAX_CLIENTS))


def _extend(db: Database, current: Row, until_ms: int) -> None:
    # Waiting for spare contributors must not run into the expiry, which would lose the round.
    if current.expires_at_ms is None or until_ms + current.grace_ms < current.expires_at_ms:
        with db.write() as connection:
            this_round = sa.update(rounds).where(rounds.c.id == current.id)
            connection.execute(this_round.values(extended_until_ms=until_ms))


def _trial_count(db: Database, current: Row, wanted: int, scratch: Path) -> int:
    """Count contributors as the cut would, but stop early once `wanted` are certain."""
    counted, contributors = int(current.counted), int(current.contributors)
    while contributors < wanted and counted < current.received:
        counted = min(max(wanted + wanted // 8, 4 * counted), current.received)
        contributors = Survivors(db, current, counted, scratch).contributors
    if counted > current.counted:
        behind = (rounds.c.id == current.id) & (rounds.c.counted < counted)
        update = sa.update(rounds).where(behind, rounds.c.state == RoundState.OPEN)
        with db.write() as connection:
            connection.execute(update.values(counted=counted, contributors=contributors))
    return contributors


def _end_round(db: Database, current: Row, now_ms: int) -> bool:
    still_open = (rounds.c.id == current.id) & (rounds.c.state == RoundState.OPEN)
    update = (
        sa.update(rounds)
        .where(still_open)
        .values(
            state=RoundState.GRACE if current.grace_ms else RoundState.FROZEN,
            closed_at_ms=now_ms,
            due_at_ms=now_ms + current.grace_ms,
        )
    )
    with db.write() as connection:
        task = lock_active_task(connection, current.task_id)
        if task is None or not connection.execute(update).rowcount:
            return False
        if current.number + 1 < task.rounds:
            open_round(connection, task, current.number + 1, now_ms)
    log("round_ended", task=current.task_name, round=current.number)
    return True
