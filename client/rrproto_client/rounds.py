"""What a signed task says of its rounds, so that no service's word is needed for it."""

from typing import NamedTuple

from rrproto.protocol.task import Task
from rrproto.v1 import shuffler_pb2

MOST_EARLIER_ROUNDS = 100  # that a shuffler lists
_LONGEST_MARGIN_MS = 60_000


class Place(NamedTuple):
    """Names a round alike in every revision of a standing task. Later rounds sort later."""

    series: bytes
    start_ms: int
    number: int


class Period(NamedTuple):
    """The time whose events a round takes, and when that round is too near to closing."""

    start_ms: int
    end_ms: int
    too_late_ms: int


def place_of(task: Task, number: int) -> Place:
    window = task.terms.window
    if window is None:
        return Place(task.id, 0, number)
    return Place(window.series, task.terms.schedule.start_ms or 0, number)


def takes_summaries(task: Task) -> bool:
    """Whether each round takes the events of one period."""
    return task.terms.questionnaire.takes_events and task.terms.schedule.period is not None


def period_of(task: Task, number: int, closes_at_ms: int = 0) -> Period:
    """For a task that takes summaries. Its periods go on before and after its own rounds."""
    schedule = task.terms.schedule
    assert schedule.period and schedule.start_ms
    start_ms, end_ms = (schedule.period.after(schedule.start_ms, number + n) for n in (0, 1))
    margin_ms = min(schedule.grace.longest_ms // 4, _LONGEST_MARGIN_MS)
    return Period(start_ms, end_ms, (closes_at_ms or schedule.grace.after(end_ms)) - margin_ms)


def listed_period(task: Task, listed: shuffler_pb2.Round) -> Period:
    return period_of(task, listed.number, listed.closes_at_ms)


def period_at(task: Task, time_ms: int) -> Period:
    schedule = task.terms.schedule
    assert schedule.period and schedule.start_ms
    return period_of(task, schedule.period.count(schedule.start_ms, time_ms))
