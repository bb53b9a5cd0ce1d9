"""What a reader can get from the analyzer's database, one release at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import sqlalchemy as sa

from rrproto.clock import now_ms
from rrproto.errors import InputError
from rrproto.limits import MAX_ROUNDS, MIB
from rrproto.planning.times import duration_ms, is_duration, moment_ms
from rrproto.release import Release
from rrproto.service.database import Database, Row
from rrproto.service.ledger import balances
from rrproto_analyzer.tables import releases, tasks
from rrproto_analyzer.tasks import find_task, task_status

_DATE_DIGITS, _TIME_DIGITS = 8, 14


class BudgetStatus(TypedDict):
    """A budget's cap, and how much of it tasks have spent or reserved."""

    name: str
    rule: str
    epsilon: float
    delta: float
    spent_epsilon: float
    spent_delta: float


class Status(TypedDict):
    """Where a task stands."""

    state: str
    explanation: str
    rounds: int
    rounds_released: int
    budget: BudgetStatus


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
        query = query.where(
            tasks.c.id == latest.id, releases.c.number == min(round_number, MAX_ROUNDS)
        )
    if since_ms is not None:
        query = query.where(releases.c.closed_at_ms >= since_ms)
    return Selection(db, db.rows(query))


def read_status(db: Database, name: str) -> Status:
    task = task_status(db, name)
    balance = next(balance for balance in balances(db) if balance.name == task.budget)
    return {
        "state": task.state,
        "explanation": task.explanation,
        "rounds": task.rounds,
        "rounds_released": task.rounds_released,
        "budget": {
            "name": balance.name,
            "rule": balance.budget.rule,
            "epsilon": balance.budget.epsilon,
            "delta": balance.budget.delta,
            "spent_epsilon": balance.spent_epsilon,
            "spent_delta": balance.spent_delta,
        },
    }


def read_index(db: Database) -> list[dict[str, Any]]:
    """List each name with the state of its latest task, and the releases under it."""
    query = (
        sa.select(tasks.c.name, tasks.c.state, sa.func.count(releases.c.number).label("releases"))
        .join_from(tasks, releases, tasks.c.id == releases.c.task_id, isouter=True)
        .group_by(tasks.c.position, tasks.c.name, tasks.c.state)
        .order_by(tasks.c.name, tasks.c.position)
    )
    index: dict[str, dict[str, Any]] = {}
    for name, state, count in db.rows(query):
        earlier = index[name]["releases"] if name in index else 0
        index[name] = {"name": name, "state": state, "releases": earlier + count}
    return list(index.values())


def parse_since(text: str) -> int:
    """Read a date, a time, a duration back from now, or milliseconds since 1970."""
    if is_duration(text):
        return max(now_ms() - duration_ms(text), 0)
    # Shorter numbers are more likely a date, a year or a round.
    if text.isascii() and text.isdecimal() and _DATE_DIGITS < len(text) <= _TIME_DIGITS:
        return int(text)
    try:
        return min(max(moment_ms(text), 0), 10**_TIME_DIGITS)
    except InputError:
        raise InputError(
            "since must be a date such as 2030-01-31, a time such as 2030-01-31T09:00:00Z, or a "
            "duration such as 7d"
        ) from None


def _let_threads_run(value: dict[str, Any]) -> dict[str, Any]:
    # The JSON parser keeps the interpreter's lock unless it calls into Python now and then.
    return value
