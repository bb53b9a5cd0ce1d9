"""`budget add` and `ledger`, with either service's config."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rrproto.rounding import round_up
from rrproto_cli.output.terminal import (
    JsonOption,
    ServiceConfigOption,
    print_json,
    print_table,
    say,
)

if TYPE_CHECKING:
    from rrproto.service.database.ledger import Balance


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The budget's name.")],
    config: ServiceConfigOption,
    epsilon: Annotated[float, typer.Option(help="The cap on all its tasks together.")],
    delta: Annotated[float, typer.Option(help="The cap's delta.")],
    rule: Annotated[Literal["sum", "gaussian"], typer.Option(help="How tasks add up.")] = "sum",
) -> None:
    """Cap what may be asked of one population. Each service needs it in its own ledger."""
    from rrproto.accounting.budgets import Budget
    from rrproto.service.database.ledger import add_budget
    from rrproto_cli.databases import either_database

    budget = Budget(epsilon, delta, rule)
    with either_database(config) as db:
        add_budget(db, name, budget)
    say(f"Added the budget {name!r}: epsilon {epsilon:g}, delta {delta:g}, rule {rule}.")


def ledger(config: ServiceConfigOption, as_json: JsonOption = False) -> None:
    """Show each budget and the tasks charged to it."""
    from rrproto.service.database.ledger import balances
    from rrproto_cli.databases import either_database

    with either_database(config) as db:
        budgets = balances(db)
    if as_json:
        print_json({"budgets": [_document(balance) for balance in budgets]})
        return
    if not budgets:
        say("There are no budgets yet; add one with `rrproto budget add`.")
    for balance in budgets:
        _print(balance)


def _document(balance: "Balance") -> dict[str, Any]:
    return {
        "name": balance.name,
        "epsilon": balance.budget.epsilon,
        "delta": balance.budget.delta,
        "rule": balance.budget.rule,
        "spent_epsilon": balance.spent_epsilon,
        "spent_delta": balance.spent_delta,
        "charges": [
            {
                "task": entry.task_name,
                "task_id": entry.task_id.hex(),
                "state": entry.state,
                "epsilon": entry.charge.cost.epsilon,
                "delta": entry.charge.cost.delta,
                "round_mu_squared": entry.charge.cost.round_mu_squared,
                "rounds_held": entry.charge.rounds,
                "rounds_cut": entry.rounds_cut,
            }
            for entry in balance.charges
        ],
    }


def _print(balance: "Balance") -> None:
    budget = balance.budget
    say(
        f"Budget {balance.name!r}: epsilon {budget.epsilon:g}, delta {budget.delta:g}, rule "
        f"{budget.rule}. Spent or reserved: epsilon {round_up(balance.spent_epsilon)}, delta "
        f"{round_up(balance.spent_delta)}."
    )
    rows = [
        (
            entry.task_name,
            entry.task_id.hex()[:8],
            entry.state,
            round_up(entry.charge.cost.epsilon),
            round_up(entry.charge.cost.delta),
            str(entry.charge.rounds),
            str(entry.rounds_cut),
        )
        for entry in balance.charges
    ]
    if rows:
        print_table(("task", "id", "charge", "epsilon", "delta", "rounds held", "cut"), rows)
