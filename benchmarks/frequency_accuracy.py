"""Error and interval coverage of the frequency and mean mechanisms. Draws are seeded.

python benchmarks/frequency_accuracy.py [optimal] [adjusted] [mean] [coverage] [binned] [quantiles]
"""

import itertools
import math
import sys
from functools import partial

import numpy as np

from rrproto.estimation.frequencies import share_variance, support_of
from rrproto.estimation.questions.registry import estimator_for
from rrproto.estimation.shrinkage import project
from rrproto.estimation.window_response import best_window, window_values, worst_variance
from rrproto.mechanisms import frequency_mechanism
from rrproto.planning.mechanism_choice import frequency_candidates
from rrproto.planning.questions.registry import planner_for
from rrproto.protection.evidence import Evidence
from rrproto.protection.sums.frequencies import count_support
from rrproto.questions.bins import equal_edges
from rrproto.questions.category import BooleanQuestion, CategoryQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.question import Breakdown, Question
from rrproto.seeded import SeededRandomness

SHARES = ("estimates", "overall", "groups", "missing", "below_min", "above_max")
MEANS = ("mean", "group_means")


def zipf(size: int, clients: int, seed: int = 0) -> np.ndarray:
    weights = np.arange(1, size + 1) ** -1.1
    return np.random.default_rng(seed).choice(size, clients, p=weights / weights.sum())


def best_subset_variance(size: int, local_epsilon: float) -> float:
    """n times the mean squared error of plain subset selection, at its best subset size."""
    ratio = math.exp(local_epsilon)
    near = size / (ratio + 1)
    subset = np.clip([math.floor(near), math.ceil(near)], 1, size - 1)
    own = subset * ratio / (subset * ratio + size - subset)
    other = (subset - own) / (size - 1)
    total = own * (1 - own) + (size - 1) * other * (1 - other)
    return float((total / (own - other) ** 2).min() / size)


def over_optimal(size: int, local_epsilon: float) -> tuple[float, int]:
    """The chosen mechanism's calculated error over the best subset's, and its bytes."""
    mechanism = frequency_candidates(size, local_epsilon)[0]
    ratio = share_variance(mechanism, 1, size) / best_subset_variance(size, local_epsilon)
    return ratio, mechanism.width


def optimal() -> None:
    sizes = [*range(2, 301), *np.geomspace(301, 10**6, 200).round().astype(int).tolist()]
    cases = itertools.product(sizes, np.linspace(1, 9, 81).tolist())
    found = {case: over_optimal(*case) for case in cases}
    size, epsilon = max(found, key=found.__getitem__)
    ratio, width = found[size, epsilon][0], max(width for _, width in found.values())
    print(f"Calculated error over optimal subset selection: at most {ratio:.4f}", end=" ")
    print(f"({size:,} values, local epsilon {epsilon:.1f}), in at most {width} bytes")
    for size, epsilon in [(16, 1), (90, 1), (1024, 4), (10**4, 9), (10**5, 3), (10**6, 6)]:
        mechanism, randomness = frequency_mechanism(size, epsilon), SeededRandomness(size)
        values = zipf(size, 5000)
        truth = np.bincount(values, minlength=size) / len(values)
        errors = [
            np.mean((mechanism.tally(mechanism.randomize(values, randomness)).shares - truth) ** 2)
            for _ in range(max(10**5 // size // 2, 5))
        ]
        measured = np.mean(errors) * len(values) / best_subset_variance(size, epsilon)
        print(f"  measured, {size:,} values at {epsilon}: {measured:.3f} by {mechanism.name}")


def adjusted() -> None:
    for size in (1024, 65_536):
        mechanism, errors = frequency_mechanism(size, 4), []
        for seed in range(20):
            values = zipf(size, 10**5, seed)
            truth = np.bincount(values, minlength=size) / len(values)
            tally = mechanism.tally(mechanism.randomize(values, SeededRandomness(1000 + seed)))
            found = np.array([tally.shares, project(tally.shares), tally.adjusted])
            errors.append(((found - truth) ** 2).mean(axis=1))
        share, projected, shrunk = np.mean(errors, axis=0)
        print(
            f"{size:,} values: share {share:.3g}, projected {projected:.3g}, adjusted {shrunk:.3g}"
        )


def mean() -> None:
    for ends, epsilon in itertools.product((True, False), (1, 4, 6, 8)):
        window = best_window(epsilon, ends=(ends, ends))
        outputs, signal = 2 * window_values(window) - 1, support_of(window).signal
        measured, randomness = 0.0, SeededRandomness(epsilon)
        for number in [*np.linspace(-1, -1 + 2 / (window.levels - 1), 3), -0.5, 0]:
            counts = count_support(
                window, [window.randomize(np.full(4 * 10**6, number), randomness)]
            )
            measured = max(measured, np.average((outputs / signal - number) ** 2, weights=counts))
        print(
            f"local epsilon {epsilon}: worst variance {worst_variance(window):.4f} calculated, "
            f"{measured:.4f} measured ({window.levels} levels, window {window.window}, ends {ends})"
        )


def bounds(figures: dict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every interval's ends, and whether it is for a mean."""
    rows = [
        (entry["low"], entry["high"], key in MEANS)
        for key, entries in sorted(figures.items())
        if key in SHARES + MEANS
        for entry in (entries if isinstance(entries, list) else [entries])
    ]
    low, high, is_mean = np.array(rows).T
    return low, high, is_mean.astype(bool)


def print_coverage(
    trials: int,
    label: str,
    question: Question,
    answers: dict,
    epsilon: float,
    asked: float = 1.0,
    publish_epsilon: float | None = None,
) -> None:
    clients = len(answers["q"])
    mechanism = planner_for(question).candidates(epsilon, "krr" if publish_epsilon else "auto")[0]
    truth, _, is_mean = bounds(
        estimator_for(question).truth(answers, np.ones(clients, dtype=np.int64))
    )
    randomness, hits = SeededRandomness(0), np.zeros(len(truth))
    inputs = question.encode(answers, clients, randomness).inputs
    for _ in range(trials):
        if getattr(question, "edges", ()):
            inputs = question.encode(answers, clients, randomness).inputs
        kept = inputs[randomness.chance(int(asked * 2**32), clients)]
        reports = mechanism.randomize(kept, randomness)
        evidence = Evidence([reports].copy, len(kept), clients, b"", publish_epsilon, randomness)
        low, high, _ = bounds(estimator_for(question).estimate(mechanism, evidence))
        hits += (low <= truth) & (truth <= high)
    kinds = {"common": ~is_mean & (truth >= 0.05), "rare": ~is_mean & (truth < 0.05)}
    cells = [
        f"{100 * hits[which].mean() / trials:.1f} ({100 * hits[which].min() / trials:.1f})"
        if which.any()
        else ""
        for which in (*kinds.values(), is_mean)
    ]
    print(f"| {label} | {epsilon:g} | {mechanism.name} | {' | '.join(cells)} |", flush=True)


def coverage(trials: int = 2000) -> None:
    cover = partial(print_coverage, trials)
    clients, generator = 10_000, np.random.default_rng(0)
    groups = generator.choice(3, clients, p=[0.7, 0.25, 0.05])
    values = {"g": groups, "q": zipf(12, clients) + groups}
    blanks = np.where(generator.random(clients) < 0.2, np.nan, 0)
    hours = {"g": groups, "q": generator.gamma(4, 8, clients) + 5 * groups + blanks}
    plain = {"name": "q", "column": "q"}
    split = {**plain, "optional": True, "by": (Breakdown("g", ("0", "1", "2")),)}

    def category(size: int, options: dict) -> Question:
        return CategoryQuestion(values=tuple(map(str, range(size))), **options)

    def number(*edges: float) -> Question:
        return NumberQuestion(minimum=0, maximum=100, edges=edges, **split)

    yes = {"q": generator.random(clients) < 0.3}
    print("| Case | Local epsilon | Mechanism | Common shares | Rare shares | Means |")
    print("| --- | --- | --- | --- | --- | --- |")
    for epsilon in (1, 4, 8):
        cover("yes/no", BooleanQuestion(**plain), yes, epsilon)
    cover("yes/no, all no", BooleanQuestion(**plain), {"q": np.zeros(clients)}, 9)
    for epsilon in (1, 4, 9):
        cover("16 values", category(16, plain), values, epsilon)
    cover("16 values, 1 in 14 asked", category(16, plain), values, 6, asked=1 / 14)
    cover("16 values, publish_epsilon 1", category(16, plain), values, 8, publish_epsilon=1)
    cover("300 values", category(300, plain), {"q": zipf(300, clients)}, 9)
    for epsilon in (2, 7):
        cover(
            "16 values, groups, blanks",
            category(16, split),
            values | {"q": values["q"] + blanks},
            epsilon,
        )
    cover("100 values, groups", category(100, split), values, 4)
    for epsilon in (1, 4, 8):
        cover("mean, groups, blanks", number(), hours, epsilon)
    cover("mean, groups, 1 in 14 asked", number(), hours, 6, asked=1 / 14)
    for epsilon in (3, 8):
        cover("5 bins, groups, blanks", number(0, 20, 30, 40, 60, 100), hours, epsilon)


def binned(trials: int = 2000) -> None:
    """Coverage of the mean of numbers from 0 to 100, in equal bins."""
    generator = np.random.default_rng(0)
    print("| Clients | Bins | Local epsilon | Skewed | Uniform | Ratings | Constant |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for clients, bins, epsilon in [(2000, 10, 4), (300, 10, 7), (300, 50, 9), (2000, 5, 8)]:
        question = NumberQuestion(
            name="q", column="q", minimum=0, maximum=100, edges=equal_edges(0, 100, bins)
        )
        mechanism, cells = planner_for(question).candidates(epsilon)[0], []
        for numbers in (
            generator.gamma(4, 8, clients).clip(max=100),
            generator.uniform(0, 100, clients),
            generator.choice([10, 30, 50, 70, 90], clients),
            np.full(clients, 35),
        ):
            randomness, hits = SeededRandomness(len(cells)), 0
            for _ in range(trials):
                inputs = question.encode({"q": numbers}, clients, randomness).inputs
                reports = mechanism.randomize(inputs, randomness)
                found = estimator_for(question).estimate(
                    mechanism, Evidence([reports].copy, clients, clients)
                )
                hits += found["mean"]["low"] <= numbers.mean() <= found["mean"]["high"]
            cells.append(f"{100 * hits / trials:.1f}")
        print(f"| {clients:,} | {bins} | {epsilon} | {' | '.join(cells)} |", flush=True)


def quantiles(trials: int = 500) -> None:
    """Coverage of the five quantiles' intervals: their average, and the lowest."""
    print("| Clients | Bins | Local epsilon | Long tail | Uniform | Just under an edge |")
    for clients, bins, epsilon in (
        (300, 4, 4),
        (300, 100, 8),
        (20_000, 4, 8),
        (20_000, 100, 2),
        (20_000, 100, 8),
    ):
        shape = {"minimum": 0, "maximum": 2_000, "edges": equal_edges(0, 2_000, bins)}
        places = {"optional": True, "below_min": True, "above_max": True}
        question = NumberQuestion(name="q", column="q", **shape, **places)
        mechanism, estimator = planner_for(question).candidates(epsilon)[0], estimator_for(question)
        generator, cells = np.random.default_rng(0), []
        for numbers in (
            generator.lognormal(5.7, 1.2, clients),
            generator.uniform(0, 2_000, clients),
            # The worst case: each quantile is as near to lying in the next bin as it can be.
            np.linspace(0, 2_000, clients, endpoint=False),
        ):
            truth = estimator.truth({"q": numbers}, np.ones(clients, dtype=np.int64))["quantiles"]
            randomness, hits = SeededRandomness(len(cells)), np.zeros(len(truth))
            for _ in range(trials):
                inputs = question.encode({"q": numbers}, clients, randomness).inputs
                reports = mechanism.randomize(inputs, randomness)
                found = estimator.estimate(mechanism, Evidence([reports].copy, clients, clients))
                hits += [
                    (each["low"] is None or each["low"] <= true["estimate"])
                    and (each["high"] is None or true["estimate"] <= each["high"])
                    for each, true in zip(found["quantiles"], truth, strict=True)
                ]
            cells.append(f"{100 * hits.mean() / trials:.1f} ({100 * hits.min() / trials:.1f})")
        print(f"| {clients:,} | {bins} | {epsilon} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (optimal, adjusted, mean, coverage, binned, quantiles)}
    for name in sys.argv[1:] or parts:
        parts[name]()
