"""The states of tasks and rounds: as stored, as Sync carries them, and in words."""

from enum import StrEnum

from rrproto.clock import format_time
from rrproto.v1 import analyzer_pb2


class TaskState(StrEnum):
    PENDING = "pending"  # at the analyzer only, until it hears from the shuffler
    ACTIVE = "active"
    REFUSED = "refused"
    COMPLETED = "completed"
    STOPPED = "stopped"
    EXPIRED = "expired"
    RECOVERED = "recovered"
    SUPERSEDED = "superseded"


ON_THE_WIRE = {
    TaskState.ACTIVE: analyzer_pb2.TASK_STATE_ACTIVE,
    TaskState.REFUSED: analyzer_pb2.TASK_STATE_REFUSED,
    TaskState.COMPLETED: analyzer_pb2.TASK_STATE_COMPLETED,
    TaskState.STOPPED: analyzer_pb2.TASK_STATE_STOPPED,
    TaskState.EXPIRED: analyzer_pb2.TASK_STATE_EXPIRED,
    TaskState.RECOVERED: analyzer_pb2.TASK_STATE_RECOVERED,
    TaskState.SUPERSEDED: analyzer_pb2.TASK_STATE_SUPERSEDED,
}
FROM_THE_WIRE = {number: state for state, number in ON_THE_WIRE.items()}

_TASK_WORDS = {
    TaskState.PENDING: "The shuffler has not yet admitted or refused it.",
    TaskState.ACTIVE: "The shuffler has admitted it.",
    TaskState.REFUSED: "The shuffler refused it: {reason}",
    TaskState.COMPLETED: "All its rounds were cut.",
    TaskState.STOPPED: "It was stopped; reports that were never cut are deleted. {reason}",
    TaskState.EXPIRED: "It expired; reports that were never cut are deleted.",
    TaskState.RECOVERED: "It was given up without refund, since one of the services was restored.",
    TaskState.SUPERSEDED: "A later task took its place.",
}
_ROUND_WORDS = {
    analyzer_pb2.ROUND_STATE_SCHEDULED: "opens at {due}.",
    analyzer_pb2.ROUND_STATE_SHORT: (
        "was due at {due}, and stays open until it has {min_batch:,} contributors. It ends at "
        "once with 5% more, and otherwise with a period."
    ),
    analyzer_pb2.ROUND_STATE_GRACE: "has ended, and takes stragglers until {due}.",
    analyzer_pb2.ROUND_STATE_WAITING: (
        "had fewer than {min_batch:,} contributors in its grace, and waits for more until {due}."
    ),
    analyzer_pb2.ROUND_STATE_FROZEN: "has ended, and waits to be cut by the shuffler.",
    analyzer_pb2.ROUND_STATE_CUT: "is cut, and waits to be delivered and published.",
}


def explain_task(state: TaskState, reason: str) -> str:
    if state == TaskState.SUPERSEDED and reason:
        return reason
    return _TASK_WORDS[state].format(reason=reason and reason.rstrip(".") + ".").rstrip()


def explain_round(status: analyzer_pb2.RoundStatus, min_batch: int, close_at: int | None) -> str:
    """Say what a round is waiting for."""
    words = _ROUND_WORDS.get(status.state)
    if words is None:
        until = (
            "{due}" if status.due_at_ms else "the shuffler's operator runs `rrproto round close`"
        )
        if close_at:
            until += f" or it has {close_at:,} contributors"
        words = f"is open until {until}; it needs {min_batch:,} contributors."
    due = format_time(status.due_at_ms)
    return f"Round {status.number} " + words.format(due=due, min_batch=min_batch)
