"""The durable record of budgets and of what tasks were charged to them.

A transaction locks windows before a budget, and both before charges.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from rrproto import clock
from rrproto.accounting.budgets import Budget, Charge, Cost, Renewal, fits, spent
from rrproto.durations import Duration
from rrproto.errors import BudgetError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Terms, check_name
from rrproto.rounding import round_up
from rrproto.service.database.connection import Database
from rrproto.service.database.schema import budgets, charges, window_tasks, windows

_HOLDERS_NAMED = 20


@dataclass(frozen=True)
class Entry:
    """The line of a task, or of one window of a standing task."""

    task_name: str
    task_id: TaskId
    charge: Charge
    rounds_cut: int
    final: bool
    window_start_ms: int | None = None

    @property
    def state(self) -> str:
        if not self.charge.rounds:
            return "returned"
        return "final" if self.final else "reserved"


@dataclass(frozen=True)
class Balance:
    """A budget and all that was charged to it, in one window if it renews.

    The guarantee is the cap, not the amount spent.
    """

    name: str
    budget: Budget
    charges: tuple[Entry, ...]
    cycle_ms: tuple[int, int] | None

    @property
    def spent_epsilon(self) -> float:
        return spent(self.budget, [entry.charge for entry in self.charges])[0]

    @property
    def spent_delta(self) -> float:
        return spent(self.budget, [entry.charge for entry in self.charges])[1]


def add_budget(db: Database, name: str, budget: Budget) -> None:
    """Make a budget. It can never be changed, or its cap would promise nothing."""
    check_name(name, "budget")
    values = {"name": name, "epsilon": budget.epsilon, "delta": budget.delta, "rule": budget.rule}
    if renewal := budget.renewal:
        every = renewal.every
        values.update(renew_ms=every.ms, renew_months=every.months, start_ms=renewal.start_ms)
    with db.write() as connection:
        insert = db.insert(budgets).values(values).on_conflict_do_nothing()
        if not connection.scalar(insert.returning(budgets.c.name)):
            raise BudgetError(f"the budget {name!r} exists, and a budget never changes")


def find_budget(db: Database, name: str) -> Budget:
    return _budget(name, db.row(sa.select(budgets).where(budgets.c.name == name)))


def lock_budget(connection: sa.Connection, name: str) -> Budget:
    """Make reservations take turns, so that two cannot spend the same remainder."""
    query = sa.select(budgets).where(budgets.c.name == name).with_for_update()
    return _budget(name, connection.execute(query).first())


def balance(db: Database, name: str, at_ms: int) -> Balance:
    with db.read() as connection:
        return read_balance(connection, name, at_ms)


def read_balance(connection: sa.Connection, name: str, at_ms: int) -> Balance:
    row = connection.execute(sa.select(budgets).where(budgets.c.name == name)).first()
    return _balance(connection, name, _budget(name, row), at_ms)


def balances(db: Database, at_ms: int | None = None) -> list[Balance]:
    """A budget that renews shows the cycle that holds `at_ms`, or else the present one."""
    rows = db.rows(sa.select(budgets.c.name).order_by(budgets.c.name))
    return [balance(db, row.name, clock.now_ms() if at_ms is None else at_ms) for row in rows]


def reserve(
    connection: sa.Connection,
    task_id: TaskId,
    terms: Terms,
    cost: Cost,
    now_ms: int,
    *,
    in_place_of: Collection[TaskId] = (),
) -> int | None:
    """Hold all of a task's rounds against its budget, or raise BudgetError.

    Returns the end of the budget's cycle, from which the task may open no round.
    `in_place_of` names charges whose rounds can never open once one of this task's has.
    """
    name = terms.promise.budget
    held = _balance(connection, name, lock_budget(connection, name), _charged_at(terms, now_ms))
    # Rule 21: a standing task's window lies inside one cycle of its budget.
    if held.cycle_ms and terms.window and terms.window.end_ms > held.cycle_ms[1]:
        start, end = map(clock.format_time, held.cycle_ms)
        raise BudgetError(
            f"the task's window until {clock.format_time(terms.window.end_ms)} does not lie inside "
            f"that of the budget {name!r}, from {start} to {end}; choose a `per` that divides "
            f"the budget's window, and a `start` such as {start}"
        )
    charge = Charge(cost, _rounds_held(terms))
    others = [entry.charge for entry in held.charges if entry.task_id not in in_place_of]
    if not fits(held.budget, [*others, charge]):
        raise BudgetError(_refusal(held, charge))
    enter_charge(connection, task_id, terms, cost, now_ms)
    return held.cycle_ms[1] if held.cycle_ms else None


def enter_charge(
    connection: sa.Connection, task_id: TaskId, terms: Terms, cost: Cost, now_ms: int
) -> None:
    """Record a charge without asking whether it fits: for privacy that is spent already."""
    renewal = lock_budget(connection, terms.promise.budget).renewal
    connection.execute(
        sa.insert(charges).values(
            task_id=task_id,
            task_name=terms.name,
            budget=terms.promise.budget,
            budget_start_ms=renewal.cycle_at(_charged_at(terms, now_ms))[0] if renewal else 0,
            epsilon=cost.epsilon,
            delta=cost.delta,
            round_mu_squared=cost.round_mu_squared,
            round_tau=cost.round_tau,
            rounds_held=_rounds_held(terms),
        )
    )


def record_cut(connection: sa.Connection, task_id: TaskId, rounds_cut: int) -> None:
    """Make the charge for the first `rounds_cut` rounds one that can never be returned."""
    if window_id := _lock_window_of(connection, task_id):
        task_id, rounds_cut = window_id, min(rounds_cut, 1)
    update = sa.update(charges).where(charges.c.task_id == task_id)
    connection.execute(
        update.where(charges.c.rounds_cut < rounds_cut).values(rounds_cut=rounds_cut)
    )


def settle(connection: sa.Connection, task_id: TaskId, *, refund: bool) -> None:
    """Make an ended task's charge final. With `refund`, rounds never cut are returned.

    A window's charge stays as it is until the last of its tasks has ended.
    """
    if window_id := _lock_window_of(connection, task_id):
        ended = sa.update(window_tasks).where(window_tasks.c.task_id == task_id)
        connection.execute(ended.values(live=False))
        others = sa.select(window_tasks).filter_by(window_id=window_id, live=True)
        if refund and connection.execute(others).first():
            return
        task_id = window_id
    # Rule 10: a round that was cut is never returned.
    held = charges.c.rounds_cut if refund else charges.c.rounds_held
    update = sa.update(charges).where(charges.c.task_id == task_id, ~charges.c.final)
    connection.execute(update.values(rounds_held=held, final=True))


def _lock_window_of(connection: sa.Connection, task_id: TaskId) -> TaskId | None:
    its_window = sa.select(window_tasks.c.window_id).filter_by(task_id=task_id).scalar_subquery()
    query = sa.select(windows.c.id).where(windows.c.id == its_window).with_for_update()
    window_id = connection.scalar(query)
    return TaskId(window_id) if window_id else None


def _rounds_held(terms: Terms) -> int:
    return 1 if terms.promise.per else terms.schedule.rounds


def _charged_at(terms: Terms, now_ms: int) -> int:
    """A window is charged where it starts. Another task is too, unless that is past."""
    start_ms = terms.schedule.start_ms or now_ms
    return start_ms if terms.window else max(start_ms, now_ms)


def _budget(name: str, row: Any) -> Budget:
    if row is None:
        raise BudgetError(f"there is no budget named {name!r}; make it with `rrproto budget add`")
    if row.start_ms is None:
        return Budget(row.epsilon, row.delta, row.rule)
    renewal = Renewal(Duration(row.renew_ms, row.renew_months), row.start_ms)
    return Budget(row.epsilon, row.delta, row.rule, renewal)


def _balance(connection: sa.Connection, name: str, budget: Budget, at_ms: int) -> Balance:
    cycle_ms = budget.renewal.cycle_at(at_ms) if budget.renewal else None
    query = (
        sa.select(charges, windows.c.start_ms)
        .outerjoin_from(charges, windows, windows.c.id == charges.c.task_id)
        .where(charges.c.budget == name)
        .where(charges.c.budget_start_ms == (cycle_ms[0] if cycle_ms else 0))
        .order_by(charges.c.id)
    )
    entries = tuple(
        Entry(
            row.task_name,
            row.task_id,
            Charge(
                Cost(row.epsilon, row.delta, row.round_mu_squared, row.round_tau), row.rounds_held
            ),
            row.rounds_cut,
            row.final,
            row.start_ms,
        )
        for row in connection.execute(query)
    )
    return Balance(name, budget, entries, cycle_ms)


def _refusal(held: Balance, charge: Charge) -> str:
    budget = held.budget
    epsilon, delta = spent(budget, [charge])
    text = (
        f"the budget {held.name!r} (epsilon {budget.epsilon:g}, delta {budget.delta:g}, rule "
        f"{budget.rule}) cannot pay for this task, which costs epsilon {round_up(epsilon)} and "
        f"delta {round_up(delta)}. Left: epsilon "
        f"{max(budget.epsilon - held.spent_epsilon, 0):.3g} and delta "
        f"{max(budget.delta - held.spent_delta, 0):.3g}."
    )
    if held.cycle_ms:
        text += f" It renews at {clock.format_time(held.cycle_ms[1])}."
    holders = [
        f"{entry.task_name} (epsilon {round_up(entry.charge.cost.epsilon)})"
        for entry in held.charges
        if entry.charge.rounds
    ]
    if holders:
        more = " and more" if len(holders) > _HOLDERS_NAMED else ""
        text += f" The rest is held by {', '.join(holders[:_HOLDERS_NAMED])}{more}."
    return (
        f"{text} Promise less, stop a task that has rounds left to cut, or name another budget, "
        "which both operators make with `rrproto budget add`."
    )
