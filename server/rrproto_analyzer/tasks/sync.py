"""Taking the shuffler's word on tasks."""

import sqlalchemy as sa

from rrproto.errors import InputError
from rrproto.protocol.durations import MAX_TIME_MS
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto.service.database import ledger
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_records
from rrproto.service.monitoring.logs import log
from rrproto.service.states import FROM_THE_WIRE, TaskState
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer.schema import revisions, series, tasks
from rrproto_analyzer.tasks.ending import end_series, end_task
from rrproto_analyzer.tasks.records import (
    IS_LIVE,
    TaskRecord,
    latest_revision,
    lock_name,
    lock_task,
)

_LONGEST_REASON = 2_000
_LIVE = sa.select(tasks).where(IS_LIVE)


def sync(db: Database, request: pb.SyncRequest) -> pb.SyncResponse:
    request.DiscardUnknownFields()
    live = {task.id: task for task in as_records(TaskRecord, db.rows(_LIVE))}
    for status in request.tasks:
        task = live.get(TaskId(status.task_id))
        if task is not None and task.last_word != status.SerializeToString():
            _check(status, task)
            _hear(db, task.name, status)
    # Sorted here, since a database that sorts by position reads every task that ever was.
    listed = sorted(db.rows(_LIVE), key=lambda task: task.position)[:MAX_LIVE_TASKS]
    return pb.SyncResponse(
        tasks=[
            pb.LiveTask(
                task_id=task.id,
                stop=task.stop_requested,
                admitted=task.state == TaskState.ACTIVE,
                successor=task.successor,
                open_until_ms=task.open_until_ms or 0,
            )
            for task in listed
        ]
    )


def _check(status: pb.TaskStatus, task: TaskRecord) -> None:
    if (
        status.state not in FROM_THE_WIRE
        or status.rounds_cut > task.rounds
        or len(status.rounds) > task.rounds
        or len(status.skipped) > task.rounds
        or not all(number < status.rounds_cut for number in status.skipped)
        or not all(0 <= each.due_at_ms <= 4 * MAX_TIME_MS for each in status.rounds)
    ):
        raise InputError("a task's status has an unknown state, or a figure out of range")


def _hear(db: Database, name: str, status: pb.TaskStatus) -> None:
    state = FROM_THE_WIRE[status.state]
    # The reason is shown on terminals, and comes from another organisation.
    reason = "".join(filter(str.isprintable, status.reason[:_LONGEST_REASON]))
    with db.write() as connection:
        lock_name(db, connection, name)
        task = lock_task(connection, TaskId(status.task_id))
        if task is None or task.live_name is None:
            return
        if task.series and state != task.state:
            _follow(connection, task, state, reason, ran=bool(status.rounds_cut))
        # Rule 10: a cut round stays charged, though one replica's older word may come last.
        rounds_cut = max(status.rounds_cut, task.rounds_cut)
        update = sa.update(tasks).where(tasks.c.id == task.id)
        if state == TaskState.ACTIVE:
            word = status.SerializeToString()
            connection.execute(update.values(state=state, rounds_cut=rounds_cut, last_word=word))
            ledger.record_cut(connection, task.id, rounds_cut)
        else:
            connection.execute(update.values(reason=reason))
            ledger.record_cut(connection, task.id, rounds_cut)
            # After a restore, only the rounds that the shuffler still has can be delivered.
            end_task(connection, task, state, status.rounds_cut, status.skipped)
    if state != task.state:
        log(f"task_{state}", task=task.name)


def _follow(
    connection: sa.Connection, task: TaskRecord, state: TaskState, reason: str, *, ran: bool
) -> None:
    """Draw from one task's new state what follows for its revision and its series."""
    assert task.series
    connection.execute(sa.update(series).filter_by(id=task.series).values(sign_at_ms=0))
    revision = sa.update(revisions).filter_by(series=task.series, number=task.revision)
    if state == TaskState.ACTIVE or ran:
        connection.execute(revision.values(state=TaskState.ACTIVE, reason=""))
    if state == TaskState.REFUSED:
        untried = revision.filter_by(state=TaskState.PENDING)
        connection.execute(untried.values(state=state, reason=reason))
        if latest_revision(connection, task.series) is None:
            end_series(connection, task.series, state, reason)
    elif state == TaskState.RECOVERED or (state == TaskState.STOPPED and not task.stop_requested):
        end_series(connection, task.series, state, reason)
