"""A batch's debiased counts, and the shares and means that follow from them, with intervals."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.intervals import score_interval, stands_out
from rrproto.estimation.shrinkage import normalised, project, shrink
from rrproto.mechanisms.base import Floats
from rrproto.protocol.release import Interval, ShareEstimate

Cells: TypeAlias = NDArray[np.int64]

# A Laplace variable needs 2.118 standard deviations for 95%, where a normal one needs 1.96.
_LAPLACE_TAIL = (2.118 / 1.96) ** 2


def _rows(*columns: Floats) -> Iterator[tuple[float, ...]]:
    return zip(*(column.ravel().tolist() for column in columns), strict=True)


class Estimates(NamedTuple):
    """Unbiased estimates with their standard errors and 95% intervals."""

    estimate: Floats
    stderr: Floats
    low: Floats
    high: Floats

    @classmethod
    def exact(cls, values: Floats) -> "Estimates":
        return cls(values, np.zeros_like(values), values, values)

    def intervals(self) -> list[Interval]:
        return [
            {"estimate": estimate, "stderr": stderr, "low": low, "high": high}
            for estimate, stderr, low, high in _rows(*self)
        ]

    def scaled(self, low: float, high: float) -> "Estimates":
        """Move them from the scale of 0 to 1 to that of `low` to `high`."""
        span = high - low
        estimate, stderr, lower, upper = (column * span for column in self)
        return Estimates(low + estimate, stderr, low + lower, low + upper)


class Spread(NamedTuple):
    """The noise in one debiased report of a mechanism that treats all cells alike.

    For coefficients c that sum to 0, the report's estimate of c·shares has the variance
    `every` * |c|² + `own` * c[x]², where x is the client's cell.
    """

    every: float
    own: float

    def with_noise(self, noise: float, signal: float) -> "Spread":
        """Add noise whose variance in each count is `noise` for each report."""
        return Spread(self.every + noise / signal**2, self.own)

    def variance(self, cells: int, total: Floats, squares: Floats, held: float | Floats) -> Floats:
        """Return the mean variance for any c with c·shares = 0.

        `total` and `squares` are the sums of c and c², and `held` is the clients' mean of c².
        """
        mean = total / cells
        return self.every * (squares - total * mean) + self.own * (held + mean**2)


@dataclass(frozen=True, kw_only=True)
class Tally(ABC):
    """The estimated share of the contributors in each cell. The shares sum to 1."""

    shares: Floats = field(repr=False)
    reports: int
    # More than `reports` where only some were asked; infinite for a sample of a population.
    contributors: float

    @property
    @abstractmethod
    def adjusted(self) -> Floats:
        """The shares made non-negative, with less error and some bias."""

    @abstractmethod
    def within(self, parts: Cells, wholes: Cells) -> Estimates:
        """Estimate the share that the cells parts[g, v] have of the cells wholes[g]."""

    @abstractmethod
    def inhabited(self, wholes: Cells) -> NDArray[np.bool_]:
        """Say for each g whether the data show that somebody is in the cells wholes[g]."""

    def each(self) -> Estimates:
        """Estimate every cell's share."""
        cells = np.arange(len(self.shares))
        return Estimates(*(row[0] for row in self.within(cells[None, :, None], cells[None])))

    def share_estimates(
        self, parts: Cells, labels: Sequence[str], people: float
    ) -> list[ShareEstimate]:
        """List, for a release, the share that parts[g, v] has of all of parts[g]."""
        found = self.within(parts, parts.reshape(len(parts), -1))
        counts = self.shares[parts].sum(axis=2) * people
        adjusted = normalised(self.adjusted[parts].sum(axis=2))
        return [
            {
                "value": label,
                "share": share,
                "count": count,
                "stderr": stderr,
                "low": low,
                "high": high,
                "adjusted": shrunk,
            }
            for label, (share, stderr, low, high, count, shrunk) in zip(
                itertools.cycle(labels), _rows(*found, counts, adjusted)
            )
        ]

    def _size(self, wholes: Cells) -> Floats:
        size: Floats = self.shares[wholes].sum(axis=1, keepdims=True)
        return size.clip(0, 1)


@dataclass(frozen=True, kw_only=True)
class RandomizedTally(Tally):
    """Shares that were debiased from randomized reports."""

    noise_variance: float = 0.0  # of the noise that was added to each count

    @abstractmethod
    def _part_variance(self, parts: Cells, wholes: Cells, ratio: Floats, noise: float) -> Floats:
        """Return one report's variance for part - ratio * whole, if `ratio` is the truth."""

    @abstractmethod
    def _step(self, parts: Cells) -> float | Floats:
        """Return how far one report can move each part's share."""

    def within(self, parts: Cells, wholes: Cells) -> Estimates:
        def variance(ratio: Floats, noise: float) -> Floats:
            sampled = self._size(wholes) * ratio * (1 - ratio) * self._unasked
            return self._part_variance(parts, wholes, ratio, noise) + sampled

        neutral = parts.shape[2] / wholes.shape[1]
        part = self.shares[parts].sum(axis=2)
        return self._ratio(part, wholes, variance, self._step(parts), neutral)

    def inhabited(self, wholes: Cells) -> NDArray[np.bool_]:
        if not self.reports or wholes.shape[1] == len(self.shares):
            return np.full(len(wholes), self.reports > 0)
        stderr = self._stderr_if_empty(wholes, self.noise_variance / self.reports * _LAPLACE_TAIL)
        return stands_out(self.shares[wholes].sum(axis=1), stderr, self._step(wholes[None])).ravel()

    @property
    def _unasked(self) -> float:
        return 1 - self.reports / self.contributors

    def _ratio(
        self,
        part: Floats,
        wholes: Cells,
        variance: Callable[[Floats, float], Floats],
        step: float | Floats,
        neutral: float,
    ) -> Estimates:
        unknown = Estimates(*(np.full_like(part, value) for value in (neutral, 0.5, 0, 1)))
        if not self.reports:
            return unknown
        noise = self.noise_variance / self.reports
        known = self._divisible(wholes, noise)
        # All cells sum to 1, which adding up very noisy shares would lose to rounding.
        summed = known & (wholes.shape[1] < len(self.shares))
        whole = np.where(summed, self.shares[wholes].sum(axis=1, keepdims=True), 1)
        estimate = part / whole
        spread = np.maximum(variance(np.clip(estimate, 0, 1), noise), 0) / self.reports
        low, high = score_interval(
            part,
            whole,
            lambda ratio: variance(np.full_like(part, ratio), noise * _LAPLACE_TAIL) / self.reports,
            step,
        )
        found = (estimate, np.sqrt(spread) / whole, low, high)
        return Estimates(*(np.where(known, *pair) for pair in zip(found, unknown, strict=True)))

    def _divisible(self, wholes: Cells, noise: float) -> NDArray[np.bool_]:
        """Say which wholes are far enough from zero to divide by, which is less than inhabited."""
        if wholes.shape[1] == len(self.shares):
            return np.ones((1, 1), dtype=np.bool_)
        stderr = self._stderr_if_empty(wholes, noise).T
        return self._size(wholes) > np.maximum(stderr, 0.5 / self.reports).clip(max=0.5)

    def _stderr_if_empty(self, wholes: Cells, noise: float) -> Floats:
        """Return one row, with the standard error of each whole's size if nobody is in it."""
        everything = np.arange(len(self.shares))[None]
        variance = self._part_variance(wholes[None], everything, np.zeros((1, len(wholes))), noise)
        return np.sqrt(np.maximum(variance, 0) / self.reports)


@dataclass(frozen=True, kw_only=True)
class ExactTally(Tally):
    """True shares, which have no error."""

    @classmethod
    def of(cls, people: Floats) -> "ExactTally":
        """Take the number of people in each cell."""
        total = round(people.sum())
        return cls(shares=people / max(total, 1), reports=total, contributors=total)

    @property
    def adjusted(self) -> Floats:
        return self.shares

    def within(self, parts: Cells, wholes: Cells) -> Estimates:
        part, whole = self.shares[parts].sum(axis=2), self._size(wholes)
        neutral = np.full_like(part, parts.shape[2] / wholes.shape[1])
        return Estimates.exact(np.divide(part, whole, out=neutral, where=whole > 0))

    def inhabited(self, wholes: Cells) -> NDArray[np.bool_]:
        return self._size(wholes)[:, 0] > 0


@dataclass(frozen=True, kw_only=True)
class SymmetricTally(RandomizedTally):
    """The tally of a mechanism that treats all cells alike."""

    spread: Spread
    # How much likelier a report is to count for its own cell than for a given other one.
    signal: float

    @cached_property
    def adjusted(self) -> Floats:
        if not self.reports:
            return self.shares
        spread = self._with(self.noise_variance / self.reports)
        variance = spread.every / self.reports
        if variance * (self.reports * self.signal) ** 2 < 1:
            # Less than one report of noise in a cell is nothing like a normal distribution.
            return project(self.shares)
        return shrink(self.shares, variance, (spread.own + self._unasked) / self.reports)

    def mean(self, wholes: Cells, values: Floats, dither: Floats) -> Estimates:
        """Estimate each whole's mean, which lies in [0, 1], where wholes[g, i] means values[i].

        `dither[g]` is the variance that a client adds in turning its number into a cell.
        """
        shares = self.shares[wholes]
        size = self._size(wholes)
        part = (shares @ values)[:, None]
        centre = np.clip(part / np.maximum(size, 1e-12), 0, 1)
        scatter = (shares * (values - centre) ** 2).sum(axis=1, keepdims=True)
        scatter = np.clip(scatter, 0, size * np.ptp(values) ** 2 / 4)
        dithered = np.minimum(size * dither[:, None], scatter)

        def variance(mean: Floats, noise: float) -> Floats:
            total = values.sum() - mean * len(values)
            squares = len(values) * (values.var() + (values.mean() - mean) ** 2)
            held = scatter + size * (centre - mean) ** 2
            randomized = self._with(noise).variance(len(self.shares), total, squares, held)
            sampled: Floats = held * self._unasked + dithered * (1 - self._unasked)
            return randomized + sampled

        # A report moves a share by a whole step. It moves a mean by the gap that it was rounded
        # across or, if it strayed, by its cell's distance from the mean.
        stray = np.sqrt(values.var() + (values.mean() - centre) ** 2)
        step = self._step(wholes) * np.clip(stray, np.diff(values).max(), 1)
        found = self._ratio(part, wholes, variance, step, neutral=0.5)
        return Estimates(*(column[:, 0] for column in found))

    def _with(self, noise: float) -> Spread:
        return self.spread.with_noise(noise, self.signal)

    def _part_variance(self, parts: Cells, wholes: Cells, ratio: Floats, noise: float) -> Floats:
        part, whole = parts.shape[2], wholes.shape[1]
        return self._with(noise).variance(
            len(self.shares),
            total=part - ratio * whole,
            squares=part * (1 - 2 * ratio) + whole * ratio**2,
            held=self._size(wholes) * ratio * (1 - ratio),
        )

    def _step(self, parts: Cells) -> float:
        return 1 / (max(self.reports, 1) * self.signal)
