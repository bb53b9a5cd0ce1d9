"""A standing task's windows: one charge for each, and a filter over the rounds that it opens."""

import hashlib
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from rrproto.accounting.budgets import Cost
from rrproto.accounting.windows import Allowance
from rrproto.clock import format_time
from rrproto.errors import BudgetError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Terms, Window
from rrproto.service.database import ledger
from rrproto.service.database.schema import charges, window_rounds, window_tasks, windows

_WINDOW_OF_TASK = sa.select(windows, window_tasks.c.round_mu_squared).join_from(
    window_tasks, windows, windows.c.id == window_tasks.c.window_id
)


@dataclass(frozen=True)
class WindowCost:
    """What a standing task's window may spend, and what one revision's rounds each take of it."""

    allowance: Allowance
    round_mu_squared: float

    def charge(self, epsilon: float, delta: float) -> Cost:
        """Return the window's charge under either rule."""
        return Cost(epsilon, delta, self.allowance.mu_squared, self.allowance.tau)


def window_cost(terms: Terms) -> WindowCost:
    """Slow, and loads scipy."""
    from rrproto.accounting.task_cost import allowance_of, round_mu_squared_of

    return WindowCost(allowance_of(terms), round_mu_squared_of(terms))


def admit(
    connection: sa.Connection, task_id: TaskId, terms: Terms, cost: WindowCost
) -> list[TaskId]:
    """Give a standing task its place in a window, or raise BudgetError.

    Returns the live tasks that it supersedes.
    """
    (window, start_ms), own_id = _window(terms), window_id(terms)
    overlapping = _lock_overlapping(connection, window.series, start_ms, window.end_ms)
    since = format_time(start_ms)
    if any(each.lost for each in overlapping):
        raise BudgetError(f"the record of its window from {since} was lost in a restore")
    if any(each.opened and each.id != own_id for each in overlapping):
        raise BudgetError(
            f"its window from {since} overlaps one with another promise that has opened a round; "
            "apply the file again, and it starts with the next window"
        )
    ids = [each.id for each in overlapping]
    query = sa.select(window_tasks).where(window_tasks.c.window_id.in_(ids), window_tasks.c.live)
    superseded = connection.execute(query.order_by(window_tasks.c.revision)).all()
    if any(each.revision >= window.revision for each in superseded):
        raise BudgetError(f"its window from {since} has this revision or a later one already")
    # Rule 20: the rounds that were opened and all that this revision could open must fit.
    opened = _opened(connection, own_id)
    to_come = terms.schedule.rounds - max(opened, default=-1) - 1
    costs = [(mu_squared, 1) for mu_squared in opened.values()]
    if not cost.allowance.fits([*costs, (cost.round_mu_squared, to_come)]):
        raise BudgetError(f"its rounds do not fit what its promise leaves of the window {since}")
    # Rule 21: one charge for a window, however many revisions it has.
    if not _keep_charge(connection, own_id):
        charge = cost.charge(terms.promise.epsilon, terms.promise.delta)
        ledger.reserve(connection, own_id, terms, charge, start_ms, in_place_of=ids)
    _enter(connection, task_id, terms, cost, new_window=own_id not in ids)
    return [TaskId(each.task_id) for each in superseded]


def enter_lost(connection: sa.Connection, task_id: TaskId, terms: Terms, cost: WindowCost) -> None:
    """Record a task that ran before a restore, without asking whether it fits."""
    (window, start_ms), own_id = _window(terms), window_id(terms)
    ids = [
        each.id for each in _lock_overlapping(connection, window.series, start_ms, window.end_ms)
    ]
    if not _keep_charge(connection, own_id):
        charge = cost.charge(terms.promise.epsilon, terms.promise.delta)
        ledger.enter_charge(connection, own_id, terms, charge, start_ms)
    _enter(connection, task_id, terms, cost, new_window=own_id not in ids)


def spend_round(connection: sa.Connection, task_id: TaskId, number: int) -> bool:
    """Count a round against its task's window, if it has one. False if it may not open."""
    own = connection.execute(_WINDOW_OF_TASK.where(window_tasks.c.task_id == task_id)).first()
    if own is None:
        return True
    # Rule 21: of the windows that took each other's place in a budget, only one has rounds.
    overlapping = _lock_overlapping(connection, own.series, own.start_ms, own.end_ms)
    if any(each.opened and each.id != own.id for each in overlapping):
        return False
    # Rule 20: one round of a number, and all of them within the allowance.
    opened = _opened(connection, own.id)
    costs = [(mu_squared, 1) for mu_squared in (*opened.values(), own.round_mu_squared)]
    if number in opened or not Allowance(own.mu_squared, own.rounds).fits(costs):
        return False
    place = {"window_id": own.id, "number": number}
    connection.execute(sa.insert(window_rounds).values(**place, mu_squared=own.round_mu_squared))
    connection.execute(sa.update(windows).filter_by(id=own.id).values(opened=True))
    return True


def stored_cost(connection: sa.Connection, task_id: TaskId) -> WindowCost:
    """Return what a task was admitted at, which holds for its revision's later windows too."""
    row = connection.execute(_WINDOW_OF_TASK.where(window_tasks.c.task_id == task_id)).one()
    return WindowCost(Allowance(row.mu_squared, row.rounds), row.round_mu_squared)


def window_id(terms: Terms) -> TaskId:
    """Name a window by all that its revisions must share. Its charge has this id."""
    (window, start_ms), promise, period = _window(terms), terms.promise, terms.schedule.period
    assert promise.per and period
    lengths = (promise.per.ms, promise.per.months, period.ms, period.months)
    figures = (
        promise.epsilon,
        promise.delta,
        promise.honest_fraction,
        promise.publish_epsilon or 0,
    )
    rest = (promise.sample_weight, promise.decoys, promise.budget)
    shared = (start_ms, *lengths, *map(float, figures), *rest)
    text = " ".join(map(str, ("rrproto window", window.series.hex(), *shared)))
    return TaskId(hashlib.sha256(text.encode()).digest())


def _window(terms: Terms) -> tuple[Window, int]:
    assert terms.window and terms.schedule.start_ms
    return terms.window, terms.schedule.start_ms


def _lock_overlapping(
    connection: sa.Connection, series: bytes, start_ms: int, end_ms: int
) -> list[Any]:
    query = sa.select(windows).where(
        windows.c.series == series, windows.c.end_ms > start_ms, windows.c.start_ms < end_ms
    )
    return list(connection.execute(query.order_by(windows.c.id).with_for_update()))


def _opened(connection: sa.Connection, own_id: TaskId) -> dict[int, float]:
    query = sa.select(window_rounds).filter_by(window_id=own_id)
    return {row.number: row.mu_squared for row in connection.execute(query)}


def _keep_charge(connection: sa.Connection, own_id: TaskId) -> bool:
    """Say whether the window is paid for. A charge that was returned makes way for a new one."""
    connection.execute(sa.delete(charges).filter_by(task_id=own_id, rounds_held=0))
    return connection.scalar(sa.select(charges.c.id).filter_by(task_id=own_id)) is not None


def _enter(
    connection: sa.Connection, task_id: TaskId, terms: Terms, cost: WindowCost, *, new_window: bool
) -> None:
    (window, start_ms), own_id = _window(terms), window_id(terms)
    if new_window:
        connection.execute(
            sa.insert(windows).values(
                id=own_id,
                series=window.series,
                start_ms=start_ms,
                end_ms=window.end_ms,
                mu_squared=cost.allowance.mu_squared,
                rounds=cost.allowance.rounds,
            )
        )
    connection.execute(
        sa.insert(window_tasks).values(
            task_id=task_id,
            window_id=own_id,
            revision=window.revision,
            round_mu_squared=cost.round_mu_squared,
        )
    )
