"""A batch's debiased counts, and the shares and means that follow from them, with intervals."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.group_sums import Columns, coefficients
from rrproto.estimation.intervals import (
    LAPLACE_KURTOSIS,
    beyond_doubt,
    score_interval,
    stands_out,
    tail_factor,
)
from rrproto.estimation.permanence import Permanence
from rrproto.estimation.shrinkage import normalised
from rrproto.protocol.release import Interval, ShareEstimate
from rrproto.randomizing.mechanism import Floats

Cells: TypeAlias = NDArray[np.int64]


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

    def entries(
        self, labels: Sequence[str], counts: Floats, adjusted: Floats | None = None
    ) -> list[ShareEstimate]:
        """List shares for a release, where the labels repeat for each group.

        Without `adjusted`, each share is only held between 0 and 1.
        """
        adjusted = self.estimate.clip(0, 1) if adjusted is None else adjusted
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
                itertools.cycle(labels), _rows(*self, counts, adjusted)
            )
        ]

    def scaled(self, low: float, high: float) -> "Estimates":
        """Move them from the scale of 0 to 1 to that of `low` to `high`."""
        span = high - low
        estimate, stderr, lower, upper = (column * span for column in self)
        return Estimates(low + estimate, stderr, low + lower, low + upper)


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

    def surely_inhabited(self, cells: Cells) -> bool:
        """Say whether somebody is in the cells of this one whole beyond doubt.

        True shares raise no alarm, so that a simulation can score the estimates against them.
        """
        return False

    def permanent_stderrs(self, parts: Cells, wholes: Cells, found: Estimates) -> list[float]:
        """Return the part that permanent noise, if any, has in the errors that `within` found."""
        return []

    def share_sums(self, parts: Cells, wholes: Cells, items: int = 1) -> Columns:
        """Return what it takes to pool what `within` finds. A person picks one of `items`."""
        return {}

    def each(self) -> Estimates:
        """Estimate every cell's share."""
        cells = np.arange(len(self.shares))
        return Estimates(*(row[0] for row in self.within(cells[None, :, None], cells[None])))

    def share_estimates(
        self, parts: Cells, labels: Sequence[str], people: float
    ) -> list[ShareEstimate]:
        """List, for a release, the share that parts[g, v] has of all of parts[g]."""
        wholes = parts.reshape(len(parts), -1)
        found = self.within(parts, wholes)
        counts = self.shares[parts].sum(axis=2) * people
        estimates = found.entries(labels, counts, normalised(self.adjusted[parts].sum(axis=2)))
        for position, stderr in enumerate(self.permanent_stderrs(parts, wholes, found)):
            estimates[position]["permanent_stderr"] = stderr
        return estimates

    def _size(self, wholes: Cells) -> Floats:
        size: Floats = self.shares[wholes].sum(axis=1, keepdims=True)
        return size.clip(0, 1)


@dataclass(frozen=True, kw_only=True)
class RandomizedTally(Tally):
    """Shares that were debiased from randomized reports."""

    # Of the noise in each count, from decoys and `publish_epsilon`.
    noise_variance: float = 0.0
    noise_kurtosis: float = LAPLACE_KURTOSIS
    # Above 0 where decoys leave the number of real reports unsure.
    reports_variance: float = 0.0
    permanence: Permanence | None = None

    @abstractmethod
    def _part_variance(self, parts: Cells, wholes: Cells, ratio: Floats, noise: float) -> Floats:
        """Return one report's variance for part - ratio * whole, if `ratio` is the truth."""

    @abstractmethod
    def _step(self, parts: Cells) -> float | Floats:
        """Return how far one report can move each part's share."""

    def within(self, parts: Cells, wholes: Cells) -> Estimates:
        variance = partial(self._share_variance, parts, wholes)
        neutral = parts.shape[2] / wholes.shape[1]
        part = self.shares[parts].sum(axis=2)
        return self._ratio(part, wholes, variance, self._step(parts), neutral)

    def inhabited(self, wholes: Cells) -> NDArray[np.bool_]:
        if not self.reports or wholes.shape[1] == len(self.shares):
            return np.full(len(wholes), self.reports > 0)
        stderr = self._stderr_if_empty(wholes, self.noise_variance / self.reports * self._tail)
        return stands_out(self.shares[wholes].sum(axis=1), stderr, self._step(wholes[None])).ravel()

    def surely_inhabited(self, cells: Cells) -> bool:
        if not self.reports:
            return False
        plain, noisy = (
            self._stderr_if_empty(cells, noise).item() ** 2
            for noise in (0.0, self.noise_variance / self.reports)
        )
        size, step = float(self.shares[cells].sum()), float(np.max(self._step(cells[None])))
        return beyond_doubt(size, noisy, noisy - plain, self.noise_kurtosis, step)

    def permanent_stderrs(self, parts: Cells, wholes: Cells, found: Estimates) -> list[float]:
        if not self.permanence:
            return []
        size = self._size(wholes)
        drawn = self._permanent_variance(parts, wholes, found.estimate.clip(0, 1))
        # Over many rounds everybody is asked, so what stays is the noise of all contributors.
        stays = np.sqrt(drawn / max(self.contributors, 1)) / np.maximum(size, 1e-12)
        return [stderr for (stderr,) in _rows(np.minimum(stays, found.stderr))]

    def share_sums(self, parts: Cells, wholes: Cells, items: int = 1) -> Columns:
        if not self.reports:
            return {}
        sums = self._people_sums(wholes)

        def variance(share: float) -> Floats:
            ratio = np.full(parts.shape[:2], share / items)
            each = self._share_variance(parts, wholes, ratio, self.noise_variance / self.reports)
            picking = (items - 1) * share * self._size(wholes) * self.contributors
            return each * (items * self.contributors) ** 2 / self.reports + picking

        sums["share_variance"] = coefficients(variance)
        if self.permanence:
            drawn = [
                self._permanent_variance(parts, wholes, np.full(parts.shape[:2], ratio))
                for ratio in (0.0, 0.5, 1.0)
            ]
            everything, nobody = np.arange(len(self.shares))[None], np.zeros((1, len(wholes)))
            if_empty = self._permanent_variance(wholes[None], everything, nobody)
            sums["permanent_variance"] = np.max(drawn, axis=(0, 2)) * self.contributors
            sums["empty_permanent_variance"] = if_empty[0] * self.contributors
        return sums

    def _people_sums(self, wholes: Cells) -> Columns:
        stderr = self._stderr_if_empty(wholes, self.noise_variance / self.reports * self._tail)
        return {
            "people": self.shares[wholes].sum(axis=1) * self.contributors,
            "empty_variance": (stderr[0] * self.contributors) ** 2,
            "step": np.resize(self._step(wholes[None]), len(wholes)) * self.contributors,
        }

    def _share_variance(self, parts: Cells, wholes: Cells, ratio: Floats, noise: float) -> Floats:
        sampled = self._size(wholes) * ratio * (1 - ratio) * self._unasked
        return self._part_variance(parts, wholes, ratio, noise) + sampled

    def _permanent_variance(self, parts: Cells, wholes: Cells, ratio: Floats) -> Floats:
        """Return what one person's permanent draw adds to that of part - ratio * whole."""
        assert self.permanence
        held = self._size(wholes) * ratio * (1 - ratio)
        return self.permanence.effect(self.shares, parts, wholes, ratio, held)[1].clip(0)

    @property
    def _tail(self) -> float:
        return tail_factor(self.noise_kurtosis)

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
            lambda ratio: variance(np.full_like(part, ratio), noise * self._tail) / self.reports,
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
