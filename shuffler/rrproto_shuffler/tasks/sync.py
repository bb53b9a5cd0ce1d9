"""The periodic exchange in which the analyzer lists its tasks and hears where they stand."""

import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto.service.database.connection import Database, Row
from rrproto.service.monitoring.logs import log
from rrproto.service.states import ON_THE_WIRE, TaskState
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_shuffler.analyzer_client import Link
from rrproto_shuffler.rounds.close import end_task
from rrproto_shuffler.schema import UNFINISHED, RoundState, rounds, tasks

_ROUNDS_REPORTED = 100
_LATER_STATES = {
    RoundState.GRACE: pb.ROUND_STATE_GRACE,
    RoundState.FROZEN: pb.ROUND_STATE_FROZEN,
    RoundState.CUT: pb.ROUND_STATE_CUT,
}


class Syncing:
    """Each exchange restates everything, so a lost one costs only time."""

    def __init__(self, db: Database, link: Link, clock: Clock) -> None:
        self._db = db
        self._link = link
        self._clock = clock
        self._listed: list[bytes] = []
        # The listed tasks that await a verdict. Admission is slow, so another job gives it.
        self.undecided: list[pb.LiveTask] = []

    def sync(self) -> None:
        answer = self._link.sync(pb.SyncRequest(tasks=self._statuses()))
        live = answer.tasks[:MAX_LIVE_TASKS]
        self._listed = [task.task_id for task in live]
        known = {row.id: row for row in self._listed_tasks()}
        for task in live:
            row = known.get(task.task_id)
            if task.stop and row is not None and row.state == TaskState.ACTIVE:
                with self._db.write() as connection:
                    end_task(connection, row.id, TaskState.STOPPED, self._clock())
                log("task_stopped", task=row.name)
        self.undecided = [task for task in live if task.task_id not in known]

    def _listed_tasks(self) -> list[Row]:
        return self._db.rows(sa.select(tasks).where(tasks.c.id.in_(self._listed)))

    def _statuses(self) -> list[pb.TaskStatus]:
        statuses = {
            row.id: pb.TaskStatus(
                task_id=row.id,
                state=ON_THE_WIRE[row.state],
                reason=row.reason,
                rounds_cut=row.rounds_cut,
            )
            for row in self._listed_tasks()
        }
        columns = rounds.c["task_id", "number", "state", "opened_at_ms", "due_at_ms"]
        query = sa.select(*columns).where(rounds.c.state.in_(UNFINISHED)).order_by(rounds.c.number)
        now_ms = self._clock()
        for row in self._db.rows(query):
            status = statuses.get(row.task_id)
            if status is not None and len(status.rounds) < _ROUNDS_REPORTED:
                status.rounds.append(round_status(row, now_ms))
        return list(statuses.values())


def round_status(current: Row, now_ms: int) -> pb.RoundStatus:
    status = pb.RoundStatus(number=current.number, due_at_ms=current.due_at_ms or 0)
    if current.state != RoundState.OPEN:
        status.state = _LATER_STATES[current.state]
    elif current.number == 0 and now_ms < current.opened_at_ms:
        status.state, status.due_at_ms = pb.ROUND_STATE_SCHEDULED, current.opened_at_ms
    elif 0 < status.due_at_ms <= now_ms:
        status.state = pb.ROUND_STATE_SHORT
    else:
        status.state = pb.ROUND_STATE_OPEN
    return status
