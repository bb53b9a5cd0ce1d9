"""When rounds and tasks end."""

import math
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.durations import MAX_TIME_MS
from rrproto.errors import InputError
from rrproto.limits import MAX_CLIENTS
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import check_name
from rrproto.service.clocks import certain_ms, read_certain_ms
from rrproto.service.database.connection import Database
from rrproto.service.jobs import for_each
from rrproto.service.monitoring.logs import log
from rrproto.service.states import TaskState
from rrproto_shuffler.ingest.notices import count_stores
from rrproto_shuffler.ingest.public_use import has_public_side
from rrproto_shuffler.records import (
    ROUND_AND_TASK,
    AdmittedTask,
    Round,
    fetch_tasks,
    live_names,
    read_round,
    read_rounds,
    rounds_of,
)
from rrproto_shuffler.rounds.deduplicate import Survivors
from rrproto_shuffler.rounds.succession import (
    arrange,
    finish_task,
    lock_active_task,
    lock_name,
    rewind,
)
from rrproto_shuffler.schema import UNCUT, RoundState, rounds

STOPPED_HERE = "The shuffler's operator stopped it."
_SPARE_SHARE = 0.05
_PULSE_MS = 1_000
# A count reads the whole round, so one that fell short is followed by a pause in proportion.
_RECOUNT_MS_PER_THOUSAND = 30

_IN_GRACE = ROUND_AND_TASK.where(rounds.c.state == RoundState.GRACE)
_MOVING = ROUND_AND_TASK.where(rounds.c.state.in_((RoundState.SCHEDULED, *UNCUT)))


def advance_rounds(db: Database, clock: Clock, scratch: Path) -> None:
    """Do all that the clock and the counts call for."""
    doubted_ms = read_certain_ms(db, MAX_TIME_MS)
    for_each(read_rounds(db, _MOVING), partial(_advance, db, clock, scratch, doubted_ms))


def pause_graces(db: Database, now_ms: int) -> None:
    """Give a grace back the time in which no replica ran. Call it before each `advance_rounds`."""
    for current in read_rounds(db, _IN_GRACE):
        gap_ms = now_ms - (current.pulse_ms or now_ms)
        if current.pulse_ms is None or abs(gap_ms) >= _PULSE_MS:
            due_at_ms = (current.due_at_ms or 0) + (gap_ms if gap_ms > 3 * _PULSE_MS else 0)
            _update_in_grace(db, current, pulse_ms=now_ms, due_at_ms=due_at_ms)


def close_round(db: Database, task_name: str, now_ms: int, scratch: Path) -> int:
    """End a task's open round on the operator's word, and return its number."""
    check_name(task_name, "task")
    current = read_round(db, rounds_of(task_name, RoundState.OPEN))
    if current is None:
        raise InputError(f"no task named {task_name!r} has an open round; see `rrproto status`")
    if current.task.takes_summaries:
        raise InputError(
            f"{task_name!r} takes summaries of events, which are sent only after their period; "
            "its rounds end with the period and its grace, and cannot be closed early"
        )
    # Rule 8: not even the operator can end a round that is short.
    contributors = _trial_count(db, current, current.task.min_batch, now_ms, scratch)
    if contributors < current.task.min_batch:
        raise InputError(
            f"round {current.number} of {task_name!r} has {contributors:,} contributors, fewer "
            f"than its min_batch of {current.task.min_batch:,}; it stays open"
        )
    if not _end_round(db, current, now_ms):
        raise InputError(f"round {current.number} of {task_name!r} has just ended by itself")
    return current.number


def stop_task(db: Database, task_name: str, now_ms: int) -> TaskId:
    """Stop a name's live tasks on the operator's word, and return the id of the earliest.

    The analyzer hears of it at the next Sync.
    """
    check_name(task_name, "task")
    with db.write() as connection:
        lock_name(connection, task_name)
        live = [task.id for task in fetch_tasks(connection, task_name)]
        if not live:
            raise InputError(f"no live task is named {task_name!r}; see `rrproto status`")
        for task_id in live:
            finish_task(connection, task_id, TaskState.STOPPED, now_ms, STOPPED_HERE)
    return live[0]


def end_task(connection: sa.Connection, task_id: TaskId, state: TaskState, now_ms: int) -> None:
    """End a task if it is active, and let the next of its name take over."""
    if name := lock_active_task(connection, task_id):
        finish_task(connection, task_id, state, now_ms)
        arrange(connection, name, now_ms)


def rearrange(db: Database, now_ms: int) -> None:
    """Catch up with a time that is no longer in doubt."""
    with db.read() as connection:
        live = live_names(connection)
    for name in live:
        with db.write() as connection:
            _arrange(connection, name, now_ms)


def _arrange(connection: sa.Connection, name: str, now_ms: int) -> None:
    lock_name(connection, name)
    rewind(connection, name, now_ms)
    arrange(connection, name, now_ms)


def _advance(db: Database, clock: Clock, scratch: Path, doubted_ms: int, current: Round) -> None:
    now_ms, task = clock(), current.task
    # Rule 30: whatever can delete reports goes by the time that is certain.
    sure_ms = min(now_ms, doubted_ms)
    early = current.opened_too_early(now_ms)
    if task.has_expired(sure_ms):
        with db.write() as connection:
            end_task(connection, task.id, TaskState.EXPIRED, now_ms)
        log("task_expired", task=task.name)
    elif early or (current.state == RoundState.SCHEDULED and now_ms >= current.opened_at_ms):
        with db.write() as connection:
            _arrange(connection, task.name, now_ms)
    elif current.state == RoundState.GRACE:
        _advance_grace(db, scratch, current, now_ms, sure_ms)
    elif current.state == RoundState.OPEN and task.takes_summaries:
        if current.is_due(now_ms):
            _end_round(db, current, now_ms)
    elif current.state == RoundState.OPEN and task.is_outdated(sure_ms):
        # Rule 28: clients no longer seal for it, so it would keep the present round from opening.
        _end_round(db, current, now_ms)
    elif current.state == RoundState.OPEN:
        _end_if_full(db, clock, scratch, current)


def _advance_grace(db: Database, scratch: Path, current: Round, now_ms: int, sure_ms: int) -> None:
    task = current.task
    whole_ms = task.grace.after(max(now_ms, current.closed_at_ms or 0))
    if (current.due_at_ms or 0) > whole_ms + _PULSE_MS:  # by a clock that was ahead
        _update_in_grace(db, current, due_at_ms=whole_ms)
    elif not task.takes_summaries:
        if current.is_due(now_ms):
            _update_in_grace(db, current, state=RoundState.FROZEN)
    elif current.waits or current.is_due(sure_ms):
        until_ms = task.waits_until_ms(current.number)
        # Rule 8: summaries may come days late, after an outage of their store or their device.
        if sure_ms < until_ms and not _has_enough(db, current, task.min_batch, now_ms, scratch):
            # Those who fill the round will have a whole grace to send the rest.
            due_at_ms = task.grace.after(now_ms)
            if (
                not current.waits
                or due_at_ms - (current.due_at_ms or 0) > (due_at_ms - now_ms) / 10
            ):
                _update_in_grace(db, current, due_at_ms=due_at_ms, extended_until_ms=until_ms)
        elif current.is_due(sure_ms) or sure_ms >= until_ms or _all_have_finished(db, current):
            _update_in_grace(db, current, state=RoundState.FROZEN)


def _all_have_finished(db: Database, current: Round) -> bool:
    with db.read() as connection:
        stores = count_stores(connection, current.id)
        # A public side never finishes, and holds reports until the time that was listed.
        has_public = has_public_side(connection, current.task.name)
    return bool(stores.active) and not stores.unfinished and not has_public


def _update_in_grace(db: Database, current: Round, **values: object) -> None:
    # A replica that has prolonged the grace meanwhile knows better.
    unchanged = {"id": current.id, "state": RoundState.GRACE, "due_at_ms": current.due_at_ms}
    with db.write() as connection:
        connection.execute(sa.update(rounds).filter_by(**unchanged).values(values))


def _end_if_full(db: Database, clock: Clock, scratch: Path, current: Round) -> None:
    now_ms, task = clock(), current.task
    due = current.is_due(now_ms)
    # A wait that ends further ahead began before the clock was set back.
    extended = now_ms < (current.extended_until_ms or 0) <= (task.period_end_ms(now_ms) or 0)
    wanted = _wanted_when_due(task, extended) if due else task.close_at
    # Rule 8: only a count of distinct contributors ends a round that is to be released.
    if wanted and _has_enough(db, current, wanted, now_ms, scratch):
        _end_round(db, current, clock())
    elif due and not extended:
        _extend(db, current, now_ms)


def _wanted_when_due(task: AdmittedTask, extended: bool) -> int:
    """Ending a late round at exactly `min_batch` would let one invalid report withhold it."""
    spare = math.ceil(task.min_batch * _SPARE_SHARE) if extended else 0
    return min(task.min_batch + spare, task.close_at or MAX_CLIENTS)


def _extend(db: Database, current: Round, now_ms: int) -> None:
    until_ms = current.task.period_end_ms(now_ms)
    # Waiting for spare contributors must not run into the expiry, which would lose the round.
    if until_ms and not current.task.has_expired(current.task.grace.after(until_ms)):
        with db.write() as connection:
            # A window that passes while the round stays open is done, and its charge returned.
            _arrange(connection, current.task.name, now_ms)
            this_round = sa.update(rounds).where(rounds.c.id == current.id)
            connection.execute(this_round.values(extended_until_ms=until_ms))


def _has_enough(db: Database, current: Round, wanted: int, now_ms: int, scratch: Path) -> bool:
    # A pause that ends further ahead began before the clock was set back.
    pausing = 0 < (current.recount_at_ms or 0) - now_ms <= _pause_ms(current.counted)
    if pausing or current.contributors_at_most < wanted:
        return current.contributors >= wanted
    return _trial_count(db, current, wanted, now_ms, scratch) >= wanted


def _pause_ms(counted: int) -> int:
    return counted // 1_000 * _RECOUNT_MS_PER_THOUSAND


def _trial_count(db: Database, current: Round, wanted: int, now_ms: int, scratch: Path) -> int:
    """Count contributors as the cut would, but stop early once `wanted` are certain."""
    counted, contributors = current.counted, current.contributors
    while contributors < wanted and counted < current.received:
        counted = min(max(wanted + wanted // 8, 4 * counted), current.received)
        contributors = Survivors(db, current, counted, scratch).contributors
    if counted > current.counted:
        # The end of a period is always decided on a fresh count.
        pause_end_ms = now_ms + _pause_ms(counted)
        recount_at_ms = min(pause_end_ms, current.task.period_end_ms(now_ms) or pause_end_ms)
        behind = (rounds.c.id == current.id) & (rounds.c.counted < counted)
        update = sa.update(rounds).where(behind, rounds.c.state == current.state)
        found = {"counted": counted, "contributors": contributors, "recount_at_ms": recount_at_ms}
        with db.write() as connection:
            connection.execute(update.values(found))
    return contributors


def _end_round(db: Database, current: Round, now_ms: int) -> bool:
    task = current.task
    period_end_ms = current.due_at_ms if task.takes_summaries else None
    still_open = (rounds.c.id == current.id) & (rounds.c.state == RoundState.OPEN)
    with db.write() as connection:
        lock_name(connection, task.name)
        sure_ms = certain_ms(connection, now_ms)
        # A time that is in doubt goes into no release.
        closed_at_ms = period_end_ms or min(now_ms, max(sure_ms, current.due_at_ms or now_ms))
        # Nobody could send summaries while the shuffler was down, so their grace begins now.
        due_at_ms = task.grace.after(now_ms if task.takes_summaries else closed_at_ms)
        over = due_at_ms <= now_ms and not task.takes_summaries
        state = RoundState.FROZEN if over else RoundState.GRACE
        ended = {"state": state, "closed_at_ms": closed_at_ms, "due_at_ms": due_at_ms}
        ended |= {"pulse_ms": now_ms, "extended_until_ms": None}
        if not connection.execute(sa.update(rounds).where(still_open).values(ended)).rowcount:
            return False
        # In the same transaction, so that no report finds the name without a round.
        arrange(connection, task.name, now_ms, period_end_ms)
    log("round_ended", task=task.name, round=current.number)
    return True
