"""What the shuffler gives up once its database was restored, or the analyzer's."""

import sqlalchemy as sa

from rrproto.protocol.identifiers import TaskId
from rrproto.service import restores
from rrproto.service.database import windows
from rrproto.service.database.connection import Database
from rrproto.service.database.signed_tasks import read_task
from rrproto.service.restores import Recovery
from rrproto.service.states import TaskState
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_shuffler.records import AdmittedTask, fetch_task, fetch_tasks, live_names
from rrproto_shuffler.rounds.succession import (
    arrange,
    finish_task,
    give_up,
    lock_active_task,
    lock_name,
)

_GONE = "The analyzer no longer runs it, since one of the services was restored."


def recover(db: Database, connection: sa.Connection, recovery: Recovery) -> list[str]:
    """Give up the rounds that may have been cut since the copy. Returns their tasks' names."""
    losers = set()
    for name in live_names(connection):
        lock_name(connection, name)
        for admitted in (live := fetch_tasks(connection, name)):
            task = read_task(db, admitted.id)
            if admitted is live[-1] and admitted.series:
                windows.spend_until(connection, task, recovery.at_ms)
            if give_up(
                connection, admitted, recovery.lost_rounds(task.id, task.terms), recovery.at_ms
            ):
                losers.add(name)
        # No round opens before the analyzer has had its chance to say what it knows.
        arrange(connection, name, recovery.at_ms, may_open=False)
    return sorted(losers)


def reconcile(
    db: Database, answer: pb.SyncResponse, active: dict[TaskId, AdmittedTask], now_ms: int
) -> None:
    """Rule 31: take the analyzer's word, which can only make the shuffler give up more.

    `active` was read after the answer came.
    """
    for task_id in filter(active.__contains__, map(TaskId, answer.unknown)):
        _heed(db, pb.LiveTask(task_id=task_id), now_ms, gone=True)
    for word in answer.ended:
        if word.task_id in active:
            _heed(db, word, now_ms, gone=True, restored=True)
    for word in answer.tasks:
        task = active.get(TaskId(word.task_id))
        if task and min(max(word.rounds_cut, word.given_up_below), task.rounds) > task.rounds_cut:
            _heed(db, word, now_ms, restored=word.rounds_cut > task.rounds_cut)


def _heed(
    db: Database, word: pb.LiveTask, now_ms: int, *, gone: bool = False, restored: bool = False
) -> None:
    task_id = TaskId(word.task_id)
    with db.write() as connection:
        if restored:
            restores.note_peers_word(connection, now_ms)
        if not (name := lock_active_task(connection, task_id)):
            return
        below = max(word.rounds_cut, word.given_up_below)
        give_up(connection, fetch_task(connection, task_id), below, now_ms)
        if gone and lock_active_task(connection, task_id):
            finish_task(connection, task_id, TaskState.SUPERSEDED, now_ms, _GONE)
        arrange(connection, name, now_ms, may_open=False)
