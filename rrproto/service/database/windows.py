"""A standing task's windows: one charge for each, and a filter over the rounds that it opens."""

import hashlib
import math
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from rrproto.accounting.budgets import Cost
from rrproto.accounting.windows import Allowance, SpentWindows
from rrproto.clock import format_time
from rrproto.durations import MAX_TIME_MS
from rrproto.errors import BudgetError
from rrproto.protection.registry import protection_of
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Task, Terms, Window
from rrproto.service.database import ledger
from rrproto.service.database.schema import charges, window_rounds, window_tasks, windows

_WINDOWS = sa.select(windows, charges.c.task_name).join_from(
    windows, charges, charges.c.task_id == windows.c.id
)
_WINDOW_OF_TASK = _WINDOWS.add_columns(window_tasks.c.round_mu_squared).join(
    window_tasks, windows.c.id == window_tasks.c.window_id
)
# Far less than a plan's margin, and enough that a sum of shares stays below their whole.
_ROUNDING = 1e-12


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
    protection = protection_of(terms)
    return WindowCost(protection.allowance(), protection.round_mu_squared())


def admit(
    connection: sa.Connection, task_id: TaskId, terms: Terms, cost: WindowCost
) -> list[TaskId]:
    """Give a standing task its place in a window, or raise BudgetError.

    Returns the live tasks that it supersedes.
    """
    window, start_ms = _window(terms)
    overlapping = _lock_overlapping(connection, terms.name, start_ms, window.end_ms)
    own_id, since = _place(terms, overlapping), format_time(start_ms)
    # Rule 27: a name's windows never overlap, whatever their series.
    if ends := [each.end_ms for each in _rivals(own_id, overlapping)]:
        raise BudgetError(
            f"its window from {since} overlaps one that has opened a round under this name, with "
            "another promise, period or start; apply the file again, and it starts with the next "
            f"window, or set collection.start to {format_time(max(ends))}"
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
    if own_id not in ids:
        _insert(connection, own_id, terms, cost)
    connection.execute(
        sa.insert(window_tasks).values(
            task_id=task_id,
            window_id=own_id,
            revision=window.revision,
            round_mu_squared=cost.round_mu_squared,
        )
    )
    return [TaskId(each.task_id) for each in superseded]


def spend_round(connection: sa.Connection, task_id: TaskId, number: int) -> bool:
    """Count a round against its task's window, if it has one. False if it may not open."""
    if (own := _window_of(connection, task_id)) is None:
        return True
    # Rule 21: of the windows that took each other's place in a budget, only one has rounds.
    overlapping = _lock_overlapping(connection, own.task_name, own.start_ms, own.end_ms)
    if any(each.series == own.series for each in _rivals(own.id, overlapping)):
        return False
    # Rule 20: one round of a number, and all of them within the allowance.
    opened = _opened(connection, own.id)
    costs = [(mu_squared, 1) for mu_squared in (*opened.values(), own.round_mu_squared)]
    if number in opened or not Allowance(own.mu_squared, own.rounds).fits(costs):
        return False
    place = {"window_id": own.id, "number": number}
    connection.execute(sa.insert(window_rounds).values(**place, mu_squared=own.round_mu_squared))
    mark_opened(connection, task_id)
    return True


def mark_opened(connection: sa.Connection, task_id: TaskId) -> None:
    its_window = sa.select(window_tasks.c.window_id).filter_by(task_id=task_id)
    connection.execute(sa.update(windows).where(windows.c.id.in_(its_window)).values(opened=True))


def return_round(connection: sa.Connection, task_id: TaskId, number: int) -> None:
    """Undo `spend_round`, for a round that was opened before its time and never cut."""
    if own := _window_of(connection, task_id):
        connection.execute(sa.delete(window_rounds).filter_by(window_id=own.id, number=number))
        others = bool(_opened(connection, own.id))
        connection.execute(sa.update(windows).filter_by(id=own.id).values(opened=others))


def spend_lost_rounds(connection: sa.Connection, task_id: TaskId, below: int, rounds: int) -> None:
    """Count the numbers that a restore may have forgotten, at the most that they can have cost."""
    if (own := _window_of(connection, task_id)) is None:
        return
    _lock_overlapping(connection, own.task_name, own.start_ms, own.end_ms)
    opened = _opened(connection, own.id)
    first = max(opened, default=-1) + 1
    # Rule 31: admission keeps every revision's rounds to an equal share of what is left.
    share = (own.mu_squared - math.fsum(opened.values())) / max(rounds - first, 1)
    lost = [
        {"window_id": own.id, "number": number, "mu_squared": share * (1 - _ROUNDING)}
        for number in range(first, below)
    ]
    if lost:
        connection.execute(sa.insert(window_rounds), lost)
        mark_opened(connection, task_id)


def spend_until(connection: sa.Connection, task: Task, now_ms: int) -> None:
    """Rule 31: charge for good each window from this task's up to now, as a copy of it."""
    terms, cost = task.terms, copys_cost(connection, task)
    window, start_ms = _window(terms)
    while start_ms <= min(now_ms, (terms.schedule.expires_at_ms or MAX_TIME_MS) - 1):
        terms = terms.in_window(window.series, window.revision, start_ms)
        end_ms = _window(terms)[0].end_ms
        overlapping = _lock_overlapping(connection, terms.name, start_ms, end_ms)
        own_id = _place(terms, overlapping)
        if not _keep_charge(connection, own_id):
            charge = cost.charge(terms.promise.epsilon, terms.promise.delta)
            ledger.enter_charge(connection, own_id, terms, charge, start_ms)
        if all(each.id != own_id for each in overlapping):
            _insert(connection, own_id, terms, cost)
        ledger.record_cut(connection, own_id, 1)
        ledger.settle(connection, own_id, refund=False)
        connection.execute(sa.update(windows).filter_by(id=own_id).values(opened=True))
        start_ms = end_ms


def spend_forgotten(connection: sa.Connection, name: str, had: SpentWindows, now_ms: int) -> None:
    """Make a name's total count so many windows of a promise. They have no dates, and no budget."""
    known = {replace(each, count=0): each.count for each in spent(connection, name)}
    for _ in range(had.count - known.get(replace(had, count=0), 0)):
        own_id, figures = os.urandom(32), {"epsilon": had.epsilon, "delta": had.delta}
        charge = {"task_name": name, "budget": "", "rounds_held": 1, "rounds_cut": 1, "final": True}
        connection.execute(sa.insert(charges).values(task_id=own_id, **charge, **figures))
        dates = {"series": b"", "start_ms": now_ms, "end_ms": now_ms}
        connection.execute(sa.insert(windows).values(id=own_id, **dates, **asdict(had.allowance)))


def is_free(connection: sa.Connection, terms: Terms) -> bool:
    """Whether no other window of the name keeps these terms out."""
    window, start_ms = _window(terms)
    overlapping = _lock_overlapping(connection, terms.name, start_ms, window.end_ms)
    return not _rivals(_place(terms, overlapping), overlapping)


def last_opened(connection: sa.Connection, name: str) -> Any | None:
    """The row of the name's latest window that has had a round."""
    query = _WINDOWS.where(charges.c.task_name == name, windows.c.opened)
    return connection.execute(query.order_by(windows.c.end_ms.desc()).limit(1)).first()


def spent(connection: sa.Connection, name: str) -> list[SpentWindows]:
    """A name's windows that are charged for good, oldest first: a few rows, however old it is."""
    alike = (windows.c.mu_squared, windows.c.rounds, charges.c.epsilon, charges.c.delta)
    query = (
        _WINDOWS.with_only_columns(*alike, sa.func.count().label("total"))
        .where(charges.c.task_name == name, charges.c.rounds_cut > 0)
        .group_by(*alike)
        .order_by(sa.func.min(windows.c.start_ms), sa.func.min(charges.c.id))
    )
    return [
        SpentWindows(Allowance(row.mu_squared, row.rounds), row.epsilon, row.delta, row.total)
        for row in connection.execute(query)
    ]


def stored_cost(connection: sa.Connection, task_id: TaskId) -> WindowCost:
    """Return what a task was admitted at, which holds for its revision's later windows too."""
    row = connection.execute(_WINDOW_OF_TASK.where(window_tasks.c.task_id == task_id)).one()
    return WindowCost(Allowance(row.mu_squared, row.rounds), row.round_mu_squared)


def copys_cost(connection: sa.Connection, task: Task) -> WindowCost:
    """Return the cost of a later window with the same terms."""
    # Format 2 stored a filter's allowance for these terms too.
    local = task.terms.needs_no_honesty
    return window_cost(task.terms) if local else stored_cost(connection, task.id)


def window_id(terms: Terms, series: bytes) -> TaskId:
    """Name a window by all that its revisions must share. Its charge has this id."""
    (_, start_ms), promise, period = _window(terms), terms.promise, terms.schedule.period
    assert promise.per and period
    lengths = (promise.per.ms, promise.per.months, period.ms, period.months)
    figures = (
        promise.epsilon,
        promise.delta,
        promise.honest_fraction,
        promise.publish_epsilon or 0,
    )
    # A sum of local epsilons and a Gaussian filter cannot share a window.
    kind = "local" if terms.needs_no_honesty else promise.decoys
    shared = (start_ms, *lengths, *map(float, figures), promise.sample_weight, kind, promise.budget)
    text = " ".join(map(str, ("rrproto window", series.hex(), *shared)))
    return TaskId(hashlib.sha256(text.encode()).digest())


def _place(terms: Terms, overlapping: list[Any]) -> TaskId:
    """A name that was stopped and added again goes on in the window that it had opened."""
    own_id = window_id(terms, _window(terms)[0].series)
    same = [each.id for each in overlapping if each.id == window_id(terms, each.series)]
    joined = [each.id for each in overlapping if each.opened and each.id in same]
    return TaskId(joined[0]) if joined and own_id not in joined else own_id


def _rivals(own_id: bytes, overlapping: list[Any]) -> list[Any]:
    """The other windows that have had a round, unless this one has too."""
    opened = [each for each in overlapping if each.opened]
    return [] if any(each.id == own_id for each in opened) else opened


def _window_of(connection: sa.Connection, task_id: TaskId) -> Any | None:
    return connection.execute(_WINDOW_OF_TASK.where(window_tasks.c.task_id == task_id)).first()


def _window(terms: Terms) -> tuple[Window, int]:
    assert terms.window and terms.schedule.start_ms
    return terms.window, terms.schedule.start_ms


def _lock_overlapping(
    connection: sa.Connection, name: str, start_ms: int, end_ms: int
) -> list[Any]:
    # By their end, which finds the few recent ones however old the name is.
    its_name = sa.select(charges.c.task_name).where(charges.c.task_id == windows.c.id)
    query = sa.select(windows).where(
        windows.c.end_ms > start_ms, windows.c.start_ms < end_ms, its_name.scalar_subquery() == name
    )
    return list(
        connection.execute(query.order_by(windows.c.end_ms, windows.c.id).with_for_update())
    )


def _opened(connection: sa.Connection, own_id: TaskId) -> dict[int, float]:
    query = sa.select(window_rounds).filter_by(window_id=own_id)
    return {row.number: row.mu_squared for row in connection.execute(query)}


def _keep_charge(connection: sa.Connection, own_id: TaskId) -> bool:
    """Say whether the window is paid for. A charge that was returned makes way for a new one."""
    connection.execute(sa.delete(charges).filter_by(task_id=own_id, rounds_held=0))
    return connection.scalar(sa.select(charges.c.id).filter_by(task_id=own_id)) is not None


def _insert(connection: sa.Connection, own_id: TaskId, terms: Terms, cost: WindowCost) -> None:
    window, start_ms = _window(terms)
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
