"""Which round a task could open next, and when."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto_shuffler.records import AdmittedTask
from rrproto_shuffler.schema import tasks


@dataclass(frozen=True)
class Opening:
    task: AdmittedTask
    number: int
    at_ms: int


def next_opening(
    connection: sa.Connection, task: AdmittedTask, now_ms: int, since_ms: int
) -> Opening | None:
    """None if the task has no round left. Summaries still await a round from `since_ms` on."""
    number, at_ms = task.next_round, max(now_ms, task.start_ms)
    if task.series:
        # Rule 20: all of a window's tasks together open at most one round of a number.
        taken = sa.select(sa.func.max(tasks.c.next_round)).where(
            tasks.c.name == task.name,
            tasks.c.start_ms == task.start_ms,
            tasks.c.series.is_not(None),
            tasks.c.period_ms == task.period_ms,
            tasks.c.period_months == task.period_months,
        )
        number = connection.scalar(taken) or 0
    if task.takes_summaries:
        number = max(number, task.period_at(since_ms))
        # A period that passed in an outage still gets its round, unless that could not wait.
        while number < task.rounds and _is_given_up(task, number, now_ms):
            number += 1
    elif task.series:
        number = max(number, task.period_at(now_ms))
    # Rule 20: a window has a round for each of its periods, and none outside.
    if number >= task.rounds:
        return None
    if task.takes_summaries:
        at_ms = task.period_start_ms(number)
    elif task.series:
        at_ms = max(at_ms, task.period_start_ms(number))
    # Rule 21: nor does a round open after the window of the budget that was charged.
    too_late = task.open_until_ms is not None and max(at_ms, since_ms) >= task.open_until_ms
    return (
        None if too_late or task.has_expired(max(at_ms, now_ms)) else Opening(task, number, at_ms)
    )


def _is_given_up(task: AdmittedTask, number: int, now_ms: int) -> bool:
    return max(task.waits_until_ms(number), task.period_start_ms(number + 1)) <= now_ms
