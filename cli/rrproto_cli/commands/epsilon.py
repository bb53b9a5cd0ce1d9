"""`rrproto epsilon`: the accountant alone."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from rrproto.rounding import round_up
from rrproto_cli.output.terminal import JsonOption, print_json, say


def epsilon(
    mechanism: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="krr, oue, sue, subset, hashing, or generic for any randomizer."
        ),
    ],
    local_epsilon: Annotated[float, typer.Option(help="The epsilon of one report on its own.")],
    clients: Annotated[int, typer.Option(help="The honest clients in a round, before sampling.")],
    delta: Annotated[float, typer.Option(help="The delta of all rounds together.")],
    domain_size: Annotated[
        int | None, typer.Option(help="The number of possible answers; krr and subset need it.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="The rounds that each client reports in.")] = 1,
    sample_rate: Annotated[
        float, typer.Option(help="The chance that the shuffler keeps a report.")
    ] = 1.0,
    json: JsonOption = False,
) -> None:
    """Compute the proven epsilon of shuffled reports."""
    from rrproto.accounting import ideal_randomizer, shuffled_epsilon

    bound_for = partial(
        shuffled_epsilon,
        ideal_randomizer(mechanism, local_epsilon, domain_size),
        clients=clients,
        delta=delta,
        rounds=rounds,
        sample_rate=sample_rate,
    )
    bound = bound_for()
    against_shuffler = max(bound_for(sample_known=True).epsilon, bound.epsilon)
    if json:
        print_json({**asdict(bound), "epsilon_against_shuffler": against_shuffler})
        return
    over = f" over {rounds:,} rounds" if rounds > 1 else ""
    say(f"Epsilon {round_up(bound.epsilon)} at delta {delta}{over} (method: {bound.method}).")
    if against_shuffler > bound.epsilon:
        say(f"Against the shuffler, which knows whom it sampled: {round_up(against_shuffler)}.")
    local = f"the local epsilon of {round_up(bound.local_epsilon)}"
    if rounds > 1:
        local += f" a round, {round_up(bound.local_epsilon * rounds)} in all"
    if bound.method == "local":
        say(
            f"Shuffling gains nothing here: this is {local}. More clients or more noise would help."
        )
    else:
        say(f"With forged users, or if both services collude, what holds is {local}.")
