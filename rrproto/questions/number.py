"""Questions whose answer is a bounded number: a mean, and with bins a histogram and quantiles.

With bins, a client rounds its number at random to the lower or upper edge of its bin and sends
the pair (bin, edge). The bin gives the histogram, and the edge keeps the mean unbiased.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.intervals import Floats
from rrproto.estimation.shrinkage import normalised
from rrproto.estimation.tally import Cells, Estimates, ExactTally, SymmetricTally
from rrproto.estimation.unsupported import marked
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.choice import frequency_candidates, window_mechanism
from rrproto.mechanisms.counting import CountingMechanism, SymmetricMechanism
from rrproto.mechanisms.number.window import WindowResponse, round_randomly
from rrproto.protocol.release import Figures, Quantile
from rrproto.questions.answers import column_of, read_numbers
from rrproto.questions.base import Answers, Encoded, Evidence
from rrproto.questions.bins import Bins
from rrproto.questions.grouped import GroupedQuestion
from rrproto.randomness import CERTAIN, SYSTEM, Randomness

QUANTILE_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
# Small enough that a variance in the question's units is still a finite float.
MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, kw_only=True)
class NumberQuestion(GroupedQuestion):
    """Asks for a number, which is clamped to [minimum, maximum]."""

    type: ClassVar[str] = "number"

    minimum: float
    maximum: float
    edges: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not -MAX_MAGNITUDE <= self.minimum < self.maximum <= MAX_MAGNITUDE:
            raise InputError(
                f"question {self.name!r} needs a min below its max, both within ±{MAX_MAGNITUDE:g}"
            )
        if self.edges and not (
            (self.edges[0], self.edges[-1]) == (self.minimum, self.maximum)
            and all(low < high for low, high in itertools.pairwise(self.edges))
        ):
            raise InputError(
                f"the bin edges of {self.name!r} must increase from its min to its max"
            )

    @property
    def answer_cells(self) -> int:
        return 2 * max(len(self.edges) - 1, 1)

    def expected(self) -> str:
        return f"a number, which is clamped to the range {self.minimum:g} to {self.maximum:g}"

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        if self.edges:
            return [*frequency_candidates(self.domain_size, local_epsilon, mechanism)]
        return [window_mechanism(local_epsilon, self.group_count, self.optional, mechanism)]

    def check(self, mechanism: Mechanism) -> None:
        if self.edges:
            self._check_frequency(mechanism)
            if not isinstance(mechanism, SymmetricMechanism):
                raise InputError(f"mechanism {mechanism.name} cannot estimate a mean")
        elif not isinstance(mechanism, WindowResponse):
            raise InputError(f"{self.name!r} has no bins, so it needs the window mechanism")
        elif (mechanism.groups, mechanism.optional) != (self.group_count, self.optional):
            raise InputError(f"the mechanism of {self.name!r} is for other breakdowns or blanks")

    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        numbers, groups, bad = self._read(answers, count, randomness)
        if not self.edges:
            return Encoded(np.column_stack([2 * self._unit(numbers) - 1, groups]), bad)
        cells, fractions = self._locate(numbers, groups)
        return Encoded(cells + round_randomly(fractions, randomness), bad)

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        tally = self._tally(mechanism, evidence)
        assert isinstance(tally, SymmetricTally)
        window = mechanism if isinstance(mechanism, WindowResponse) else None
        values = window.cell_values if window else self._cell_values
        answered = self._grid(tally)[:, : len(values)]

        def mean(wholes: Cells) -> Estimates:
            dither = np.full(len(wholes), window.dither) if window else self._dither(tally, wholes)
            found = tally.mean(wholes, np.resize(values, wholes.shape[1]), dither)
            return found.scaled(self.minimum, self.maximum)

        supported = self._supported(tally, len(values))
        figures = self._mean_figures(mean(answered.reshape(1, -1)), mean(answered), supported)
        if self.edges:
            weights = tally.adjusted[answered]
            rows = [weights.sum(axis=0), *(weights if self.by else [])]
            figures["quantiles"] = self._quantiles(list(map(self._interpolate, rows)), supported)
            figures |= self._share_figures(tally, self._bins.labels)
        return figures | self._population_figures(tally, len(values))

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        numbers, groups, bad = self._read(answers, len(counts), SYSTEM)
        people = np.where(bad, 0.0, counts)
        cells, _ = self._locate(numbers, groups)
        tally = ExactTally.of(np.bincount(cells, people, self.domain_size).astype(np.float64))
        answered = np.flatnonzero(~np.isnan(numbers) & (people > 0))
        members = [answered]
        if self.by:
            ordered = answered[np.argsort(groups[answered])]
            members += np.split(
                ordered, np.searchsorted(groups[ordered], range(1, self.group_count))
            )
        summaries = np.array([self._summarise(numbers[rows], people[rows]) for rows in members])
        means, supported = summaries[:, 0], self._supported(tally, self.answer_cells)
        overall, by_group = Estimates.exact(means[:1]), Estimates.exact(means[1:])
        figures = self._mean_figures(overall, by_group, supported)
        if self.edges:
            figures["quantiles"] = self._quantiles(list(summaries[:, 1:]), supported)
            figures |= self._share_figures(tally, self._bins.labels)
        return figures | self._population_figures(tally, self.answer_cells)

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        """The worst case for the mean of one of the groups, if they are of equal size."""
        groups = self.group_count
        if isinstance(mechanism, WindowResponse):
            variance = mechanism.worst_variance(noise / reports) / 4
        else:
            assert isinstance(mechanism, SymmetricMechanism)
            values, support = self._cell_values, mechanism.support
            # Everybody at one end of the range, and the most that rounding in a bin can add.
            offsets = values - (values.mean() < 0.5)
            spread = support.spread.with_noise(noise / reports, support.signal)
            rounding = np.diff(values).max() ** 2 / 4 / groups
            sums = offsets.sum(), offsets @ offsets
            variance = groups**2 * float(spread.variance(mechanism.cells, *sums, 0.0) + rounding)
        sampled = groups / 4 * (1 / reports - 1 / contributors)
        return (variance / reports + sampled) * (self.maximum - self.minimum) ** 2

    def _read(
        self, answers: Answers, count: int, randomness: Randomness
    ) -> tuple[Floats, NDArray[np.int64], NDArray[np.bool_]]:
        """Return clamped numbers with NaN for no answer, groups, and who was replaced."""
        numbers = read_numbers(column_of(answers, self.name, count))
        bad = np.isnan(numbers) & (not self.optional)
        fractions = randomness.below(CERTAIN, int(bad.sum())) / CERTAIN
        numbers[bad] = self.minimum + fractions * (self.maximum - self.minimum)
        groups, bad_group = self._read_groups(answers, count, randomness)
        return np.clip(numbers, self.minimum, self.maximum), groups, bad | bad_group

    def _unit(self, numbers: Floats) -> Floats:
        return (numbers - self.minimum) / (float(self.maximum) - float(self.minimum))

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self.edges or (self.minimum, self.maximum))

    @property
    def _edges(self) -> Floats:
        return self._bins.edges

    @cached_property
    def _cell_values(self) -> Floats:
        """The lower and upper edge of each bin, on a scale from 0 to 1."""
        return np.repeat(self._unit(self._edges), 2)[1:-1]

    def _locate(self, numbers: Floats, groups: NDArray[np.int64]) -> tuple[Cells, Floats]:
        """Return the cell of each number's lower edge, and how far up its bin it lies."""
        blank = np.isnan(numbers)
        bins, fractions = self._bins.locate(numbers)
        cells = np.where(blank, self.answer_cells, 2 * bins)
        return groups * (self.answer_cells + self.optional) + cells, np.where(blank, 0, fractions)

    def _dither(self, tally: SymmetricTally, wholes: Cells) -> Floats:
        """Bound the variance of rounding: it is largest if a bin's numbers are all equal."""
        pairs = tally.adjusted[wholes].reshape(len(wholes), -1, 2)
        widths = np.resize(np.diff(self._unit(self._edges)), pairs.shape[1])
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
        found: Floats = self._edges[bins] + fractions * np.diff(self._edges)[bins]
        return found

    def _summarise(self, numbers: Floats, people: Floats) -> list[float]:
        """Return the exact mean, then the exact quantiles."""
        if not len(numbers):
            return [(self.minimum + self.maximum) / 2] * (1 + len(QUANTILE_LEVELS))
        quantiles = np.quantile(numbers, QUANTILE_LEVELS, weights=people, method="inverted_cdf")
        return [float(np.average(numbers, weights=people)), *quantiles]

    def _mean_figures(
        self, overall: Estimates, by_group: Estimates, supported: NDArray[np.bool_]
    ) -> Figures:
        figures: Figures = {"mean": marked(overall.intervals(), supported[0])[0]}
        if self.by:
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
