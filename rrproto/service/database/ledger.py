"""The durable record of budgets and of what tasks were charged to them."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.accounting.budgets import Budget, Charge, Cost, fits, spent
from rrproto.errors import BudgetError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Terms, check_name
from rrproto.rounding import round_up
from rrproto.service.database.connection import Database
from rrproto.service.database.schema import budgets, charges

_HOLDERS_NAMED = 20


@dataclass(frozen=True)
class Entry:
    """One task's line in the ledger."""

    task_name: str
    task_id: TaskId
    charge: Charge
    rounds_cut: int
    final: bool

    @property
    def state(self) -> str:
        if not self.charge.rounds:
            return "returned"
        return "final" if self.final else "reserved"


@dataclass(frozen=True)
class Balance:
    """A budget and all that was charged to it. The guarantee is the cap, not the amount spent."""

    name: str
    budget: Budget
    spent_epsilon: float
    spent_delta: float
    charges: tuple[Entry, ...]


def add_budget(db: Database, name: str, budget: Budget) -> None:
    """Make a budget. It can never be changed, or its cap would promise nothing."""
    check_name(name, "budget")
    values = {"name": name, "epsilon": budget.epsilon, "delta": budget.delta, "rule": budget.rule}
    with db.write() as connection:
        insert = db.insert(budgets).values(values).on_conflict_do_nothing()
        if not connection.scalar(insert.returning(budgets.c.name)):
            raise BudgetError(f"the budget {name!r} exists, and a budget never changes")


def find_budget(db: Database, name: str) -> Budget:
    row = db.row(sa.select(budgets).where(budgets.c.name == name))
    if row is None:
        raise BudgetError(f"there is no budget named {name!r}; make it with `rrproto budget add`")
    return Budget(row.epsilon, row.delta, row.rule)


def balances(db: Database) -> list[Balance]:
    with db.read() as connection:
        return _balances(connection, sa.select(budgets).order_by(budgets.c.name))


def reserve(connection: sa.Connection, task_id: TaskId, terms: Terms, cost: Cost) -> None:
    """Hold all of a task's rounds against its budget, or raise BudgetError."""
    # The lock makes two reservations take turns, so that both cannot spend the same remainder.
    query = sa.select(budgets).where(budgets.c.name == terms.promise.budget).with_for_update()
    (balance,) = _balances(connection, query)
    charge = Charge(cost, terms.schedule.rounds)
    if not fits(balance.budget, [*(entry.charge for entry in balance.charges), charge]):
        raise BudgetError(_refusal(balance, charge))
    enter_charge(connection, task_id, terms, cost)


def enter_charge(connection: sa.Connection, task_id: TaskId, terms: Terms, cost: Cost) -> None:
    """Record a charge without asking whether it fits: for privacy that is spent already."""
    connection.execute(
        sa.insert(charges).values(
            task_id=task_id,
            task_name=terms.name,
            budget=terms.promise.budget,
            epsilon=cost.epsilon,
            delta=cost.delta,
            round_mu_squared=cost.round_mu_squared,
            round_tau=cost.round_tau,
            rounds_held=terms.schedule.rounds,
        )
    )


def record_cut(connection: sa.Connection, task_id: TaskId, rounds_cut: int) -> None:
    """Make the charge for the first `rounds_cut` rounds one that can never be returned."""
    update = sa.update(charges).where(charges.c.task_id == task_id)
    connection.execute(
        update.where(charges.c.rounds_cut < rounds_cut).values(rounds_cut=rounds_cut)
    )


def settle(connection: sa.Connection, task_id: TaskId, *, refund: bool) -> None:
    """Make an ended task's charge final. With `refund`, rounds never cut are returned."""
    # Rule 10: a round that was cut is never returned.
    held = charges.c.rounds_cut if refund else charges.c.rounds_held
    update = sa.update(charges).where(charges.c.task_id == task_id, ~charges.c.final)
    connection.execute(update.values(rounds_held=held, final=True))


def _balances(connection: sa.Connection, query: sa.Executable) -> list[Balance]:
    return [
        _balance(connection, row.name, Budget(row.epsilon, row.delta, row.rule))
        for row in connection.execute(query).all()
    ]


def _balance(connection: sa.Connection, name: str, budget: Budget) -> Balance:
    query = sa.select(charges).where(charges.c.budget == name).order_by(charges.c.id)
    entries = tuple(
        Entry(
            row.task_name,
            row.task_id,
            Charge(
                Cost(row.epsilon, row.delta, row.round_mu_squared, row.round_tau), row.rounds_held
            ),
            row.rounds_cut,
            row.final,
        )
        for row in connection.execute(query)
    )
    epsilon, delta = spent(budget, [entry.charge for entry in entries])
    return Balance(name, budget, epsilon, delta, entries)


def _refusal(balance: Balance, charge: Charge) -> str:
    budget = balance.budget
    epsilon, delta = spent(budget, [charge])
    text = (
        f"the budget {balance.name!r} (epsilon {budget.epsilon:g}, delta {budget.delta:g}, rule "
        f"{budget.rule}) cannot pay for this task, which costs epsilon {round_up(epsilon)} and "
        f"delta {round_up(delta)}. Left: epsilon "
        f"{max(budget.epsilon - balance.spent_epsilon, 0):.3g} and delta "
        f"{max(budget.delta - balance.spent_delta, 0):.3g}."
    )
    holders = [
        f"{entry.task_name} (epsilon {round_up(entry.charge.cost.epsilon)})"
        for entry in balance.charges
        if entry.charge.rounds
    ]
    if holders:
        more = " and more" if len(holders) > _HOLDERS_NAMED else ""
        text += f" The rest is held by {', '.join(holders[:_HOLDERS_NAMED])}{more}."
    return text + " Promise less, or stop a task that has rounds left to cut."
