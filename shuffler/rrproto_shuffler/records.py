"""Tasks and rounds as the shuffler reads them from its database."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.sealing import TAG_BYTES
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_record
from rrproto_shuffler.schema import RoundState, rounds, tasks


@dataclass(frozen=True)
class AdmittedTask:
    """The terms that the shuffler enforces. It knows no more of a task's questions than lengths."""

    id: TaskId
    name: str
    budget: str
    rounds: int
    min_batch: int
    close_at: int | None
    start_ms: int
    period_ms: int | None
    grace_ms: int
    expires_at_ms: int | None
    sample_weight: int
    sub_batches: int
    report_bytes: int
    masked_bytes: int

    @property
    def body_bytes(self) -> int:
        """The exact length of a contribution, without its tag."""
        return self.sub_batches * self.report_bytes + self.masked_bytes

    @property
    def stored_bytes(self) -> int:
        return TAG_BYTES + self.body_bytes

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_at_ms is not None and now_ms >= self.expires_at_ms

    def period_end_ms(self, time_ms: int) -> int | None:
        """The end of the period that a time lies in, if the task has periods."""
        if not self.period_ms:
            return None
        return time_ms + self.period_ms - (time_ms - self.start_ms) % self.period_ms


@dataclass(frozen=True)
class Round:
    """schema.py explains the fields."""

    task: AdmittedTask
    id: int
    number: int
    state: RoundState
    opened_at_ms: int
    due_at_ms: int | None
    extended_until_ms: int | None
    closed_at_ms: int | None
    received: int
    counted: int
    contributors: int
    recount_at_ms: int | None
    outer_public_key: bytes | None
    outer_wrapped_key: bytes | None = field(repr=False)
    attempt: bytes | None
    failures: int
    failure: str | None
    retry_at_ms: int | None
    refused: bool

    @property
    def contributors_at_most(self) -> int:
        return self.contributors + self.received - self.counted

    def is_due(self, now_ms: int) -> bool:
        return self.due_at_ms is not None and now_ms >= self.due_at_ms


# Every query for a Round starts from this. A batch's header can be large, and is read apart.
ROUND_AND_TASK = sa.select(
    *(column for column in rounds.c if column.name != "header"),
    *(column for column in tasks.c if column.name not in rounds.c),
).join_from(rounds, tasks, rounds.c.task_id == tasks.c.id)


def fetch_rounds(connection: sa.Connection, query: sa.Executable, **keys: object) -> list[Round]:
    return [
        as_record(
            Round,
            row,
            task=as_record(AdmittedTask, row, id=row.task_id),
            state=RoundState(row.state),
        )
        for row in connection.execute(query, keys)
    ]


def read_rounds(db: Database, query: sa.Executable) -> list[Round]:
    with db.read() as connection:
        return fetch_rounds(connection, query)


def read_round(db: Database, query: sa.Executable) -> Round | None:
    return next(iter(read_rounds(db, query)), None)
