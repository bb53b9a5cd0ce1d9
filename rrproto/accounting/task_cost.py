"""What a task costs. The planner, the analyzer and the shuffler all compute it here."""

from collections.abc import Sequence

from rrproto.accounting import one_of, shuffled_epsilon
from rrproto.accounting.budgets import Cost, Rule
from rrproto.accounting.gaussian import ROUND_TAU, round_mu_squared
from rrproto.mechanisms.description import Randomizer
from rrproto.protocol.release import Privacy
from rrproto.protocol.task import Terms
from rrproto.questions.questionnaire import Questionnaire


def randomizers(questionnaire: Questionnaire) -> tuple[Randomizer, ...]:
    """Describe each sub-batch of a round."""
    each = tuple(mechanism.describe() for mechanism in questionnaire.mechanisms)
    return (one_of(each),) if questionnaire.picks else each


def task_epsilon(terms: Terms) -> float:
    """Return the proven epsilon of all rounds, at the promised delta and the smallest batch."""
    return _epsilon(terms, terms.honest_clients, terms.schedule.rounds)


def task_privacy(terms: Terms) -> Privacy:
    """Return what a plan or a release may claim, while every round is as large as promised."""
    # Rule 11: no figure uses a round's real size, which a source can pad with forged users.
    promise, rounds = terms.promise, terms.schedule.rounds
    against_shuffler = promise.epsilon
    if promise.sample_rate < 1:
        against_shuffler = _epsilon(terms, terms.honest_clients, rounds, sample_known=True)
    privacy: Privacy = {
        "epsilon": promise.epsilon,
        "delta": promise.delta,
        "epsilon_against_shuffler": max(against_shuffler, promise.epsilon),
        "round_epsilon": _epsilon(terms, terms.honest_clients, 1),
        "honest_clients": terms.honest_clients,
        "promise_met": True,
        "local_epsilon": terms.questionnaire.local_epsilon,
        "local_epsilon_total": terms.local_epsilon_total,
    }
    if promise.publish_epsilon is not None:
        # Pure epsilons add up (Dwork and Roth 2014, theorem 3.14).
        total = promise.publish_epsilon * rounds
        privacy["publish_epsilon"] = promise.publish_epsilon
        privacy["publish_epsilon_total"] = total
        # The shuffler sees only releases, and this noise holds whatever it knows of the batch.
        privacy["epsilon_against_shuffler"] = max(min(against_shuffler, total), promise.epsilon)
    return privacy


def round_privacy(terms: Terms, honest: int, earlier: Sequence[int]) -> Privacy:
    """Return a round's figures, given its honest clients and those of the withheld rounds so far.

    A round that is short of the promised size is withheld, but the analyzer has opened it.
    """
    privacy = task_privacy(terms)
    # The protected client is always there.
    short = [max(clients, 1) for clients in (honest, *earlier) if clients < terms.honest_clients]
    if not short:
        return privacy
    all_that_small = _epsilon(terms, min(short), terms.schedule.rounds)
    those_unshuffled = terms.promise.epsilon + len(short) * terms.questionnaire.local_epsilon
    privacy["epsilon"] = max(min(all_that_small, those_unshuffled), terms.promise.epsilon)
    privacy["promise_met"] = False
    if honest < terms.honest_clients:
        privacy["honest_clients"] = honest
        privacy["round_epsilon"] = _epsilon(terms, short[0], 1)
    return privacy


def task_cost(terms: Terms, rule: Rule) -> Cost:
    """Return what a budget with this rule is charged. It does not check the promise."""
    promise = terms.promise
    if rule == "sum":
        return Cost(promise.epsilon, promise.delta)
    mu_squared = round_mu_squared(
        randomizers(terms.questionnaire), terms.honest_clients, promise.sample_rate
    )
    return Cost(promise.epsilon, promise.delta, mu_squared, ROUND_TAU)


def _epsilon(terms: Terms, clients: int, rounds: int, *, sample_known: bool = False) -> float:
    return shuffled_epsilon(
        randomizers(terms.questionnaire),
        clients=clients,
        delta=terms.promise.delta,
        rounds=rounds,
        sample_rate=terms.promise.sample_rate,
        sample_known=sample_known,
    ).epsilon
