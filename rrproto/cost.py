"""What a task costs. The planner, the analyzer and the shuffler all compute it here."""

from rrproto.accounting import one_of, shuffled_epsilon
from rrproto.accounting.budgets import Cost, Rule
from rrproto.accounting.gaussian import ROUND_TAU, round_mu_squared
from rrproto.atoms import Randomizer
from rrproto.limits import MAX_CLIENTS
from rrproto.questions.questionnaire import Questionnaire
from rrproto.task import Terms


def randomizers(questionnaire: Questionnaire) -> tuple[Randomizer, ...]:
    """Describe each sub-batch of a round."""
    each = tuple(mechanism.describe() for mechanism in questionnaire.mechanisms)
    return (one_of(each),) if questionnaire.picks else each


def task_epsilon(terms: Terms) -> float:
    """Return the proven epsilon of all rounds, at the promised delta and the smallest batch."""
    return _epsilon(terms, terms.honest_clients, terms.schedule.rounds)


def round_epsilon(terms: Terms, clients: int) -> float:
    """Return the proven epsilon of one round with this many honest clients, before sampling."""
    # More clients only help, and the protected one is always there.
    return _epsilon(terms, min(max(clients, 1), MAX_CLIENTS), 1)


def task_cost(terms: Terms, rule: Rule) -> Cost:
    """Return what a budget with this rule is charged. It does not check the promise."""
    promise = terms.promise
    if rule == "sum":
        return Cost(promise.epsilon, promise.delta)
    mu_squared = round_mu_squared(
        randomizers(terms.questionnaire), terms.honest_clients, promise.sample_rate
    )
    return Cost(promise.epsilon, promise.delta, mu_squared, ROUND_TAU)


def _epsilon(terms: Terms, clients: int, rounds: int) -> float:
    return shuffled_epsilon(
        randomizers(terms.questionnaire),
        clients=clients,
        delta=terms.promise.delta,
        rounds=rounds,
        sample_rate=terms.promise.sample_rate,
    ).epsilon
