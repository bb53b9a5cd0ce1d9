"""The planner's advice in the terminal."""

from rrproto.planning.advice import Advice, BlankCost
from rrproto.planning.limits_of_error import Limit
from rrproto.presentation.words import printable
from rrproto_cli.output.terminal import say

_QUESTIONS_SHOWN = 4
_LIMITS: dict[Limit, str] = {
    "promise": "the promise",
    "local_ceiling": "the ceiling on the local epsilon",
    "one_question_each": "asking each client only one question",
    "max_decoys": "max_decoys",
    "probabilities": "the given probabilities",
    "sample_rate": "sample_rate",
    "publish_epsilon": "the noise of publish_epsilon",
    "permanent_epsilon": "permanent noise",
}


def print_advice(advice: Advice) -> None:
    say(f"\nThe error is limited most by {_LIMITS[advice['limit']]}.")
    for alternative in advice["alternatives"]:
        say(f"With {alternative['change']}, it would be {_errors(alternative['expected_rmse'])}.")
    costs: dict[str, list[str]] = {}
    for cost in advice["blanks"]:
        costs.setdefault(_blank_cost(cost), []).append(printable(cost["name"]))
    for text, names in costs.items():
        say(f"{', '.join(names)}: {text}")


def _errors(errors: dict[str, float]) -> str:
    figures = {printable(name): f"{error:.3g}" for name, error in errors.items()}
    if len(set(figures.values())) == 1:
        return next(iter(figures.values()))
    shown = [f"{figure} for {name}" for name, figure in figures.items()][:_QUESTIONS_SHOWN]
    return ", ".join(shown) + (", ..." if len(figures) > _QUESTIONS_SHOWN else "")


def _blank_cost(cost: BlankCost) -> str:
    text = f'the places for "no answer" and `other` change the error by {cost["factor"] - 1:+z.0%}'
    if "rare_factor" in cost:
        text += f", and that of a rare answer by {cost['rare_factor'] - 1:+z.0%}"
    return text + "."
