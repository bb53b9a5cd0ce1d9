"""Raw counts, which are added up before anything asks whether they support a figure.

Noise that lifts a small group into view also drags its figure towards the middle, so a sum of
only the supported cells is biased. docs/reference/mechanisms.md has the method.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from rrproto.estimation.intervals import stands_out
from rrproto.protocol.release import Z_95

# So many standard errors from zero, it was not luck that made a figure show.
CLEAR = 8
_MOST_STEPS = 40


class Quadratic(NamedTuple):
    """The variance of `total - r * people`, if r is the true figure."""

    constant: float = 0
    slope: float = 0
    curve: float = 0

    def at(self, ratio: float) -> float:
        return max(self.constant + ratio * (self.slope + ratio * self.curve), 0)

    def plus(self, other: "Quadratic", times: float = 1) -> "Quadratic":
        return Quadratic(
            self.constant + times * other.constant,
            self.slope + times * other.slope,
            self.curve + times * other.curve,
        )


class Headcount(NamedTuple):
    """How many people are in some cells, each a group in a round. Over rounds every field adds."""

    cells: int = 0
    unsupported: int = 0  # the cells that cannot support a figure alone
    lost: int = 0  # those of them that were stored without their sums
    people: float = 0
    # The noise in `people` if nobody is there, and how far one report moves it in each cell.
    empty_variance: float = 0
    empty_permanent_stderr: float = 0
    steps: float = 0

    def plus(self, other: "Headcount", weight: float = 1) -> "Headcount":
        return Headcount(
            self.cells + other.cells,
            self.unsupported + other.unsupported,
            self.lost + other.lost,
            self.people + weight * other.people,
            self.empty_variance + weight**2 * other.empty_variance,
            self.empty_permanent_stderr + abs(weight) * other.empty_permanent_stderr,
            self.steps + abs(weight) * other.steps,
        )

    @property
    def empty_stderr(self) -> float:
        return math.sqrt(max(self.empty_variance, 0) + self.empty_permanent_stderr**2)

    @property
    def supported(self) -> bool:
        """Whether the cells together can be told from nobody."""
        if self.lost or self.people <= 0 or self.unsupported == self.cells == 1:
            return False
        step = self.steps / self.cells
        return not self.unsupported or bool(stands_out(self.people, self.empty_stderr, step))


def score_ends(
    estimate: float, stderr_if: Callable[[float], float], slack: float = 0
) -> tuple[float, float]:
    """Return a 95% interval in which each end has the standard error that would hold there."""

    def end(sign: int) -> float:
        reach = 0.0
        for _ in range(_MOST_STEPS):
            last, reach = reach, Z_95 * stderr_if(estimate + sign * reach) + slack
            if math.isclose(reach, last, rel_tol=1e-4):
                break
        return estimate + sign * reach

    return end(-1), end(1)


def within_range(figure: float, *, is_share: bool) -> float:
    return min(max(figure, 0), 1) if is_share else figure
