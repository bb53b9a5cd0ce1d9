"""Where each task stands, in words for the operator and in gauges for Prometheus."""

from collections import Counter
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from rrproto.service.database.connection import Database, Row
from rrproto.service.monitoring.monitor import gauge, read_health
from rrproto.service.states import TaskState, explain_round, explain_task
from rrproto_shuffler.schema import ROUND_AND_TASK, UNFINISHED, RoundState, rounds, tasks
from rrproto_shuffler.tasks.sync import round_status

_RECENT_TASKS = 20
_UNFINISHED = ROUND_AND_TASK.where(rounds.c.state.in_(UNFINISHED)).order_by(rounds.c.number)


def read_status(db: Database, now_ms: int) -> dict[str, Any]:
    """The document that `rrproto status` prints: tasks with work left, and the latest others."""
    health = read_health(db, "shuffler", now_ms)
    unfinished = db.rows(_UNFINISHED)
    recent = sa.select(tasks.c.id).order_by(tasks.c.created_at_ms.desc()).limit(_RECENT_TASKS)
    shown = {row.id for row in db.rows(recent)} | {row.task_id for row in unfinished}
    query = sa.select(tasks).where(tasks.c.id.in_(shown)).order_by(tasks.c.created_at_ms)
    return {
        "running": health.running,
        "problems": health.problems,
        "tasks": [
            {
                "name": task.name,
                "task_id": task.id.hex(),
                "state": task.state,
                "explanation": explain_task(TaskState(task.state), task.reason),
                "rounds_cut": task.rounds_cut,
                "rounds": [_round(row, now_ms) for row in unfinished if row.task_id == task.id],
            }
            for task in db.rows(query)
        ],
        "counters": health.counters,
    }


def gauges(db: Database, now_ms: int) -> list[GaugeMetricFamily]:
    unfinished = db.rows(_UNFINISHED)
    states = Counter(row.state for row in unfinished)
    overdue = {row.task_name: 0.0 for row in unfinished}
    for row in unfinished:
        if row.due_at_ms is not None:
            overdue[row.task_name] = max(overdue[row.task_name], (now_ms - row.due_at_ms) / 1000)
    received = {row.task_name: row.received for row in unfinished if row.state == RoundState.OPEN}
    return [
        gauge(
            "rrproto_rounds",
            "Rounds that are not yet released.",
            "state",
            {state: states[state] for state in UNFINISHED},
        ),
        gauge(
            "rrproto_round_overdue_seconds",
            "How long a task's oldest unreleased round is past its period or its grace.",
            "task",
            overdue,
        ),
        gauge("rrproto_round_received", "Contributions in the open round.", "task", received),
    ]


def _round(current: Row, now_ms: int) -> dict[str, Any]:
    explanation = explain_round(round_status(current, now_ms), current.min_batch, current.close_at)
    at_most = current.contributors + current.received - current.counted
    if current.state == RoundState.OPEN:
        bound = "" if current.counted == current.received else "at most "
        explanation += (
            f" So far: {current.received:,} received, from {bound}{at_most:,} contributors."
        )
    return {
        "round": current.number,
        "state": current.state,
        "received": current.received,
        "contributors_at_most": at_most,
        "min_batch": current.min_batch,
        "explanation": explanation,
    }
