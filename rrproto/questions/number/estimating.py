"""The figures of a number question, and how a simulation scores them."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.grouped import GroupedEstimator
from rrproto.estimation.shrinkage import normalised
from rrproto.estimation.symmetric import SymmetricTally
from rrproto.estimation.tally import Cells, Estimates, ExactTally
from rrproto.estimation.unsupported import marked
from rrproto.estimation.window import window_dither, window_values
from rrproto.mechanisms.base import Floats, Mechanism
from rrproto.mechanisms.number.window import WindowResponse
from rrproto.planning.scoring import Errors, QuestionAccuracy, Score, ShareScore
from rrproto.protocol.release import Figures, Interval, Quantile
from rrproto.questions.base import Answers
from rrproto.questions.evidence import Evidence
from rrproto.questions.number.encoding import NumberQuestion
from rrproto.randomness import SYSTEM

QUANTILE_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)


def edge_values(question: NumberQuestion) -> Floats:
    """The lower and upper edge of each bin, on a scale from 0 to 1."""
    return np.repeat(question.unit(question.bins.edges), 2)[1:-1]


class NumberEstimator(GroupedEstimator[NumberQuestion]):
    """Gives a mean, and with bins a histogram and quantiles."""

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        tally = self._tally(mechanism, evidence)
        assert isinstance(tally, SymmetricTally)
        window = mechanism if isinstance(mechanism, WindowResponse) else None
        values = window_values(window) if window else edge_values(self.question)
        answered = self._grid(tally)[:, : len(values)]

        def mean(wholes: Cells) -> list[Interval]:
            dither = (
                np.full(len(wholes), window_dither(window))
                if window
                else self._dither(tally, wholes)
            )
            return self._means(tally, wholes, np.resize(values, wholes.shape[1]), dither)

        supported = self._supported(tally, len(values))
        figures = self._mean_figures(mean(answered.reshape(1, -1)), mean(answered), supported)
        if self.question.edges:
            weights = tally.adjusted[answered]
            rows = [weights.sum(axis=0), *(weights if self.question.by else [])]
            figures["quantiles"] = self._quantiles(list(map(self._interpolate, rows)), supported)
            figures |= self._share_figures(tally, self.question.bins.labels)
        return self._with_population(figures, tally, len(values))

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        numbers, groups, bad = self.question.read(answers, len(counts), SYSTEM)
        people = np.where(bad & (not self.question.unreadable), 0.0, counts)
        cells, _ = self.question.locate(numbers, groups)
        tally = ExactTally.of(
            np.bincount(cells, people, self.question.domain_size).astype(np.float64)
        )
        answered = np.flatnonzero(np.isfinite(numbers) & (people > 0))
        members = [answered]
        if self.question.by:
            ordered = answered[np.argsort(groups[answered])]
            members += np.split(
                ordered, np.searchsorted(groups[ordered], range(1, self.question.group_count))
            )
        summaries = np.array([self._summarise(numbers[rows], people[rows]) for rows in members])
        means, supported = summaries[:, 0], self._supported(tally, self.question.answer_cells)
        exact = Estimates.exact(means).intervals()
        for mean, rows in zip(exact, members, strict=True):
            mean["count"] = float(people[rows].sum())
            squares = float(people[rows] @ (numbers[rows] - mean["estimate"]) ** 2)
            mean["population_stderr"] = math.sqrt(squares) / max(mean["count"], 1)
        figures = self._mean_figures(exact[:1], exact[1:], supported)
        if self.question.edges:
            figures["quantiles"] = self._quantiles(list(summaries[:, 1:]), supported)
            figures |= self._share_figures(tally, self.question.bins.labels)
        return self._with_population(figures, tally, self.question.answer_cells)

    def _means(
        self, tally: SymmetricTally, wholes: Cells, values: Floats, dither: Floats
    ) -> list[Interval]:
        """Estimate each whole's mean, with what it takes to compare it with another."""
        low, high = self.question.minimum, self.question.maximum
        found = tally.mean(wholes, values, dither)
        sampled = replace(tally, contributors=math.inf).mean(wholes, values, dither)
        counts = tally.shares[wholes].sum(axis=1) * tally.contributors
        means = found.scaled(low, high).intervals()
        for position, mean in enumerate(means):
            mean["count"] = float(counts[position])
            mean["population_stderr"] = float(sampled.stderr[position]) * (high - low)
        return means

    def _dither(self, tally: SymmetricTally, wholes: Cells) -> Floats:
        """Bound the variance of rounding: it is largest if a bin's numbers are all equal."""
        pairs = tally.adjusted[wholes].reshape(len(wholes), -1, 2)
        widths = np.resize(np.diff(self.question.unit(self.question.bins.edges)), pairs.shape[1])
        bound: Floats = (normalised(pairs.sum(axis=2)) * normalised(pairs).prod(axis=2)) @ widths**2
        return bound

    def _interpolate(self, weights: Floats) -> Floats:
        """Read quantiles off one row of cells, as if each bin were flat around its own mean."""
        pairs = weights.reshape(-1, 2)
        shares, centres = normalised(pairs.sum(axis=1)), normalised(pairs)[:, 1]
        ends = np.cumsum(shares)
        bins = np.searchsorted(ends, QUANTILE_LEVELS)
        depth = 1 - (ends[bins] - QUANTILE_LEVELS) / shares[bins]
        reach = np.minimum(centres[bins], 1 - centres[bins])
        fractions = centres[bins] + (2 * depth - 1) * reach
        found: Floats = (
            self.question.bins.edges[bins] + fractions * np.diff(self.question.bins.edges)[bins]
        )
        return found

    def _summarise(self, numbers: Floats, people: Floats) -> list[float]:
        """Return the exact mean, then the exact quantiles."""
        if not len(numbers):
            return [(self.question.minimum + self.question.maximum) / 2] * (
                1 + len(QUANTILE_LEVELS)
            )
        quantiles = np.quantile(numbers, QUANTILE_LEVELS, weights=people, method="inverted_cdf")
        return [float(np.average(numbers, weights=people)), *quantiles]

    def _mean_figures(
        self, overall: list[Interval], by_group: list[Interval], supported: NDArray[np.bool_]
    ) -> Figures:
        figures: Figures = {"mean": marked(overall, supported[0])[0]}
        if self.question.by:
            figures["group_means"] = marked(self._by_group(by_group), supported[1:])
        return figures

    def _quantiles(self, rows: list[Floats], supported: NDArray[np.bool_]) -> list[Quantile]:
        """Label the quantiles of everybody, then those of each group."""
        quantiles: list[Quantile] = []
        for group, row in zip([None, *self._groups], rows, strict=False):
            for level, estimate in zip(QUANTILE_LEVELS, row.tolist(), strict=True):
                quantiles.append({"level": level, "estimate": estimate})
                if group:
                    quantiles[-1]["group"] = group
        return marked(quantiles, supported[: len(rows)])


class NumberScore(Score):
    """The errors of the mean, with those of the bins and the groups' means beside them."""

    def __init__(self, truth: Figures) -> None:
        super().__init__(truth)
        self._mean, self._group_means = Errors(), Errors()
        self._bins = ShareScore(truth) if "estimates" in truth else None

    def add(self, found: Figures) -> None:
        self._mean.add_means([cast(Interval, self._truth["mean"])], [cast(Interval, found["mean"])])
        if self._bins:
            self._bins.add(found)
        if "group_means" in found:
            self._group_means.add_means(self._truth["group_means"], found["group_means"])

    def summary(self) -> QuestionAccuracy:
        summary = self._mean.accuracy()
        if self._bins:
            summary["bins"] = self._bins.summary()
        if "group_means" in self._truth:
            summary["group_means"] = self._group_means.accuracy()
        return summary
