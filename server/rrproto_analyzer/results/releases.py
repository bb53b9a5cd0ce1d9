"""Reading what was published."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from rrproto.protocol.limits import MAX_ROUNDS, MIB
from rrproto.protocol.release import Release
from rrproto.service.database.connection import Database, Row
from rrproto_analyzer.schema import releases, tasks
from rrproto_analyzer.tasks.registry import find_task


@dataclass(frozen=True)
class Selection:
    """Some releases, oldest first. Each is read only when it is needed, since one can be large."""

    db: Database
    keys: list[Row]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Release]:
        return map(self._release, self.keys)

    def __reversed__(self) -> Iterator[Release]:
        return map(self._release, reversed(self.keys))

    def json_pieces(self) -> Iterator[str]:
        """Yield {"releases": [...]} without parsing any."""
        yield '{"releases": ['
        for position, key in enumerate(self.keys):
            document = (", " if position else "") + self._document(key)
            yield from (document[start : start + MIB] for start in range(0, len(document), MIB))
        yield "]}\n"

    def _document(self, key: Row) -> str:
        wanted = (releases.c.task_id == key.task_id) & (releases.c.number == key.number)
        return str(self.db.rows(sa.select(releases.c.document).where(wanted))[0].document)

    def _release(self, key: Row) -> Release:
        release: Release = json.loads(self._document(key), object_hook=_let_threads_run)
        return release


def select_releases(
    db: Database, name: str, *, round_number: int | None = None, since_ms: int | None = None
) -> Selection:
    """Find the releases under a name; a round's number means one of its latest task."""
    latest = find_task(db, name)
    query = (
        sa.select(releases.c.task_id, releases.c.number)
        .join_from(releases, tasks, tasks.c.id == releases.c.task_id)
        .where(tasks.c.name == name)
        .order_by(tasks.c.position, releases.c.number)
    )
    if round_number is not None:
        number = min(max(round_number, -1), MAX_ROUNDS)
        query = query.where(tasks.c.id == latest.id, releases.c.number == number)
    if since_ms is not None:
        query = query.where(releases.c.closed_at_ms >= since_ms)
    return Selection(db, db.rows(query))


def read_releases(db: Database, name: str, *, round_number: int | None = None) -> list[Release]:
    return list(select_releases(db, name, round_number=round_number))


def _let_threads_run(value: dict[str, Any]) -> dict[str, Any]:
    # The JSON parser keeps the interpreter's lock unless it calls into Python now and then.
    return value
