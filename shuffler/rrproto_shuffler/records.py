"""Tasks and rounds as the shuffler reads them from its database."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from rrproto.clock import TOLERANCE_MS
from rrproto.durations import DAY_MS, Duration
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.sealing import TAG_BYTES
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_record, as_records
from rrproto.service.states import TaskState
from rrproto_shuffler.schema import TAKING_UPLOADS, RoundState, rounds, tasks

LONGEST_WAIT_MS = 7 * DAY_MS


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
    period_months: int
    grace_months: int
    takes_summaries: bool
    series: bytes | None
    revision: int | None
    sealable_until_ms: int | None
    rounds_cut: int
    next_round: int
    open_until_ms: int | None
    superseded: bool

    @property
    def period(self) -> Duration:
        """False if the task has none."""
        return Duration(self.period_ms or 0, self.period_months)

    @property
    def grace(self) -> Duration:
        return Duration(self.grace_ms, self.grace_months)

    @property
    def body_bytes(self) -> int:
        """The exact length of a contribution, without its tag."""
        return self.sub_batches * self.report_bytes + self.masked_bytes

    @property
    def stored_bytes(self) -> int:
        return TAG_BYTES + self.body_bytes

    @property
    def follows_periods(self) -> bool:
        return bool(self.series or self.takes_summaries)

    def waits_until_ms(self, number: int) -> int:
        """When a round of summaries that is short is given up."""
        until_ms = self.grace.after(self.period_start_ms(number + 1)) + LONGEST_WAIT_MS
        return min(until_ms, self.sealable_until_ms or until_ms)

    def is_outdated(self, now_ms: int) -> bool:
        """Whether clients no longer seal for its window."""
        return self.sealable_until_ms is not None and now_ms >= self.sealable_until_ms

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_at_ms is not None and now_ms >= self.expires_at_ms

    def period_end_ms(self, time_ms: int) -> int | None:
        """The end of the period that a time lies in, if the task has periods."""
        return self.period_start_ms(self.period_at(time_ms) + 1) if self.period else None

    @property
    def window_end_ms(self) -> int:
        """Only a standing task has one."""
        return self.period_start_ms(self.rounds)

    def period_at(self, time_ms: int) -> int:
        return self.period.count(self.start_ms, time_ms)

    def period_start_ms(self, index: int) -> int:
        return self.period.after(self.start_ms, index)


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
    pulse_ms: int | None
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

    @property
    def was_dropped(self) -> bool:
        """Whether it had to end short of `min_batch`."""
        return self.state in (RoundState.CUT, RoundState.RELEASED) and self.attempt is None

    def opened_too_early(self, now_ms: int) -> bool:
        is_timed = bool(self.task.period) and self.state in TAKING_UPLOADS
        return is_timed and self.opened_at_ms > now_ms + TOLERANCE_MS

    @property
    def waits(self) -> bool:
        """Whether it is a round of summaries that was short when its grace was over."""
        return self.state == RoundState.GRACE and self.extended_until_ms is not None

    def is_due(self, now_ms: int) -> bool:
        return self.due_at_ms is not None and now_ms >= self.due_at_ms

    def closes_at_ms(self, now_ms: int) -> int:
        """The earliest time at which its schedule lets it stop taking reports."""
        task, due_at_ms = self.task, self.due_at_ms or 0
        if self.state == RoundState.GRACE:
            # A round that waits is cut when its wait ends, even within a grace.
            closes_at_ms = max(min(due_at_ms, self.extended_until_ms or due_at_ms), now_ms)
        elif task.takes_summaries:
            closes_at_ms = task.grace.after(max(due_at_ms, now_ms))
        else:
            ends_at_ms = max(now_ms, self.opened_at_ms, 0 if task.close_at else due_at_ms)
            closes_at_ms = task.grace.after(ends_at_ms)
        return min(closes_at_ms, task.expires_at_ms or closes_at_ms)


_TASK_COLUMNS = [column for column in tasks.c if column.name != "skipped"]
ACTIVE_TASKS = sa.select(*_TASK_COLUMNS).where(tasks.c.state == TaskState.ACTIVE)

# Every query for a Round starts from this. A batch's header can be large, and is read apart.
ROUND_AND_TASK = sa.select(
    *(column for column in rounds.c if column.name != "header"),
    *(column for column in _TASK_COLUMNS if column.name not in rounds.c),
).join_from(rounds, tasks, rounds.c.task_id == tasks.c.id)


def rounds_of(name: str | sa.BindParameter[str], *states: RoundState) -> sa.Select[Any]:
    """A query for the rounds of a name's live tasks, oldest first."""
    live = (tasks.c.state == TaskState.ACTIVE) & (tasks.c.name == name)
    return ROUND_AND_TASK.where(live, rounds.c.state.in_(states)).order_by(rounds.c.id)


def live_names(connection: sa.Connection) -> list[str]:
    query = ACTIVE_TASKS.with_only_columns(tasks.c.name).distinct().order_by(tasks.c.name)
    return list(connection.scalars(query))


def fetch_task(connection: sa.Connection, task_id: TaskId) -> AdmittedTask:
    return as_record(AdmittedTask, connection.execute(ACTIVE_TASKS.filter_by(id=task_id)).one())


def fetch_tasks(connection: sa.Connection, name: str) -> list[AdmittedTask]:
    """A name's live tasks."""
    # Sorted here, or SQLite would walk the name's whole history by the index that has this order.
    live = as_records(AdmittedTask, connection.execute(ACTIVE_TASKS.filter_by(name=name)))
    return sorted(live, key=lambda task: (task.start_ms or 0, task.id))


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
