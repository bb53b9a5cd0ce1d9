"""Setting aside a batch whose release keeps failing. Its reports and its key are kept."""

import logging

import sqlalchemy as sa

from rrproto.service.database.connection import Database
from rrproto.service.monitoring.logs import log
from rrproto_analyzer.schema import batches, tasks
from rrproto_analyzer.tasks.records import find_task

MAX_TRIES = 5

_SET_ASIDE = batches.c.outcome.is_(None) & batches.c.set_aside_for.is_not(None)


def begin_try(db: Database, batch_id: int, last_error: str) -> bool:
    """Count a try, or set the batch aside and return False.

    The count comes first, since a try that runs out of memory may take the service with it.
    """
    update = sa.update(batches).where(batches.c.id == batch_id)
    one_more = update.where(batches.c.tries < MAX_TRIES).values(tries=batches.c.tries + 1)
    cause = last_error or "the analyzer ended while at work on it; is memory short?"
    with db.write() as connection:
        if connection.execute(one_more).rowcount:
            return True
        connection.execute(update.values(set_aside_for=cause))
    log("batch_set_aside", logging.ERROR, batch=batch_id, error=cause)
    return False


def forgive_try(db: Database, batch_id: int) -> None:
    """Take back a try that failed through no fault of the batch."""
    with db.write() as connection:
        update = sa.update(batches).where(batches.c.id == batch_id, batches.c.tries > 0)
        connection.execute(update.values(tries=batches.c.tries - 1))


def retry(db: Database, name: str) -> int:
    """Give new tries to the batches set aside under a task's name, and return how many."""
    find_task(db, name)
    named = batches.c.task_id.in_(sa.select(tasks.c.id).where(tasks.c.name == name))
    with db.write() as connection:
        update = sa.update(batches).where(named, _SET_ASIDE)
        return connection.execute(update.values(tries=0, set_aside_for=None)).rowcount


def count_by_task(db: Database) -> dict[str, float]:
    query = sa.select(tasks.c.name, sa.func.count().label("total"))
    query = query.join_from(batches, tasks, tasks.c.id == batches.c.task_id)
    return {row.name: row.total for row in db.rows(query.where(_SET_ASIDE).group_by(tasks.c.name))}
