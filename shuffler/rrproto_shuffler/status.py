"""Where each task stands, in words for the operator and in gauges for Prometheus."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from rrproto.clock import format_time
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_records
from rrproto.service.monitoring.monitor import gauge, read_health
from rrproto.service.restores import recovered_gauge
from rrproto.service.rpc.tls import Certificate
from rrproto.service.states import TaskState, explain_round, explain_task
from rrproto_shuffler.records import ACTIVE_TASKS, ROUND_AND_TASK, AdmittedTask, Round, read_rounds
from rrproto_shuffler.schema import UNFINISHED, RoundState, rounds, tasks
from rrproto_shuffler.tasks.sync import round_status, unfinished_rounds

_RECENT_TASKS = 20
# A finished round is kept for as long as its receipts are.
_DROPPED = ROUND_AND_TASK.where(
    rounds.c.state.in_((RoundState.CUT, RoundState.RELEASED)), rounds.c.attempt.is_(None)
).order_by(rounds.c.id)


def read_status(db: Database, now_ms: int) -> dict[str, Any]:
    """The document that `rrproto status` prints: tasks with work left, and the latest others."""
    health = read_health(db, "shuffler", now_ms)
    unfinished, dropped = unfinished_rounds(db), read_rounds(db, _DROPPED)
    live = {task.id: task for task in _live_tasks(db)}
    recent = sa.select(tasks.c.id).order_by(tasks.c.created_at_ms.desc()).limit(_RECENT_TASKS)
    shown = {row.id for row in db.rows(recent)} | {each.task.id for each in unfinished} | set(live)
    query = sa.select(tasks).where(tasks.c.id.in_(shown))
    return {
        "running": health.running,
        "problems": [
            *health.problems,
            *(_problem(each) for each in unfinished if each.retry_at_ms),
        ],
        "notes": health.notes,
        "tasks": [
            {
                "name": task.name,
                "task_id": task.id.hex(),
                "state": task.state,
                "explanation": explain_task(TaskState(task.state), task.reason)
                + _explain_place(live.get(task.id), now_ms),
                "rounds_cut": task.rounds_cut,
                "rounds": [_round(each, now_ms) for each in unfinished if each.task.id == task.id],
                "rounds_dropped": [each.number for each in dropped if each.task.id == task.id],
            }
            for task in db.rows(query.order_by(tasks.c.created_at_ms, tasks.c.start_ms))
        ],
        "admitted_until": {
            name: format_time(until_ms) for name, until_ms in _admitted_until(live.values()).items()
        },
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
        recovered_gauge(db),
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
        gauge(
            "rrproto_rounds_dropped",
            "Rounds that had to end short, and were deleted, in the last 7 days.",
            "task",
            dict(Counter(each.task.name for each in read_rounds(db, _DROPPED))),
        ),
        gauge(
            "rrproto_signed_until_timestamp_seconds",
            "When a standing task runs out of the windows that are admitted so far.",
            "task",
            {name: until_ms / 1000 for name, until_ms in _admitted_until(_live_tasks(db)).items()},
        ),
        GaugeMetricFamily(
            "rrproto_client_certificate_expiry_timestamp_seconds",
            "When the certificate with which it calls the analyzer expires.",
            value=client_certificate.current().leaf.not_valid_after_utc.timestamp(),
        ),
    ]


def _live_tasks(db: Database) -> list[AdmittedTask]:
    return as_records(AdmittedTask, db.rows(ACTIVE_TASKS))


def _admitted_until(live: Iterable[AdmittedTask]) -> dict[str, int]:
    """The end of each standing task's last window, unless it expires by then."""
    windows = (task for task in live if task.series and not task.superseded)
    last = {task.name: task for task in sorted(windows, key=lambda task: task.start_ms)}
    return {
        name: task.window_end_ms
        for name, task in last.items()
        if not task.has_expired(task.window_end_ms)
    }


def _explain_place(task: AdmittedTask | None, now_ms: int) -> str:
    """Say where a live task stands among those of its name."""
    if task is None:
        return ""
    words = ""
    if task.series:
        start, end = format_time(task.start_ms), format_time(task.window_end_ms)
        words = f" It is revision {task.revision}, for the window from {start} to {end}."
    cause = "A later task takes its place" if task.superseded else "Its budget renews"
    if task.open_until_ms and now_ms < task.open_until_ms:
        words += f" {cause} at {format_time(task.open_until_ms)}; it opens no round from then on."
    elif task.open_until_ms is not None and task.next_round < task.rounds:
        words += " It opens no more rounds."
    return words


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
    if current.was_dropped:
        explanation = (
            f"Round {current.number} had fewer than {current.task.min_batch:,} contributors. Its "
            "reports are deleted, and the analyzer is yet to record that."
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
