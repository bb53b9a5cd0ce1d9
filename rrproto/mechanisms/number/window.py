"""The window mechanism, for the mean of numbers in [-1, 1]."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.intervals import Floats
from rrproto.estimation.tally import Estimates, SymmetricTally
from rrproto.mechanisms.base import Reports
from rrproto.mechanisms.counting import Support, SymmetricMechanism
from rrproto.mechanisms.description import BinaryResponse, Randomizer, support_blanket
from rrproto.mechanisms.frequency.krr import window_offsets
from rrproto.mechanisms.packing import byte_width, pack
from rrproto.mechanisms.parameters import ScalarParameters, check_indices, check_range
from rrproto.mechanisms.weights import (
    check_epsilon,
    check_weight,
    largest_weight,
    realised_epsilon,
)
from rrproto.protocol.limits import MAX_DOMAIN_SIZE
from rrproto.randomness import CERTAIN, SYSTEM, Randomness

MAX_GROUPS = MAX_DOMAIN_SIZE // 3


def round_randomly(positions: Floats, randomness: Randomness) -> NDArray[np.int64]:
    """Round each non-negative number up or down, keeping its mean to within 2^-32."""
    fixed = (positions * CERTAIN).astype(np.int64)
    return fixed // CERTAIN + randomness.chance(fixed % CERTAIN, len(fixed))


@dataclass(frozen=True)
class WindowResponse(ScalarParameters, SymmetricMechanism):
    """Rounds a number to one of `levels`, and favours the `window` outputs that start there.

    Each of `groups` has its own run of outputs, with one more window for "no answer" if
    `optional` is 1. Two levels and a window of one make the mechanism of Duchi et al.
    """

    name: ClassVar[str] = "window"
    single_symbol: ClassVar[bool] = True

    levels: int
    window: int
    groups: int
    optional: int
    truth_weight: int

    def __post_init__(self) -> None:
        check_range("levels", self.levels, 2, MAX_DOMAIN_SIZE)
        check_range("window", self.window, 1, MAX_DOMAIN_SIZE)
        check_range("groups", self.groups, 1, MAX_GROUPS)
        check_range("optional", self.optional, 0, 1)
        check_range("the number of outputs", self.cells, 2, MAX_DOMAIN_SIZE)
        check_weight(self.truth_weight, self.window, self.cells - self.window)

    @classmethod
    def for_epsilon(cls, local_epsilon: float, groups: int = 1, optional: bool = False) -> Self:
        """Choose the levels and window with the least worst-case variance."""
        check_epsilon(local_epsilon)
        check_range("groups", groups, 1, MAX_GROUPS)
        levels, window = np.meshgrid(
            np.unique(np.geomspace(2, 8192, 200).round()),
            np.unique(np.geomspace(1, 256, 60).round()),
        )
        cells = groups * (levels + window - 1 + optional * window)
        lift = window * np.expm1(local_epsilon)
        variance = _worst_variance(levels, window, groups, cells, lift / (lift + cells), 0.0)
        best = np.where(cells <= MAX_DOMAIN_SIZE, variance, np.inf).argmin()
        shape = int(levels.flat[best]), int(window.flat[best])
        return cls.with_shape(local_epsilon, *shape, groups, optional)

    @classmethod
    def with_shape(
        cls, local_epsilon: float, levels: int, window: int, groups: int = 1, optional: bool = False
    ) -> Self:
        others = groups * (levels + window - 1 + optional * window) - window
        weight = largest_weight(local_epsilon, window, others)
        return cls(levels, window, groups, int(optional), weight)

    def at_epsilon(self, local_epsilon: float) -> Self:
        weight = largest_weight(local_epsilon, self.window, self.cells - self.window)
        return replace(self, truth_weight=weight)

    @property
    def answer_cells(self) -> int:
        """The outputs in each group's run that stand for a number."""
        return self.levels + self.window - 1

    @property
    def cells(self) -> int:
        return self.groups * (self.answer_cells + self.optional * self.window)

    @property
    def width(self) -> int:
        return byte_width(self.cells)

    @property
    def local_epsilon(self) -> float:
        return realised_epsilon(self.truth_weight, self.window, self.cells - self.window)

    @property
    def support(self) -> Support:
        # A report is distributed as k-ary randomized response of a uniform cell in the window.
        other = (1 - self.truth_weight / CERTAIN) / (self.cells - self.window)
        return Support.subset(1 - (self.cells - 1) * other, 1, self.cells)

    def describe(self) -> Randomizer:
        if self.cells == 2:
            return BinaryResponse(self.local_epsilon)
        share = self.window / self.cells
        return support_blanket(self.local_epsilon, share, max(0.0, 2 * share - 1))

    def randomize(self, inputs: NDArray[Any], randomness: Randomness = SYSTEM) -> Reports:
        """Take numbers in [-1, 1], or rows of a number and its group. NaN is "no answer"."""
        numbers, groups = self._checked(np.asarray(inputs))
        blank = np.isnan(numbers)
        positions = np.where(blank, self.answer_cells, (numbers + 1) / 2 * (self.levels - 1))
        starts = groups * (self.cells // self.groups) + round_randomly(positions, randomness)
        sent = window_offsets(self.truth_weight, self.window, self.cells, len(starts), randomness)
        return pack((starts + sent) % self.cells, self.width)

    def mean(self, reports: Reports) -> Estimates:
        """Estimate each group's mean from an array that `randomize` gave."""
        tally = self.tally(reports)
        assert isinstance(tally, SymmetricTally)
        wholes = np.arange(self.cells).reshape(self.groups, -1)[:, : self.answer_cells]
        found = tally.mean(wholes, self.cell_values, np.full(self.groups, self.dither))
        return found.scaled(-1, 1)

    @property
    def cell_values(self) -> Floats:
        """What each of a group's answer cells adds to the mean, on a scale from 0 to 1."""
        return (np.arange(self.answer_cells) - (self.window - 1) / 2) / (self.levels - 1)

    @property
    def dither(self) -> float:
        """The most variance that rounding and the window add, on that scale."""
        return (1 / 4 + (self.window**2 - 1) / 12) / (self.levels - 1) ** 2

    def worst_variance(self, noise: float = 0.0) -> float:
        """Return the most that one report adds to the variance of a mean on [-1, 1].

        Groups are taken to be of equal size. `noise` is a count's added variance per report.
        """
        levels, window, cells, signal = np.array(
            [[self.levels], [self.window], [self.cells], [self.support.signal]]
        )
        return float(_worst_variance(levels, window, self.groups, cells, signal, noise)[0])

    def _checked(self, inputs: NDArray[Any]) -> tuple[Floats, NDArray[np.int64]]:
        if inputs.dtype.kind not in "iuf" or inputs.ndim == 0 or inputs.shape[1:] not in [(), (2,)]:
            raise InputError("inputs must be numbers, or rows of a number and its group")
        numbers, groups = inputs.T if inputs.ndim == 2 else (inputs, np.zeros(len(inputs)))
        numbers = numbers.astype(np.float64)
        if (np.abs(numbers) > 1).any() or (not self.optional and np.isnan(numbers).any()):
            raise InputError("inputs must be numbers from -1 to 1")
        whole = (np.abs(groups) < self.groups) & (groups == np.floor(groups))
        return numbers, check_indices(np.where(whole, groups, -1).astype(np.int64), self.groups)


def _worst_variance(
    levels: Floats, window: Floats, groups: int, cells: Floats, signal: Floats, noise: float
) -> Floats:
    """The worst case is everybody holding one number, between the two outermost levels."""
    run, step = levels + window - 1, 1 / (levels - 1)
    every = ((1 - signal) / cells + noise) / signal**2
    own = (1 - signal) / signal

    def at(fraction: float | Floats) -> Floats:
        offset = 0.5 - fraction * step
        held = (fraction * (1 - fraction) + (window**2 - 1) / 12) * step**2 / groups
        squares = run * (offset**2 + (run**2 - 1) / 12 * step**2)
        mean = run * offset / cells
        return every * (squares - cells * mean**2) + own * (held + mean**2) + held

    # A concave parabola in the position between those levels.
    first, middle, last = at(0.0), at(0.5), at(1.0)
    curve = np.minimum(2 * (first + last) - 4 * middle, -1e-300)
    return 4 * groups**2 * at(np.clip(curve + first - last, 2 * curve, 0) / (2 * curve))
