"""What a signed task says of its rounds, so that no service's word is needed for it."""

from typing import NamedTuple

from rrproto.protocol.task import Task
from rrproto.protocol.timeliness import sealable_from_ms, sealable_until_ms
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


class Span(NamedTuple):
    """A round's signed period."""

    start_ms: int
    end_ms: int

    def overlaps(self, other: "Span") -> bool:
        return self.start_ms < other.end_ms and other.start_ms < self.end_ms


def span_of(task: Task, number: int) -> Span | None:
    """None for a task whose rounds do not follow periods."""
    return Span(*period_of(task, number)[:2]) if task.terms.follows_periods else None


def is_early(task: Task, number: int, now_ms: int) -> bool:
    return task.terms.follows_periods and now_ms < sealable_from_ms(task.terms, number)


def is_sealable(task: Task, number: int, now_ms: int) -> bool:
    # Rule 28: the client's clock has reached the period, and not passed the window after its own.
    until_ms = sealable_until_ms(task.terms)
    return not is_early(task, number, now_ms) and (until_ms is None or now_ms < until_ms)


def place_of(task: Task, number: int) -> Place:
    window = task.terms.window
    if window is None:
        return Place(task.id, 0, number)
    return Place(window.series, task.terms.schedule.start_ms or 0, number)


def takes_summaries(task: Task) -> bool:
    """Whether each round takes the events of one period."""
    return task.terms.questionnaire.takes_events and task.terms.schedule.period is not None


def period_of(task: Task, number: int, closes_at_ms: int = 0) -> Period:
    """For a task that follows periods. They go on before and after its own rounds."""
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
