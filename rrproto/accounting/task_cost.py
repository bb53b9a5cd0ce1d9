"""What a task costs. The planner, the analyzer and the shuffler all compute it here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rrproto.accounting import one_of, shuffled_epsilon
from rrproto.accounting.budgets import Cost, Rule
from rrproto.accounting.cover import round_cover
from rrproto.accounting.decoys import decoy_epsilon, decoy_mu_squared
from rrproto.accounting.gaussian import ROUND_TAU, gaussian_epsilon, round_mu_squared
from rrproto.accounting.windows import Allowance, total_to_date, window_allowance
from rrproto.errors import InputError
from rrproto.mechanisms.description import Randomizer
from rrproto.protocol.durations import periods_in
from rrproto.protocol.release import Privacy
from rrproto.protocol.task import Terms
from rrproto.questions.questionnaire import Questionnaire


@dataclass(frozen=True, kw_only=True)
class History:
    """What came before one round of a standing task."""

    # Each allowance and how many windows in a row had it, from the first window to this one.
    windows: Sequence[tuple[Allowance, int]]
    first_delta: float
    # The largest local epsilon of the revisions that have had a round in this window.
    local_epsilon: float = 0.0
    # The summed local epsilons of earlier rounds that were opened with too few valid reports.
    short_in_window: float = 0.0
    short_to_date: float = 0.0


def randomizers(questionnaire: Questionnaire) -> tuple[Randomizer, ...]:
    """Describe each sub-batch of a round."""
    each = tuple(mechanism.describe() for mechanism in questionnaire.mechanisms)
    return (one_of(each),) if questionnaire.picks else each


def task_epsilon(terms: Terms) -> float:
    """Return the proven epsilon of all rounds, or of a window's, at the promised delta.

    Without decoys it is for the smallest batch. With them it may be infinite.
    """
    if terms.promise.per is None:
        return _epsilon(terms, terms.honest_clients, terms.schedule.rounds)
    allowance, mu_squared = allowance_of(terms), round_mu_squared_of(terms)
    if mu_squared == math.inf:
        return math.inf
    mu = math.sqrt(mu_squared * allowance.rounds) * (1 + 1e-15)
    return gaussian_epsilon(mu, terms.promise.delta - allowance.tau)


def round_mu_squared_of(terms: Terms) -> float:
    """Return what one round costs a Gaussian filter, at a τ of ROUND_TAU. It may be infinite."""
    if terms.decoys:
        return decoy_mu_squared(round_cover(terms))
    each = randomizers(terms.questionnaire)
    return round_mu_squared(each, terms.honest_clients, terms.promise.sample_rate)


def allowance_of(terms: Terms) -> Allowance:
    """Return what each window of a standing task may spend."""
    promise = terms.promise
    assert promise.per
    rounds = periods_in(promise.per, terms.schedule.period)
    return window_allowance(promise.epsilon, promise.delta, rounds)


def task_privacy(terms: Terms) -> Privacy:
    """Return what a plan or a release may claim, while every round is as large as promised."""
    return _privacy(terms, terms.local_epsilon_total)


def _privacy(terms: Terms, local_total: float) -> Privacy:
    # Rule 11: no figure uses a round's real size, which a source can pad with forged users.
    promise, rounds = terms.promise, terms.schedule.rounds
    against_shuffler = promise.epsilon
    if promise.decoys == "shuffler" or (promise.per and promise.sample_rate < 1):
        # It knows its own decoys, or whom it kept. Local epsilons add up, whatever is revised.
        against_shuffler = local_total
    elif promise.sample_rate < 1:
        against_shuffler = _epsilon(terms, terms.honest_clients, rounds, sample_known=True)
    privacy: Privacy = {
        "epsilon": promise.epsilon,
        "delta": promise.delta,
        "epsilon_against_shuffler": max(against_shuffler, promise.epsilon),
        "decoys": promise.decoys,
        "round_epsilon": _epsilon(terms, terms.honest_clients, 1),
        "promise_met": True,
        "local_epsilon": terms.questionnaire.local_epsilon,
        "local_epsilon_total": local_total,
    }
    if not terms.decoys:
        privacy["honest_clients"] = terms.honest_clients
    if promise.per:
        privacy["per"] = str(promise.per)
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
    if not short or terms.decoys:
        return privacy
    all_that_small = _epsilon(terms, min(short), terms.schedule.rounds)
    those_unshuffled = terms.promise.epsilon + len(short) * terms.questionnaire.local_epsilon
    privacy["epsilon"] = max(min(all_that_small, those_unshuffled), terms.promise.epsilon)
    privacy["promise_met"] = False
    if honest < terms.honest_clients:
        privacy["honest_clients"] = honest
        privacy["round_epsilon"] = _epsilon(terms, short[0], 1)
    return privacy


def standing_privacy(terms: Terms, honest: int, history: History) -> Privacy:
    """Return the figures of a standing task's round, given its honest clients."""
    promise, local_epsilon = terms.promise, terms.questionnaire.local_epsilon
    privacy = _privacy(terms, max(local_epsilon, history.local_epsilon) * terms.schedule.rounds)
    short = 0.0
    if honest < terms.honest_clients and not terms.decoys:
        short = local_epsilon
        privacy["honest_clients"] = honest
        privacy["round_epsilon"] = _epsilon(terms, max(honest, 1), 1)
    # A short round hid nobody, so it costs its local epsilon on top of the filter.
    if short + history.short_in_window:
        privacy["epsilon"] += short + history.short_in_window
        privacy["promise_met"] = False
    epsilon, delta = promise.epsilon, promise.delta
    if sum(count for _, count in history.windows) > 1:
        changed = len({allowance for allowance, _ in history.windows}) > 1
        epsilon, delta = total_to_date(
            history.windows, history.first_delta, promise_changed=changed
        )
    privacy["epsilon_to_date"] = epsilon + short + history.short_to_date
    privacy["delta_to_date"] = delta
    return privacy


def task_cost(terms: Terms, rule: Rule) -> Cost:
    """Return what a budget with this rule is charged. It does not check the promise.

    A standing task's window is charged whole, as if it were one round.
    """
    promise = terms.promise
    if rule == "sum":
        return Cost(promise.epsilon, promise.delta)
    if promise.per:
        allowance = allowance_of(terms)
        return Cost(promise.epsilon, promise.delta, allowance.mu_squared, allowance.tau)
    mu_squared = round_mu_squared_of(terms)
    if mu_squared == math.inf:
        raise InputError("its tables of decoys are too short for a gaussian budget")
    return Cost(promise.epsilon, promise.delta, mu_squared, ROUND_TAU)


def _epsilon(terms: Terms, clients: int, rounds: int, *, sample_known: bool = False) -> float:
    if terms.decoys:
        return decoy_epsilon(round_cover(terms), delta=terms.promise.delta, rounds=rounds)
    return shuffled_epsilon(
        randomizers(terms.questionnaire),
        clients=clients,
        delta=terms.promise.delta,
        rounds=rounds,
        sample_rate=terms.promise.sample_rate,
        sample_known=sample_known,
    ).epsilon
