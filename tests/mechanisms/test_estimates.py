"""Decoding, variances, intervals and the choice of mechanism, against independent calculations."""

import math

import numpy as np
import pytest
from scipy import stats

from rrproto.estimation.frequencies import debias, share_variance, support_of, tally_array
from rrproto.estimation.intervals import score_interval
from rrproto.estimation.shrinkage import project
from rrproto.estimation.window_response import window_values, worst_variance
from rrproto.mechanisms import WindowResponse as PublicWindow
from rrproto.mechanisms import designs, frequency_mechanism
from rrproto.planning.mechanism_choice import frequency_candidates
from rrproto.protocol.release import Z_95
from rrproto.randomizing.affine import AffineSubset
from rrproto.randomizing.description import Blanket, UnknownRandomizer
from rrproto.randomizing.hashing import LocalHashing
from rrproto.randomizing.krr import KaryResponse
from rrproto.randomizing.matrix import MatrixResponse
from rrproto.randomizing.scatter import scatter
from rrproto.randomizing.subset import SubsetSelection
from rrproto.randomizing.unary import OptimizedUnary, SymmetricUnary
from rrproto.randomizing.window_response import WindowResponse
from rrproto.seeded import SeededRandomness
from tests.mechanisms.cases_frequencies import SIXTEENTHS, WEIGHT
from tests.mechanisms.contract import exact_distribution


def each_report(mechanism, one_input):
    """Return the chance of each possible report, and the report as a batch of its own."""
    distribution = exact_distribution(mechanism, np.array([one_input]))
    batches = [np.frombuffer(report, dtype=np.uint8)[None] for report in distribution]
    return np.array(list(distribution.values()), dtype=float), batches


@pytest.mark.parametrize(
    "mechanism",
    [
        KaryResponse(2, WEIGHT),
        KaryResponse(5, WEIGHT),
        SubsetSelection(5, 2, WEIGHT),
        AffineSubset(7, 7, 3, WEIGHT),
        OptimizedUnary(4, WEIGHT),
        SymmetricUnary(3, WEIGHT),
        MatrixResponse.from_probabilities(SIXTEENTHS),
    ],
    ids=lambda mechanism: mechanism.name,
)
def test_exact_mean_and_variance_of_one_report(mechanism):
    errors = []
    for value, truth in enumerate(np.eye(mechanism.cells)):
        chances, batches = each_report(mechanism, value)
        shares = np.array([tally_array(mechanism, batch).shares for batch in batches])
        assert chances @ shares == pytest.approx(truth, abs=1e-12)
        errors.append(chances @ (shares - truth) ** 2)
    assert np.mean(errors) == pytest.approx(share_variance(mechanism, 1, mechanism.cells))


@pytest.mark.parametrize(("epsilon", "target"), [(1, 4.7), (4, 0.165), (6, 0.036), (8, 0.009)])
def test_worst_variance_of_the_mean(epsilon, target):
    window = PublicWindow.for_epsilon(epsilon).core
    outputs = (2 * window_values(window) - 1) / support_of(window).signal
    variances = []
    # The variance falls towards the middle. Following the draws of many levels is slow.
    inner = [*np.linspace(-1, -1 + 2 / (window.levels - 1), 5), 0.0] if epsilon <= 4 else []
    for number in [-1.0, *inner]:
        chances, batches = each_report(window, number)
        sent = outputs[[batch[0, 0] for batch in batches]]
        assert chances @ sent == pytest.approx(number, abs=1e-8)
        variances.append(chances @ (sent - number) ** 2)
    assert max(variances) <= worst_variance(window) * (1 + 1e-6) <= target
    assert max(variances) == pytest.approx(worst_variance(window), rel=0.01)


def test_duchis_mechanism_has_its_known_variance():
    known = ((math.e + 1) / (math.e - 1)) ** 2
    assert worst_variance(WindowResponse.with_shape(1, 2, 1)) == pytest.approx(known)


@pytest.mark.parametrize("size", [2, 3, 5, 16, 64, 65, 90, 114, 500, 1416, 65_536, 10**6])
def test_auto_is_near_optimal_subset_selection(size):
    subset = np.arange(1, size // 2 + 1)
    for epsilon in np.arange(1, 9.1, 0.5).tolist():
        own = subset / (subset + (size - subset) * math.exp(-epsilon))
        other = (subset - own) / (size - 1)
        each = (own * (1 - own) + (size - 1) * other * (1 - other)) / (own - other) ** 2 / size
        candidates = frequency_candidates(size, epsilon)
        assert share_variance(candidates[0], 1, size) <= 1.05 * each.min()
        assert len(candidates) <= 8
        assert all(mechanism.width <= 8 for mechanism in candidates)
        assert all(epsilon - 1e-3 < mechanism.local_epsilon <= epsilon for mechanism in candidates)


@pytest.mark.parametrize(("size", "target"), [(1024, 2.2e-7), (65_536, 8e-9)])
def test_adjusted_beats_projection_on_a_long_tail(size, target):
    mechanism, weights, errors = frequency_mechanism(size, 4), np.arange(1, size + 1) ** -1.1, []
    for seed in range(5):
        values = np.random.default_rng(seed).choice(size, 10**5, p=weights / weights.sum())
        truth = np.bincount(values, minlength=size) / len(values)
        tally = mechanism.tally(mechanism.randomize(values, SeededRandomness(100 + seed)))
        assert tally.adjusted.min() >= 0
        assert tally.adjusted.sum() == pytest.approx(1)
        errors.append(((np.array([tally.adjusted, project(tally.shares)]) - truth) ** 2).mean(1))
    adjusted, projected = np.mean(errors, axis=0)
    assert adjusted <= min(target, 0.8 * projected)


def test_projection_is_the_nearest_point_of_the_simplex():
    assert project(np.array([0.8, -0.2, 0.4])) == pytest.approx([0.7, 0, 0.3])
    assert project(np.array([0.25, 0.75])) == pytest.approx([0.25, 0.75])


def test_without_a_correction_the_interval_is_wilsons():
    yes = np.array([0, 3, 20, 40])
    low, high = score_interval(yes / 40, np.ones(4), lambda t: np.full(4, t * (1 - t) / 40), 0.0)
    for count, *ends in zip(yes, low, high, strict=True):
        assert ends == pytest.approx([*stats.binomtest(count, 40).proportion_ci(method="wilson")])


def test_a_ratios_ends_are_where_the_score_test_rejects():
    def variance(ratio):
        return np.array([1e-4 + 3e-4 * ratio**2])

    for end in score_interval(np.array([0.1]), np.array([0.25]), variance, 0.0):
        assert abs(0.1 - 0.25 * end) == pytest.approx(Z_95 * np.sqrt(variance(end[0])))


@pytest.mark.parametrize("epsilon", [1, 5, 7, 9])
@pytest.mark.parametrize("size", [2, 16])
def test_exact_coverage_of_a_share(size, epsilon):
    mechanism = KaryResponse.for_epsilon(size, epsilon)
    own, other = support_of(mechanism)[:2]
    for clients, holders in [(500, 0), (500, 1), (500, 150), (3000, 5), (3000, 900), (3000, 3000)]:
        chances = np.convolve(
            stats.binom.pmf(np.arange(holders + 1), holders, own),
            stats.binom.pmf(np.arange(clients - holders + 1), clients - holders, other),
        )
        covered = 0
        for count in np.flatnonzero(chances > 1e-4):
            counts = np.array([count, clients - count] + [0] * (size - 2))
            found = debias(mechanism, counts, clients, clients, 0.0).each()
            covered += chances[count] * (found.low[0] <= holders / clients <= found.high[0])
        assert covered >= 0.935
        # With fewer stray reports than this, coverage can only move in steps of several points.
        if holders * own * (1 - own) + (clients - holders) * other * (1 - other) > 3.5**2:
            assert covered <= 0.97


@pytest.mark.parametrize(
    "mechanism",
    [AffineSubset.with_shape(4, 1024, 18), LocalHashing.with_shape(4, 1024, 6)],
    ids=lambda mechanism: mechanism.name,
)
def test_the_total_of_neighbouring_cells_has_the_stated_variance(mechanism):
    randomness, cells = SeededRandomness(0), np.arange(1024)
    runs = [
        tally_array(mechanism, mechanism.randomize(cells[:1000] % 20, randomness)).within(
            cells.reshape(1, 16, 64), cells[None]
        )
        for _ in range(400)
    ]
    scores = [(run.estimate[0, 0] - 1) / run.stderr[0, 0] for run in runs]
    assert np.var(scores) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("size", [2, 3, 5, 67, 1024, 1025, 65_537])
def test_scatter_is_a_permutation(size):
    assert np.array_equal(np.sort(scatter(np.arange(size), size)), np.arange(size))


def test_a_matrix_with_many_distinct_pairs_is_an_unknown_randomizer():
    rows = np.eye(7) + np.random.default_rng(0).random((7, 7))
    uneven = MatrixResponse.from_probabilities(rows / rows.sum(axis=1, keepdims=True))
    assert uneven.describe() == UnknownRandomizer(uneven.local_epsilon)
    even = MatrixResponse.from_probabilities(designs.krr(33, 0.5)).describe()
    assert isinstance(even, Blanket)
    assert len(even.pairs) == 1
