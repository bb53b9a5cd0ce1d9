"""The accountant's inverse: how little local noise keeps a promise."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from rrproto.accounting.accountant import check_setting, shuffled_epsilon, sub_batches
from rrproto.accounting.search import LEAST_EPSILON, last_passing
from rrproto.errors import InputError
from rrproto.mechanisms.description import BinaryResponse, Randomizer

# The search ends once this share of the promise, or of the local epsilon, is all that is left.
_CLOSE_ENOUGH = 3e-4


def largest_local_epsilon(
    describe: Callable[[float], Randomizer | Sequence[Randomizer]],
    *,
    epsilon: float,
    delta: float,
    clients: int,
    rounds: int = 1,
    sample_rate: float = 1.0,
    ceiling: float,
) -> float:
    """Return about the largest argument of `describe`, up to `ceiling`, that keeps the promise.

    The result is one at which `shuffled_epsilon` was seen to be at most `epsilon`, so `describe`
    may be a step function. Raises InputError for a bad argument, or if no local epsilon will do.
    """
    check_setting(clients, delta, rounds, sample_rate)
    if not 0 < epsilon < math.inf:
        raise InputError("epsilon must be a finite number above 0")
    if not 0 < ceiling < math.inf:
        raise InputError("the largest local epsilon must be a finite number above 0")
    bits = [
        (part.bit_epsilon, part.bits)
        if isinstance(part, BinaryResponse)
        else (part.local_epsilon, 1)
        for part in sub_batches(describe(ceiling))
    ]
    # One part's share of the argument, which is small where many parts divide it.
    share = max(max(each for each, _ in bits) / ceiling, LEAST_EPSILON)
    top = _to_level(ceiling * share)
    parts = rounds * sum(copies for _, copies in bits)
    # This low, the promise should hold without any shuffle.
    bottom = min(top, _to_level(min(LEAST_EPSILON * share, epsilon / parts / 2)))

    def local_epsilon(level: float) -> float:
        return ceiling if level >= top else min(ceiling, _from_level(level) / share)

    @cache
    def excess(level: float) -> float:
        bound = shuffled_epsilon(
            describe(local_epsilon(level)),
            clients=clients,
            delta=delta,
            rounds=rounds,
            sample_rate=sample_rate,
        )
        if epsilon * (1 - _CLOSE_ENOUGH) <= bound.epsilon <= epsilon:
            return 0.0
        ratio = max(math.log(max(bound.epsilon, LEAST_EPSILON**2)) - math.log(epsilon), -3.0)
        return max(ratio, 1e-12) if bound.epsilon > epsilon else min(ratio, 0.0)

    # A first guess takes each part for a Gaussian mechanism with μ = e^level·√(2·rate/clients).
    z = math.sqrt(-1.3 * math.log(delta))
    mu = epsilon / (z / 2 + math.sqrt(z**2 / 4 + epsilon / 2))  # solves ε = μz + μ²/2
    guess = math.log(max(mu, LEAST_EPSILON) * math.sqrt(clients / sample_rate / parts / 2))
    return local_epsilon(_highest_level(excess, guess, bottom, top))


def _highest_level(
    excess: Callable[[float], float], guess: float, bottom: float, top: float
) -> float:
    """Step from the guess, ever more boldly, until the answer is hit or bracketed."""
    level = min(max(guess, bottom), top)
    boldness = 1.05
    while (miss := excess(level)) != 0:
        following = level - math.copysign(max(abs(miss), _CLOSE_ENOUGH), miss) * boldness
        following = min(max(following, bottom), top)
        if following == level:
            if miss < 0:
                break
            raise InputError("no local epsilon keeps this promise; raise epsilon or delta")
        if miss < 0 < excess(following):
            return last_passing(excess, level, following, _CLOSE_ENOUGH)
        if excess(following) < 0 < miss:
            return last_passing(excess, following, level, _CLOSE_ENOUGH)
        level, boldness = following, boldness * 2
    return level


def _to_level(local_epsilon: float) -> float:
    """Return log(2·sinh(ε/2)), in which the log of the shuffled epsilon has a slope near 1."""
    local_epsilon = max(local_epsilon, 1e-300)
    return local_epsilon / 2 + math.log(-math.expm1(-local_epsilon))


def _from_level(level: float) -> float:
    return 2 * level if level > 20 else 2 * math.asinh(math.exp(level) / 2)
