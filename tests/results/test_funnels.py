"""A funnel's shares and conversions. benchmarks/product_metrics.py runs these at full length."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import product_metrics as study
from rrproto.analysis.comparing import compare_groups, compare_rounds
from rrproto.analysis.rollups import roll_up
from rrproto.estimation.frequencies import debias, support_of
from rrproto.estimation.intervals import allow_for_luck, stands_out
from rrproto.estimation.questions.funnel import FunnelEstimator
from rrproto.planning import plan_task
from rrproto.planning.audit import audit
from rrproto.planning.forecast import question_forecasts
from rrproto.planning.simulation import Population, simulate
from rrproto.presentation.figures import all_figures, sections
from rrproto.presentation.spreadsheet import rows
from rrproto.protocol.release import Z_95
from rrproto.questions.funnel import FunnelQuestion
from rrproto.questions.question import Breakdown
from rrproto.randomizing.krr import KaryResponse
from rrproto.seeded import SeededRandomness
from tests.planning.tasks import BOOLEAN, OFF, read_task
from tests.questions.survey import truth
from tests.results import samples

STEPS = ("cart", "address", "paid")
VERSION, OS = Breakdown("version", ("old", "new")), Breakdown("os", ("a", "b"))


def funnel(steps=STEPS, by=()):
    return FunnelQuestion(name="q", column="q", steps=steps, by=by)


def release(question, people, seed=0, local_epsilon=4):
    """people[g][k] of group g came k steps. The counts of their reports are drawn directly."""
    mechanism = KaryResponse.for_epsilon(question.domain_size, local_epsilon)
    support, people = support_of(mechanism), np.ravel(people)
    chances = support.other + support.signal * np.eye(len(people))
    counts = np.random.default_rng(seed).multinomial(people, chances).sum(axis=0)
    total = int(people.sum())
    figures = FunnelEstimator(question)._figures(debias(mechanism, counts, total, total))
    head = {"name": "q", "type": "funnel", "mechanism": "krr", "reports": total}
    return samples.release(seed, [head | figures]) | {"reports": total}


def pooled(releases):
    return json.loads("".join(roll_up(releases).json_text()))["questions"][0]


def test_the_truth_counts_those_who_came_at_least_so_far():
    answers = [[], ["cart"], ["paid", "cart"], ["address", "cart"], list(STEPS)]
    figures = truth(funnel(), {"q": answers})
    assert [each["share"] for each in figures["estimates"]] == pytest.approx([0.8, 0.4, 0.2])
    assert [(e["step"], e["estimate"], e["count"]) for e in figures["conversions"]] == [
        ("address", pytest.approx(0.5), pytest.approx(4)),
        ("paid", pytest.approx(0.5), pytest.approx(2)),
    ]


@pytest.mark.parametrize("at_address", [80, 2_000])
def test_conversions_are_covered_however_few_reach_a_step(at_address):
    people = [20_000, 3_000, at_address * 19 // 20, at_address // 20]
    found = [release(funnel(), people, seed)["questions"][0] for seed in range(300)]
    supported = [e["conversions"][1] for e in found if "unsupported" not in e["conversions"][1]]
    assert 50 < len(supported) < 200 if at_address == 80 else len(supported) == 300
    assert np.mean([each["low"] <= 0.05 <= each["high"] for each in supported]) >= 0.93


def test_a_step_that_only_luck_supports_is_covered_too():
    # Two cells with a noise of 10 each: 19 people stopped, and 1 went on.
    stopped, went_on = np.random.default_rng(1).normal([[19], [1]], 10, (2, 10_000))
    plain, widened = [], []
    for part, whole in zip(went_on, stopped + went_on, strict=True):
        if stands_out(whole, 200**0.5, 0):
            reach = Z_95 * np.hypot(10 * 0.05, 10 * 0.95) / whole
            ends = part / whole - reach, part / whole + reach
            low, high = allow_for_luck(ends, part, whole, (100, -200, 200), 200, 0)
            plain.append(ends[0] <= 0.05 <= ends[1])
            widened.append(low <= 0.05 <= high)
    assert np.mean(plain) < 0.85
    assert np.mean(widened) >= 0.93


def test_like_versions_seldom_differ():
    rng, question, differs = np.random.default_rng(1), funnel(by=(VERSION,)), Counter()
    chances = np.outer([0.7, 0.3], [0.8, 0.1, 0.09, 0.01]).ravel()
    for seed in range(600):
        found = release(question, rng.multinomial(20_000, chances), seed, local_epsilon=3)
        for each in compare_groups([found], "q", study.VERSIONS)["differences"]:
            differs[each["statistic"], each["value"]] += each["p_value"] < 0.05
    assert len(differs) == 5
    assert 0.04 < differs.total() / 3_000 < 0.06
    assert max(differs.values()) / 600 < 0.075


def test_a_worse_step_is_found_in_one_breakdown_of_two():
    old, new = [6_000, 2_000, 400, 1_600], [6_000, 2_000, 700, 1_300]
    releases = [release(funnel(by=(VERSION, OS)), [old, old, new, new], at, 6) for at in range(2)]
    *_, address, paid = compare_groups(releases, "q", study.VERSIONS)["differences"]
    assert address["low"] < 0 < address["high"]
    assert paid["low"] < -0.15 < paid["high"] < 0
    rates = {each.key[:2]: each.estimate for each in all_figures(pooled(releases))}
    assert rates["conversion", "version=new"] == pytest.approx(0.65, abs=0.02)
    assert rates["conversion", ""] == pytest.approx(0.725, abs=0.02)
    counted = Counter(row[8] for row in rows(releases[:1]))
    assert (counted["conversion"], counted["marginal_conversion"]) == (10, 8)


def test_a_step_pools_only_while_the_steps_before_it_stay():
    before = release(funnel(), [5_000, 2_000, 1_000, 2_000])
    longer = funnel(("cart", "address", "card", "paid"))
    after = release(longer, [5_000, 2_000, 1_900, 100, 1_000], 1)
    found = pooled([before, after])
    assert found["revised"]
    assert [(each["value"], each["rounds"]) for each in found["estimates"]] == [
        *(("cart", 2), ("address", 2), ("card", 1), ("paid", 1))
    ]
    assert found["conversions"][-1]["estimate"] == pytest.approx(10 / 11, abs=0.03)
    compared = compare_rounds([before], [after], "q")["differences"]
    assert [each["value"] for each in compared] == ["cart", "address", "address"]
    keys = ({each.key for each in all_figures(one["questions"][0])} for one in (before, after))
    assert len(set.intersection(*keys)) == 3  # what a trend follows


def test_a_roll_up_names_the_steps_that_old_apps_left_without_an_estimate():
    before = release(funnel(), [5_000, 2_000, 1_000, 2_000])
    longer = replace(funnel(("cart", "address", "card", "paid")), optional=True)
    after = release(longer, [0, 0, 0, 0, 0, 10_000], 1)
    shown, note = sections(pooled([before, after]), rows=25, groups=4)
    assert [figure.label for figure in shown[0].figures] == ["cart", "address"]
    assert note == "No estimate for 'card', 'paid': too few answered since the steps changed."


def test_rounds_support_a_conversion_that_none_does_alone():
    releases = [release(funnel(), [20_000, 3_000, 10, 10], seed) for seed in range(28)]
    shown, note = sections(releases[0]["questions"][0], rows=25, groups=4)
    assert [[figure.label for figure in each.figures] for each in shown] == [
        list(STEPS),
        ["on to address"],
    ]
    assert "too few reached the step before" in note
    paid = pooled(releases)["conversions"][1]
    assert "unsupported" not in paid
    assert abs(paid["estimate"] - 0.5) < 3 * paid["stderr"] < 0.5


def test_the_plan_predicts_what_a_simulation_measures_in_a_slot_with_decoys(tmp_path):
    task_file = read_task(tmp_path, study.FUNNEL, BOOLEAN, collection="min_batch = 4000\nask = 1")
    terms = plan_task(task_file)
    planned, _ = question_forecasts(task_file, terms)
    answers = {"q0": [list(STEPS[:k]) for k in range(4)], "q1": [True] * 4}
    measured, _ = simulate(terms, Population.of([(answers, np.full(4, 1_000))]), trials=120)
    assert measured["mse"] ** 0.5 == pytest.approx(planned["expected_rmse"], rel=0.15)
    assert min(measured["coverage"], measured["conversions"]["coverage"]) >= 0.92


def test_an_audit_measures_its_epsilon(tmp_path):
    task_file = read_task(tmp_path, study.FUNNEL, privacy=f"local_epsilon = 2\n{OFF}")
    questionnaire = plan_task(task_file).questionnaire
    (found,) = audit(questionnaire, samples=10_000, randomness=SeededRandomness(1))
    assert 1.7 < found["lower_bound"] <= 2
