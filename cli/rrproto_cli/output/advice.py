"""What would change a plan's error, and at what price, in the terminal."""

from rrproto.planning.advice import Advice, BlankCost
from rrproto.planning.alternatives import Alternative
from rrproto.planning.limits_of_error import Limit
from rrproto.presentation.words import printable
from rrproto.protocol.task import Terms
from rrproto.rounding import round_up
from rrproto_cli.output.terminal import say

_LIMITS: dict[Limit, str] = {
    "promise": "the promise",
    "local_ceiling": "the ceiling on the local epsilon",
    "one_question_each": "asking each client only some of the questions",
    "max_decoys": "max_decoys",
    "probabilities": "the given probabilities",
    "sample_rate": "sample_rate",
    "publish_epsilon": "the noise of publish_epsilon",
    "permanent_epsilon": "permanent noise",
}
# By how a change begins.
_PRICES = {
    'decoys = "shuffler"': " A shuffler that cheats could then defeat the promise.",
    "max_decoys": " The shuffler's own max_decoys must allow it.",
}


def print_advice(advice: Advice, terms: Terms) -> None:
    say(f"\nThe error is limited most by {_LIMITS[advice['limit']]}.")
    higher = advice["higher_ceiling"]
    for each in advice["alternatives"]:
        prices = (price for start, price in _PRICES.items() if each["change"].startswith(start))
        price = _price_of_ceiling(each, terms) if each == higher else "".join(prices)
        say(f"With {each['change']}, {_effect(each)}.{price}")
    if higher and higher not in advice["alternatives"]:
        say(f"A higher ceiling gains little or nothing: {higher['change']} was tried.")
    if rare := advice["for_rare_answers"]:
        say(f"For answers known to be rare, {rare['change']} is better: {_effect(rare)}.")
    if common := advice["for_common_answers"]:
        say(f"For common answers, asking {common['change']} is better: {_effect(common)}.")
    if decoys := advice["with_decoys"]:
        say(f"With {decoys['change']}, which forged users do not defeat, {_effect(decoys)}.")
    costs: dict[str, list[str]] = {}
    for cost in advice["blanks"]:
        if text := _blank_cost(cost):
            costs.setdefault(text, []).append(printable(cost["name"]))
    for text, names in costs.items():
        say(f"{', '.join(names)}: {text}")


def _effect(alternative: Alternative) -> str:
    even, rare = _change(alternative["factor"]), _change(alternative["rare_factor"])
    if len(errors := list(alternative["expected_rmse"].values())) == 1:
        even += f", to {errors[0]:.3g}"
    return f"the error changes by {even} ({rare} if rare)"


def _price_of_ceiling(higher: Alternative, terms: Terms) -> str:
    now = terms.questionnaire.local_epsilon
    left = f"{round_up(higher['local_epsilon'])} a round in place of {round_up(now)}"
    if terms.schedule.rounds > 1:
        scope = "a window" if terms.promise.per else "in all"
        left += f", and {round_up(higher['local_epsilon_total'])} {scope}"
    promise = ""
    if higher["epsilon"] > terms.promise.epsilon:
        promise = f" The promise would be epsilon {round_up(higher['epsilon'])}."
    return (
        f"{promise} Services that collude would be held only to a local epsilon of {left}. Raise "
        "it in apps too, which pin this file's ceiling, and in the shuffler's max_local_epsilon."
    )


def _blank_cost(cost: BlankCost) -> str | None:
    even, rare = _change(cost["factor"]), _change(cost.get("rare_factor", cost["factor"]))
    if even == rare == _change(1):
        return None
    return (
        "allowing for absent and unlisted answers (`optional`, `other`) changes the error by "
        f"{even} ({rare} if rare)."
    )


def _change(factor: float) -> str:
    return f"{factor - 1:+z.0%}"
