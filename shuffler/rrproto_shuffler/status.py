"""Where each task stands, in words for the operator and in gauges for Prometheus."""

from collections import Counter
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from rrproto.clock import format_time
from rrproto.service.database.connection import Database
from rrproto.service.monitoring.monitor import gauge, read_health
from rrproto.service.rpc.tls import Certificate
from rrproto.service.states import TaskState, explain_round, explain_task
from rrproto_shuffler.records import (
    Round,
)
from rrproto_shuffler.schema import UNFINISHED, RoundState, tasks
from rrproto_shuffler.tasks.sync import round_status, unfinished_rounds

_RECENT_TASKS = 20


def read_status(db: Database, now_ms: int) -> dict[str, Any]:
    """The document that `rrproto status` prints: tasks with work left, and the latest others."""
    health = read_health(db, "shuffler", now_ms)
    unfinished = unfinished_rounds(db)
    recent = sa.select(tasks.c.id).order_by(tasks.c.created_at_ms.desc()).limit(_RECENT_TASKS)
    shown = {row.id for row in db.rows(recent)} | {each.task.id for each in unfinished}
    query = sa.select(tasks).where(tasks.c.id.in_(shown)).order_by(tasks.c.created_at_ms)
    return {
        "running": health.running,
        "problems": [
            *health.problems,
            *(_problem(each) for each in unfinished if each.retry_at_ms),
        ],
        "tasks": [
            {
                "name": task.name,
                "task_id": task.id.hex(),
                "state": task.state,
                "explanation": explain_task(TaskState(task.state), task.reason),
                "rounds_cut": task.rounds_cut,
                "rounds": [_round(each, now_ms) for each in unfinished if each.task.id == task.id],
            }
            for task in db.rows(query)
        ],
        "counters": health.counters,
    }


def gauges(db: Database, client_certificate: Certificate, now_ms: int) -> list[GaugeMetricFamily]:
    states: Counter[str] = Counter()
    overdue: dict[str, float] = {}
    received: dict[str, float] = {}
    set_aside: dict[str, float] = {}
    for each in unfinished_rounds(db):
        name = each.task.name
        states[each.state] += 1
        overdue[name] = max(overdue.get(name, 0), (now_ms - (each.due_at_ms or now_ms)) / 1000)
        set_aside[name] = set_aside.get(name, 0) + bool(each.retry_at_ms)
        if each.state == RoundState.OPEN:
            received[name] = each.received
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
        gauge("rrproto_rounds_set_aside", "Rounds that keep failing.", "task", set_aside),
        GaugeMetricFamily(
            "rrproto_client_certificate_expiry_timestamp_seconds",
            "When the certificate with which it calls the analyzer expires.",
            value=client_certificate.current().leaf.not_valid_after_utc.timestamp(),
        ),
    ]


def _problem(current: Round) -> str:
    name, when = current.task.name, format_time(current.retry_at_ms or 0)
    words = f"Round {current.number} of {name!r} is set aside: {current.failure}. "
    if current.refused:
        return words + (
            "The analyzer does not know its task, or has another batch for it. Unless it takes "
            f"this one at {when}, or after `rrproto round retry {name}`, the batch is deleted. "
            f"`rrproto task stop {name}` ends a task that it has forgotten."
        )
    return words + f"It is tried again at {when}, or after `rrproto round retry {name}`."


def _round(current: Round, now_ms: int) -> dict[str, Any]:
    explanation = explain_round(
        round_status(current, now_ms), current.task.min_batch, current.task.close_at
    )
    at_most = current.contributors_at_most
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
        "min_batch": current.task.min_batch,
        "set_aside": current.retry_at_ms is not None,
        "explanation": explanation,
    }
