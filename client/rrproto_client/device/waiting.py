"""What waits on a device: events for their period's end, and sealed summaries for an answer.

Events are folded only when they are sealed, since a device that was offline learns only then
which revision of the task their period has.
"""

import json

from rrproto.clock import TOLERANCE_MS
from rrproto.protocol.durations import MAX_TIME_MS
from rrproto.protocol.task import Task
from rrproto.questions.events import Fold, Summary
from rrproto_client.answers import Row
from rrproto_client.device.memory import State
from rrproto_client.device.times import Times
from rrproto_client.rounds import Period, period_at

# Of one name. Beyond them the oldest go.
_MOST_EVENTS = 100_000
_MOST_PENDING = 1_000

_IN_PERIOD = "FROM events WHERE name = ? AND at_ms >= ? AND at_ms < ?"


def add_event(state: State, name: str, at_ms: int, body: str) -> None:
    state.execute("INSERT INTO events VALUES (?, ?, ?)", (name, at_ms, body))
    _trim(state, "events", "at_ms", name, _MOST_EVENTS)


def pull_back_events(state: State, times: Times) -> None:
    """An event that both clocks put in the future was dated by a wrong one. It counts as new."""
    if times.told_ms:
        query = "UPDATE events SET at_ms = ? WHERE at_ms > ?"
        state.execute(query, (times.later_ms, times.later_ms + TOLERANCE_MS))


def events_in(state: State, name: str, period: Period) -> list[Row]:
    rows = state.execute(f"SELECT body {_IN_PERIOD} ORDER BY at_ms, rowid", (name, *period[:2]))
    return [json.loads(body) for (body,) in rows]


def answers_from(task: Task, events: list[Row]) -> Row:
    fold, summary = Fold(task.terms.questionnaire.questions), Summary()
    for event in events:
        fold.add(summary, event)
    return fold.answers(summary)


def delete_events(state: State, name: str, period: Period) -> None:
    state.execute(f"DELETE {_IN_PERIOD}", (name, *period[:2]))


def drop_late_events(state: State, task: Task, now_ms: int) -> int:
    """Delete the periods that no round can take any more, and return how many had events."""
    name, dropped = task.terms.name, 0
    query = "SELECT min(at_ms) FROM events WHERE name = ?"
    while (oldest_ms := state.execute(query, (name,)).fetchone()[0]) is not None:
        period = period_at(task, min(oldest_ms, MAX_TIME_MS))
        if now_ms < period.too_late_ms or oldest_ms >= period.end_ms:
            break
        delete_events(state, name, period)
        dropped += 1
    return dropped


def add_pending(state: State, name: str, payload: bytes) -> None:
    state.execute("INSERT INTO pending VALUES (?, ?)", (name, payload))
    _trim(state, "pending", "rowid", name, _MOST_PENDING)


def pending(state: State, name: str) -> list[bytes]:
    rows = state.execute("SELECT payload FROM pending WHERE name = ? ORDER BY rowid", (name,))
    return [payload for (payload,) in rows]


def forget(state: State, payload: bytes) -> None:
    state.execute("DELETE FROM pending WHERE payload = ?", (payload,))


def discard(state: State) -> None:
    state.execute("DELETE FROM events")
    state.execute("DELETE FROM pending")


def _trim(state: State, table: str, order: str, name: str, most: int) -> None:
    oldest = f"SELECT rowid FROM {table} WHERE name = ? ORDER BY {order} DESC LIMIT -1 OFFSET ?"
    state.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})", (name, most))
