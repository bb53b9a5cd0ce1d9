import math

import numpy as np
import pytest

from rrproto.errors import InputError
from rrproto.mechanisms import MatrixResponse, designs


def test_the_forced_response_survey_of_blair_imai_and_zhou():
    no, yes = designs.debias(designs.forced(2 / 3, 1 / 6, 1 / 6), [1604, 831], ["false", "true"])
    assert yes["share"] == pytest.approx(0.261910, abs=5e-7)
    assert yes["stderr"] == pytest.approx(0.014413, abs=5e-7)
    assert yes["count"] == pytest.approx(2435 * yes["share"])
    assert (yes["low"], yes["high"]) == pytest.approx((0.234, 0.290), abs=1e-3)
    assert (no["value"], no["share"]) == ("false", pytest.approx(1 - yes["share"]))


@pytest.mark.parametrize(
    ("design", "yes_if_no", "yes_if_yes"),
    [
        (designs.warner(0.7), 0.3, 0.7),
        (designs.warner(0.2), 0.8, 0.2),
        (designs.coin(), 0.25, 0.75),
        (designs.forced(0.7, 0.2, 0.1), 0.2, 0.9),
        (designs.forced(0.75, 0.25, 0), 0.25, 1),
        (designs.unrelated(0.6, 0.25), 0.1, 0.7),
    ],
)
def test_each_design_inverts_its_own_rates(design, yes_if_no, yes_if_yes):
    assert design[:, 1] == pytest.approx([yes_if_no, yes_if_yes])
    rate = 0.7 * yes_if_no + 0.3 * yes_if_yes
    count = round(1000 * rate)
    _, yes = designs.debias(design, [1000 - count, count], ["no", "yes"])
    assert yes["share"] == pytest.approx(0.3)
    stderr = math.sqrt(rate * (1 - rate) / 1000) / abs(yes_if_yes - yes_if_no)
    assert yes["stderr"] == pytest.approx(stderr)


def test_intervals_cover_the_population_under_an_uneven_matrix():
    design = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.05, 0.15, 0.8]])
    truth = np.array([0.02, 0.38, 0.6])
    hits = [
        [row["low"] <= share <= row["high"] for row, share in zip(rows, truth, strict=True)]
        for counts in np.random.default_rng(0).multinomial(400, truth @ design, size=600)
        for rows in [designs.debias(design, counts, "abc")]
    ]
    assert 0.935 < np.mean(hits) < 0.97


def test_an_impossible_rate_gives_a_negative_share_and_a_valid_adjusted_one():
    _, yes = designs.debias(designs.warner(0.75), [90, 10], ["no", "yes"])
    assert yes["low"] < yes["share"] == pytest.approx(-0.3)
    assert yes["adjusted"] == 0


def test_local_epsilon():
    assert designs.local_epsilon(designs.krr(4, 0.5)) == pytest.approx(math.log(3))
    assert designs.local_epsilon(designs.forced(0.7, 0.2, 0.1)) == pytest.approx(math.log(8))
    assert designs.local_epsilon(designs.forced(0.75, 0.25, 0)) == math.inf


def test_sums_may_miss_by_a_millionth():
    assert designs.forced(0.666667, 0.166667, 0.166667).sum(axis=1) == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: designs.warner(0.5), "nothing can be estimated"),
        (lambda: designs.warner(math.nan), "p_truth"),
        (lambda: designs.coin(0), "nothing can be estimated"),
        (lambda: designs.unrelated(0.5, 1.5), "p_yes"),
        (lambda: designs.forced(0.5, 0.2, 0.2), "sum to 1"),
        (lambda: designs.krr(10**9, 0.5), "number of values"),
        (lambda: designs.debias(designs.coin(), [0, 0], "ab"), "at least one"),
        (lambda: designs.debias(designs.coin(), [-1, 5], "ab"), "whole numbers"),
        (lambda: designs.debias(designs.coin(), [1, 2, 3], "abc"), "for 2 values"),
        (lambda: MatrixResponse.from_probabilities(np.eye(2)), "infinite"),
        (lambda: MatrixResponse.from_probabilities([[0.5, 0.5], [1]]), "one length"),
        (lambda: MatrixResponse.from_probabilities([[0.5, 0.5]]), "square"),
        (lambda: MatrixResponse.from_probabilities([[0.7, 0.3], [0.3, 0.6]]), "row 2"),
        (lambda: MatrixResponse.from_probabilities([[math.nan, 1], [0.3, 0.7]]), "probability"),
    ],
)
def test_bad_designs_are_explained(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
