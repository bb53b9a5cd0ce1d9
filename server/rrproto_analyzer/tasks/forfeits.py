"""What a budget keeps for rounds that a task will now never have."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.service.database import ledger
from rrproto.service.database.connection import Database
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer.schema import tasks
from rrproto_analyzer.tasks.records import TaskRecord


@dataclass(frozen=True)
class Forfeit:
    """A charge that stays whole, though `rounds_unused` of the `rounds` it paid for never run."""

    budget: str
    epsilon: float
    rounds: int
    rounds_unused: int


def forfeit_on_stop(db: Database, task: TaskRecord) -> Forfeit | None:
    """For a standing task, that of this task's window. As far as the shuffler has told."""
    same_window = (tasks.c.series == task.series) & (tasks.c.end_ms == task.end_ms)
    which = same_window if task.series else tasks.c.id == task.id
    return _forfeit(db, task, db.scalar(sa.select(sa.func.max(tasks.c.rounds_cut)).where(which)))


def forfeit_to_successor(db: Database, task: TaskRecord) -> Forfeit | None:
    """The rounds that it has opened still run."""
    rounds = pb.TaskStatus.FromString(task.last_word).rounds
    opened = [each.number + 1 for each in rounds if each.state != pb.ROUND_STATE_SCHEDULED]
    return _forfeit(db, task, max([task.rounds_cut, *opened]))


def _forfeit(db: Database, task: TaskRecord, rounds_run: int) -> Forfeit | None:
    charged_whole = task.series or ledger.find_budget(db, task.budget).rule == "sum"
    if not (charged_whole and 0 < rounds_run < task.rounds):
        return None
    return Forfeit(task.budget, task.epsilon, task.rounds, task.rounds - rounds_run)
