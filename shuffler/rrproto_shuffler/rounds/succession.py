"""How a name's tasks follow each other: which opens the next round, and which are done.

A name has at most one open round. Whatever changes its tasks holds the name's lock.
"""

import logging
from collections.abc import Iterable

import sqlalchemy as sa

from rrproto.protocol.identifiers import TaskId
from rrproto.service.clocks import certain_ms
from rrproto.service.database import ledger, windows
from rrproto.service.database.schema import task_pieces
from rrproto.service.monitoring.logs import log
from rrproto.service.states import TaskState
from rrproto_shuffler.records import AdmittedTask, Round, fetch_rounds, fetch_tasks, rounds_of
from rrproto_shuffler.rounds.openings import Opening, next_opening
from rrproto_shuffler.schema import (
    OPENS_NO_MORE,
    TAKING_UPLOADS,
    UNCUT,
    RoundState,
    names,
    rounds,
    tasks,
)

_ANNOUNCED = (RoundState.SCHEDULED, *UNCUT)


def lock_name(connection: sa.Connection, name: str | sa.ScalarSelect[str]) -> None:
    """Lock a name's tasks until the transaction ends."""
    connection.execute(sa.select(names).where(names.c.name == name).with_for_update())


def lock_active_task(connection: sa.Connection, task_id: TaskId) -> str | None:
    """Lock a task's name until the transaction ends, and return it if the task is active."""
    name = sa.select(tasks.c.name).where(tasks.c.id == task_id)
    lock_name(connection, name.scalar_subquery())
    found: str | None = connection.scalar(name.where(tasks.c.state == TaskState.ACTIVE))
    return found


def arrange(
    connection: sa.Connection,
    name: str,
    now_ms: int,
    since_ms: int | None = None,
    *,
    may_open: bool = True,
) -> None:
    """End the tasks that are done, and open or schedule a round if none is open.

    `since_ms` is the end of the period whose round of summaries has just ended.
    """
    uncut = fetch_rounds(connection, rounds_of(name, *_ANNOUNCED))
    open_round = next((each for each in uncut if each.state == RoundState.OPEN), None)
    if open_round and open_round.task.takes_summaries:
        since_ms = open_round.due_at_ms
    since_ms, sure_ms = min(since_ms or now_ms, now_ms), certain_ms(connection, now_ms)
    openings = []
    for task in fetch_tasks(connection, name):
        opening = possible = next_opening(connection, task, now_ms, since_ms)
        # Rule 30: a time that is in doubt can open a round, but ends no task.
        if sure_ms < now_ms:
            possible = next_opening(connection, task, sure_ms, min(since_ms, sure_ms))
        own = [each for each in uncut if each.task.id == task.id]
        _withdraw_stale(connection, own, possible, now_ms)
        if opening:
            openings.append(opening)
        elif possible:
            continue
        elif all(each.state == RoundState.SCHEDULED for each in own):
            finish_task(connection, task.id, _final_state(task, now_ms), now_ms)
        elif sure_ms == now_ms and task.next_round < task.rounds:  # or `rewind` may free a number
            _update(connection, task.id, open_until_ms=OPENS_NO_MORE)
    if openings and not open_round:
        first = min(openings, key=lambda opening: opening.at_ms)
        _schedule(connection, first)
        if may_open and first.at_ms <= now_ms and not _open(connection, first):
            arrange(connection, name, now_ms, since_ms)


def rewind(connection: sa.Connection, name: str, now_ms: int) -> None:
    """Rule 30: take back the rounds that a clock opened while it was ahead."""
    early = [
        each
        for each in fetch_rounds(connection, rounds_of(name, *TAKING_UPLOADS))
        if each.opened_too_early(now_ms)
    ]
    for each in early:
        windows.return_round(connection, each.task.id, each.number)
        waiting = {"state": RoundState.SCHEDULED, "closed_at_ms": None, "extended_until_ms": None}
        due_at_ms = each.task.period_end_ms(each.opened_at_ms)
        update = sa.update(rounds).filter_by(id=each.id)
        connection.execute(update.values(**waiting, due_at_ms=due_at_ms))
    for task in {each.task for each in early}:
        used = (rounds.c.task_id == task.id) & (rounds.c.state != RoundState.SCHEDULED)
        last = connection.scalar(sa.select(sa.func.max(rounds.c.number)).where(used))
        next_round = max(task.rounds_cut, 0 if last is None else last + 1)
        skipped = connection.scalar(sa.select(tasks.c.skipped).filter_by(id=task.id)) or ()
        still_skipped = [number for number in skipped if number < next_round]
        _update(connection, task.id, next_round=next_round, skipped=still_skipped)


def give_up(connection: sa.Connection, task: AdmittedTask, below: int, now_ms: int) -> bool:
    """Rule 31: charge the uncut rounds below this number, and never cut them. False if none."""
    below = min(below, task.rounds)
    lost = (rounds.c.task_id == task.id) & (rounds.c.number < below)
    discarded = _discard(connection, lost & rounds.c.state.in_(_ANNOUNCED), now_ms)
    if below <= task.rounds_cut:  # only a round that waited can be older than a cut
        return bool(discarded)
    _move_on(connection, task.id, below, below)
    _update(connection, task.id, rounds_cut=below)
    windows.spend_lost_rounds(connection, task.id, below, task.rounds)
    ledger.record_cut(connection, task.id, below)
    connection.execute(sa.update(names).filter_by(name=task.name).values(spent_windows=None))
    if below == task.rounds and not task.series:
        finish_task(connection, task.id, TaskState.RECOVERED, now_ms)
    return True


def supersede(connection: sa.Connection, task_ids: Iterable[TaskId], from_ms: int) -> None:
    """Let these tasks open no round from then on. Those that they have opened run to their end."""
    later = tasks.c.open_until_ms.is_(None) | (tasks.c.open_until_ms > from_ms)
    update = sa.update(tasks).where(tasks.c.id.in_(task_ids), later)
    connection.execute(update.values(open_until_ms=from_ms, superseded=True))


def finish_task(
    connection: sa.Connection, task_id: TaskId, state: TaskState, now_ms: int, reason: str = ""
) -> None:
    """End a live task: discard its uncut rounds and make its charge final."""
    _update(connection, task_id, state=state, reason=reason)
    _discard(connection, (rounds.c.task_id == task_id) & rounds.c.state.in_(_ANNOUNCED), now_ms)
    connection.execute(sa.delete(task_pieces).where(task_pieces.c.task_id == task_id))
    ledger.settle(connection, task_id, refund=state != TaskState.RECOVERED)


def _final_state(task: AdmittedTask, now_ms: int) -> TaskState:
    if task.next_round == task.rounds:
        return TaskState.COMPLETED
    if task.superseded:
        return TaskState.SUPERSEDED
    return TaskState.EXPIRED if task.has_expired(now_ms) else TaskState.COMPLETED


def _withdraw_stale(
    connection: sa.Connection, own: list[Round], opening: Opening | None, now_ms: int
) -> None:
    """Discard a scheduled round that will not open. Only one that was taken back has reports."""
    for each in own:
        if each.state == RoundState.SCHEDULED and not (opening and opening.number <= each.number):
            _discard(connection, rounds.c.id == each.id, now_ms)
            if opening:
                # Its period has passed, and stays so if the clock is set back.
                _move_on(connection, each.task.id, each.number + 1, each.number + 1)


def _schedule(connection: sa.Connection, opening: Opening) -> None:
    task = opening.task
    times = {"opened_at_ms": opening.at_ms, "due_at_ms": task.period_end_ms(opening.at_ms)}
    planned_ms = connection.scalar(sa.select(rounds.c.opened_at_ms).where(_round_of(opening)))
    if planned_ms is None:
        place = {"task_id": task.id, "number": opening.number}
        connection.execute(sa.insert(rounds).values(**place, **times, state=RoundState.SCHEDULED))
    elif planned_ms > opening.at_ms:  # by a clock that was ahead
        connection.execute(sa.update(rounds).where(_round_of(opening)).values(times))


def _open(connection: sa.Connection, opening: Opening) -> bool:
    task, number = opening.task, opening.number
    # Rule 20: admission has checked this for all of the task's rounds, but nothing depends on that.
    if not windows.spend_round(connection, task.id, number):
        _update(connection, task.id, open_until_ms=OPENS_NO_MORE)
        log("window_spent", logging.ERROR, task=task.name, round=number)
        return False
    scheduled = _round_of(opening) & (rounds.c.state == RoundState.SCHEDULED)
    connection.execute(sa.update(rounds).where(scheduled).values(state=RoundState.OPEN))
    _move_on(connection, task.id, number, number + 1)
    return True


def _move_on(connection: sa.Connection, task_id: TaskId, skip_below: int, next_round: int) -> None:
    query = sa.select(tasks.c.next_round, tasks.c.skipped).where(tasks.c.id == task_id)
    before = connection.execute(query).one()
    skipped = [*(before.skipped or ()), *range(before.next_round, skip_below)]
    _update(connection, task_id, next_round=max(next_round, before.next_round), skipped=skipped)


def _round_of(opening: Opening) -> sa.ColumnElement[bool]:
    return (rounds.c.task_id == opening.task.id) & (rounds.c.number == opening.number)


def _discard(connection: sa.Connection, which: sa.ColumnElement[bool], now_ms: int) -> int:
    return connection.execute(
        sa.update(rounds)
        .where(which)
        .values(state=RoundState.DISCARDED, cut_at_ms=now_ms, outer_wrapped_key=None, to_purge=True)
    ).rowcount


def _update(connection: sa.Connection, task_id: TaskId, **values: object) -> None:
    connection.execute(sa.update(tasks).where(tasks.c.id == task_id).values(values))
