"""Quantiles over rounds, and their differences. Raw counts are added first, and read last.

docs/reference/mechanisms.md has the method.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rrproto.analysis.groups import is_in, most_opposition
from rrproto.analysis.sums import Headcount
from rrproto.estimation.histograms import Histogram
from rrproto.estimation.quantiles import QuantileReader, unknown_quantiles
from rrproto.protocol.release import Z_95, Binning, Figures, RawHistogram
from rrproto.randomizing.mechanism import Floats

_Group: TypeAlias = tuple[tuple[str, str], ...]

# A p-value is read off the interval's reach at these standard errors.
_SCORES = np.sort(np.append(np.linspace(0, 10, 51), Z_95))
_AT_95 = int(np.searchsorted(_SCORES, Z_95))
_WAYS_TO_SHARE = 17


@dataclass
class _Pool:
    """One histogram, over rounds."""

    rounds: int = 0
    histogram: Histogram | None = None
    headcount: Headcount = field(default_factory=Headcount)
    # The same people may be in every round, so these add up as they are.
    root_people: float = 0

    def add(self, raws: Sequence[RawHistogram], binning: Binning, weight: float = 1) -> None:
        """Take some groups of one round, each with as many rows of the question's grid."""
        raw, groups = raws[0].copy(), len(raws)
        raw["counts"] = np.sum([each["counts"] for each in raws], axis=0).tolist()
        raw["cell_variance"] *= groups
        raw["shared_variance"] *= groups**2
        histogram, cells = Histogram.of(raw, binning), len(raw["counts"])
        if_empty = cells * (raw["cell_variance"] + cells * raw["shared_variance"])
        unsupported = sum("unsupported" in each for each in raws)
        counted = Headcount(
            groups, unsupported, 0, histogram.people, if_empty, 0, raw["step"] * groups
        )
        self.rounds += 1
        self.histogram = _plus(self.histogram, histogram.times(weight))
        self.headcount = self.headcount.plus(counted, weight)
        self.root_people += abs(weight) * math.sqrt(max(histogram.people, 0))

    @property
    def supported(self) -> Histogram | None:
        has_bins = self.histogram is not None and len(self.histogram.edges) > 1
        return self.histogram if has_bins and self.headcount.supported else None

    @property
    def sampling(self) -> float:
        return self.root_people / self.headcount.people


class QuantilePools:
    """One question's histograms. They are read at the levels of the last round that has any."""

    def __init__(self) -> None:
        self._binning: Binning | None = None
        self._pools: dict[_Group, _Pool] = defaultdict(_Pool)
        self._alone: dict[_Group, _Pool] = defaultdict(_Pool)

    def add(self, question: Figures, *, counts: bool) -> None:
        """A round that does not count only says which groups there are."""
        if "histograms" not in question:
            return
        self._binning = binning = _binning_of(question)
        for marginal, figures in enumerate((question, question.get("marginal", {}))):
            for raw in figures.get("histograms", ()):
                group = tuple(sorted(raw.get("group", {}).items()))
                # The groups of a round with one breakdown are those of that breakdown alone.
                among = [self._pools] * (not marginal) + [self._alone] * (len(group) == 1)
                for pool in (pools[group] for pools in among):
                    if counts:
                        pool.add([raw], binning)

    def entries(self, *, marginal: bool) -> Iterator[dict[str, Any]]:
        if self._binning is None:
            return
        binning, levels = self._binning, np.array(self._binning["levels"])
        for group, pool in (self._alone if marginal else self._pools).items():
            found = unknown_quantiles(levels, 0)
            if histogram := pool.supported:
                reader = QuantileReader(histogram, levels, binning["log_scale"])
                found = reader.entries(pool.headcount.steps / pool.headcount.cells, pool.sampling)
            named = {"group": dict(group)} if group else {}
            yield from ({**each, **named, "rounds": pool.rounds} for each in found)


class QuantileDifference(NamedTuple):
    level: float
    first: float
    second: float
    stderr: float
    low: float
    high: float
    p_value: float


class QuantileContrast:
    """One question's histograms on two sides."""

    def __init__(self) -> None:
        self._binning: Binning | None = None
        self._sides = _Pool(), _Pool()
        # Its variance is minus the covariance of the sides.
        self._between: Histogram | None = None

    @property
    def levels(self) -> Sequence[float]:
        return self._binning["levels"] if self._binning else ()

    @property
    def rounds(self) -> tuple[int, int]:
        return self._sides[0].rounds, self._sides[1].rounds

    def add_round(self, question: Figures, side: int) -> None:
        if everybody := next(iter(question.get("histograms", ())), None):
            self._binning = _binning_of(question)
            self._sides[side].add([everybody], self._binning)

    def add_groups(
        self, question: Figures, contributors: int, groups: Sequence[Mapping[str, str]]
    ) -> None:
        named = {name for group in groups for name in group}
        alone = len(named) == 1 and "marginal" in question
        raws = list((question["marginal"] if alone else question).get("histograms", ()))
        sides = [[raw for raw in raws if is_in(raw.get("group", {}), each)] for each in groups]
        if not (named and all(sides)):
            return
        self._binning = binning = _binning_of(question)
        # As for a share, each side's counts weigh as the other's people.
        people = [sum(sum(raw["counts"]) for raw in side) for side in reversed(sides)]
        weights = [each / max(contributors, 1) for each in people]
        for pool, side, weight in zip(self._sides, sides, weights, strict=True):
            pool.add(side, binning, weight)
        shared = sides[0][0].copy()
        shared["shared_variance"] *= -math.prod(weights) * math.prod(map(len, sides))
        shared["cell_variance"] = shared["person_variance"] = 0
        self._between = _plus(self._between, Histogram.of(shared, binning))

    def differences(self, *, same_people: bool) -> list[QuantileDifference]:
        """Return one for each level, or none if a side is unsupported."""
        first, second = (side.supported for side in self._sides)
        if not (self._binning and first and second):
            return []
        # Like numbers must be read alike, so both sides get the same bins.
        if len(edges := np.intersect1d(first.edges, second.edges)) < 2:
            return []
        levels, log_scale = np.array(self.levels), self._binning["log_scale"]
        one, other = readers = [
            QuantileReader(each.at(edges), levels, log_scale) for each in (first, second)
        ]
        opposition = self._opposition(readers, same_people=same_people)

        def reaches(*, rough: bool) -> Floats:
            """Those of the difference: for each level, down and up, at each of _SCORES."""
            (down, up), (other_down, other_up) = (
                reader.reaches(_SCORES, side.sampling, rough=rough)
                for reader, side in zip(readers, self._sides, strict=True)
            )
            pairs = (up, other_down), (down, other_up)
            return np.stack([list(map(_together, *pair, opposition[:, 0])) for pair in pairs], 1)

        estimates: tuple[list[float], list[float]] = (
            one.estimates.tolist(),
            other.estimates.tolist(),
        )
        return list(
            map(_difference, self.levels, *estimates, reaches(rough=False), reaches(rough=True))
        )

    def _opposition(self, readers: Sequence[QuantileReader], *, same_people: bool) -> Floats:
        """Return minus the correlation of the two sides' errors, in a row for each level."""
        levels = np.array(self.levels)[:, None]
        spread = levels * (1 - levels)
        variance, coupled = np.ones_like(levels), np.zeros_like(levels)
        for reader, side in zip(readers, self._sides, strict=True):
            at = reader.nearest_edges[:, None]
            noise = np.take_along_axis(reader.histogram.variance(levels), at, axis=1).clip(0)
            variance *= noise / side.headcount.people**2 + spread * side.sampling**2
            if self._between:
                coupled += np.take_along_axis(self._between.variance(levels), at, axis=1) / 2
        coupled /= math.prod(side.headcount.people for side in self._sides)
        if same_people:
            most = np.array([[most_opposition(level, level)] for level in self.levels])
            coupled += most * spread * math.prod(side.sampling for side in self._sides)
        opposition: Floats = (coupled / np.sqrt(variance)).clip(0, 1)
        return opposition


def _together(one: Floats, other: Floats, opposition: float) -> Floats:
    """Return the most that two sides' reaches add up to, over the ways to share each of _SCORES.

    Adding them in squares would be the same where a reach is in proportion to its score. Beside a
    spike or a gap it is not, and like numbers would differ too often.
    """
    angles = np.linspace(0, math.acos(opposition), _WAYS_TO_SHARE)[:, None]
    own = np.interp(_SCORES * np.cos(angles), _SCORES, one)
    most: Floats = (own + np.interp(_SCORES * np.cos(angles[::-1]), _SCORES, other)).max(axis=0)
    return most


def _difference(
    level: float, first: float, second: float, smooth: Floats, rough: Floats
) -> QuantileDifference:
    estimate = second - first
    towards_zero = np.maximum.accumulate(smooth[int(estimate < 0)])
    score = float(np.interp(abs(estimate), towards_zero, _SCORES, left=0))
    score *= max(abs(estimate) / towards_zero[-1], 1) if towards_zero[-1] > 0 else 0
    low, high = estimate - float(rough[0, _AT_95]), estimate + float(rough[1, _AT_95])
    # Like numbers are misread alike, so roughness puts the size in doubt, but not the test.
    if score > Z_95:
        low, high = (max(low, 0.0), high) if estimate > 0 else (low, min(high, 0.0))
    stderr = float(smooth[:, _AT_95].sum()) / (2 * Z_95)
    p_value = math.erfc(score / math.sqrt(2))
    return QuantileDifference(level, first, second, stderr, low, high, p_value)


def _binning_of(question: Figures) -> Binning:
    """Its lists may be lazy."""
    binning = question["binning"]
    return binning | {"edges": list(binning["edges"]), "levels": list(binning["levels"])}


def _plus(total: Histogram | None, more: Histogram) -> Histogram:
    return total.plus(more) if total else more
