"""What was published: reading it, and deleting it once it is older than the operator keeps it."""

import json
import zlib
from functools import partial

import sqlalchemy as sa

from rrproto.analysis.pieces import Selection, SplitRelease
from rrproto.clock import Clock
from rrproto.durations import DAY_MS
from rrproto.limits import MAX_ROUNDS
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.release import Release
from rrproto.service.clocks import read_certain_ms
from rrproto.service.database.connection import Database
from rrproto_analyzer.results.naming import Naming
from rrproto_analyzer.schema import batches, release_pieces, releases, round_keys, series, tasks
from rrproto_analyzer.tasks.records import find_task

_RELEASES_A_READ = 100


def select_releases(
    db: Database,
    name: str,
    *,
    round_number: int | None = None,
    since_ms: int | None = None,
    until_ms: int | None = None,
) -> Selection:
    """Find the releases under a name, in the order of their rounds.

    A round's number means one of its latest task, or a standing task's latest of that number.
    """
    latest = find_task(db, name)
    query = (
        sa.select(releases.c.task_id, releases.c.number)
        .join_from(releases, tasks, tasks.c.id == releases.c.task_id)
        .outerjoin(series, series.c.id == tasks.c.series)
        .where(tasks.c.name == name)
        .order_by(
            sa.func.coalesce(series.c.position, tasks.c.position),
            tasks.c.start_ms,
            releases.c.number,
        )
    )
    if round_number is not None:
        number = min(max(round_number, -1), MAX_ROUNDS)
        own = tasks.c.series == latest.series if latest.series else tasks.c.id == latest.id
        query = query.where(own, releases.c.number == number)
        query = query.order_by(None).order_by(tasks.c.start_ms.desc()).limit(1)
    if since_ms is not None:
        query = query.where(releases.c.closed_at_ms >= since_ms)
    if until_ms is not None:
        query = query.where(releases.c.closed_at_ms < until_ms)
    naming = Naming(db, name, whole=round_number is not None)
    return Selection([partial(_open_release, db, naming, *key) for key in db.rows(query)])


def read_releases(db: Database, name: str, *, round_number: int | None = None) -> list[Release]:
    """Read releases whole."""
    selected = select_releases(db, name, round_number=round_number)
    text = "".join(selected.json_text())
    return list(json.loads(text)["releases"])


def delete_old_releases(db: Database, clock: Clock, keep_days: float | None) -> None:
    """The ledger stays whole."""
    if keep_days is None:
        return
    # Rule 11: a task's later releases account for its withheld ones, so those wait for its end.
    needed = sa.exists().where(
        batches.c.task_id == releases.c.task_id,
        batches.c.number == releases.c.number,
        batches.c.outcome == "withheld",
        tasks.c.id == releases.c.task_id,
        tasks.c.series.is_(None),
        round_keys.c.task_id == releases.c.task_id,
    )
    old = releases.c.closed_at_ms < read_certain_ms(db, clock()) - round(keep_days * DAY_MS)
    query = sa.select(releases.c.task_id, releases.c.number).where(old, ~needed)
    while rows := db.rows(query.limit(_RELEASES_A_READ)):
        for row in rows:
            place = {"task_id": row.task_id, "number": row.number}
            with db.write() as connection:
                connection.execute(sa.delete(releases).filter_by(**place))
                connection.execute(sa.delete(release_pieces).filter_by(**place))


def _open_release(db: Database, naming: Naming, task_id: TaskId, number: int) -> SplitRelease:
    place = {"task_id": task_id, "number": number}
    pieces = sa.select(release_pieces.c.compressed).filter_by(**place)

    def piece(position: int) -> str:
        return zlib.decompress(db.scalar(pieces.filter_by(position=position))).decode()

    outline = db.scalar(sa.select(releases.c.document).filter_by(**place))
    return naming.named(SplitRelease(outline, piece))
