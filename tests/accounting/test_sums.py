"""The transform's bound against exact sums, also where its settings make it loose."""

import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

from rrproto.accounting import sums
from rrproto.accounting.sums import Sum, Term

# Values, weights and copies.
CASES = {
    "one draw": [([-3, 2], [0.75, 0.25], 1)],
    "a lattice": [([-1, 1], [0.5, 0.5], 60)],
    "far in the tail": [([-1, 0.7], [0.99, 0.01], 80)],
    "nearly always zero": [([-2e6, 0, 1e6], [1e-9, 1 - 2e-9, 1e-9], 12)],
    "tiny values": [([-2e-9, 0, 1e-9], [0.25, 0.5, 0.25], 12)],
    "large values": [([-40, 40], [1e-17, 1], 30)],
    "weights short of 1": [([-0.3, 0.1], [0.3, 0.6], 25)],
    "unlike terms": [([-5, 0, 5], [0.001, 0.85, 0.149], 3), ([-0.01, 0.01], [0.49, 0.51], 20)],
}


def law_of(terms):
    """Return each value of the sum with its weight, in decimals."""
    law = [(Decimal(0), Decimal(1))]
    for values, weights, copies in terms:
        own = []
        for draws in itertools.combinations_with_replacement(range(len(values)), copies):
            orders = math.factorial(copies)
            for index in set(draws):
                orders //= math.factorial(draws.count(index))
            weight = orders * math.prod(Decimal(weights[index]) for index in draws)
            own.append((sum(Decimal(values[index]) for index in draws), weight))
        law = [(x + y, p * q) for x, p in law for y, q in own]
    return law


def exact_excesses(terms, pole, thresholds):
    with localcontext(prec=50):
        law = law_of(terms)
        return [
            sum(p * (1 - (x - s).exp() if pole else s - x) for s, p in law if s > x)
            for x in map(Decimal, thresholds)
        ]


def sum_of(terms, pole, max_frequencies):
    arrays = [Term(np.array(v, dtype=float), np.array(w, dtype=float), n) for v, w, n in terms]
    return Sum(arrays, pole, max_frequencies)


@pytest.mark.parametrize("pole", [0, 1])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("max_frequencies", "settings"),
    [
        (2_500, {}),
        (9, {}),
        (2_500, {"_CUTOFF": 0.05}),
        (2_500, {"_CUTOFF": 12.0, "_ALIAS_EXPONENT": 80.0}),
        (2_500, {"_ALIAS_EXPONENT": 0.5}),
    ],
    ids=["usual", "noise", "truncation", "rounding", "aliasing"],
)
def test_an_expansion_holds_at_every_threshold(monkeypatch, case, pole, max_frequencies, settings):
    for name, value in settings.items():
        monkeypatch.setattr(sums, name, value)
    terms = CASES[case]
    most = sum(max(values) * copies for values, _, copies in terms)
    thresholds = (most * np.array([0, 0.01, 0.1, 0.33, 0.5, 0.8, 0.99, 1, 7.7])).tolist()
    exact = exact_excesses(terms, pole, thresholds)
    total = sum_of(terms, pole, max_frequencies)
    for near in thresholds[::2]:
        expansion = total.expand(near)
        for threshold, excess in zip(thresholds, exact, strict=True):
            assert expansion.at(threshold) >= float(excess)


@pytest.mark.parametrize("pole", [0, 1])
@pytest.mark.parametrize("case", ["a lattice", "far in the tail", "unlike terms"])
def test_an_expansion_is_tight_at_its_own_threshold(case, pole):
    (exact,) = exact_excesses(CASES[case], pole, [2.5])
    assert 1 <= sum_of(CASES[case], pole, 40_000).expand(2.5).at(2.5) / float(exact) < 1.01
