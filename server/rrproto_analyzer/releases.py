"""Reading what was published."""

import json

import sqlalchemy as sa

from rrproto.limits import MAX_ROUNDS
from rrproto.release import Release
from rrproto.service.database import Database
from rrproto_analyzer.tables import releases, tasks
from rrproto_analyzer.tasks import find_task


def read_releases(
    db: Database, name: str, *, round_number: int | None = None, since_ms: int | None = None
) -> list[Release]:
    """Return releases under a name, oldest first. Raises InputError for an unknown name.

    A round's number means one of the task that holds the name now. Without one, the releases of
    earlier tasks of that name are included.
    """
    latest = find_task(db, name)
    query = (
        sa.select(releases.c.document)
        .join_from(releases, tasks, tasks.c.id == releases.c.task_id)
        .where(tasks.c.name == name)
        .order_by(tasks.c.position, releases.c.number)
    )
    if round_number is not None:
        if not 0 <= round_number < MAX_ROUNDS:
            return []
        query = query.where(tasks.c.id == latest.id, releases.c.number == round_number)
    if since_ms is not None:
        query = query.where(releases.c.closed_at_ms >= since_ms)
    return [json.loads(row.document) for row in db.rows(query)]
