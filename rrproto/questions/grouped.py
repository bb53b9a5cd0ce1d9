"""What boolean, category and number questions share: blanks, breakdowns and a grid of cells.

The grid has a row for each group. A row holds the cells of the answers, then those of "no answer".
"""

import itertools
import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.tally import Cells, Estimates, Tally
from rrproto.estimation.unsupported import marked
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.counting import CountingMechanism
from rrproto.mechanisms.number.window import WindowResponse
from rrproto.protocol.limits import MAX_BREAKDOWNS, MAX_DOMAIN_SIZE
from rrproto.protocol.release import Figures, GroupInterval
from rrproto.questions.answers import column_of
from rrproto.questions.base import Answers, Evidence, Question
from rrproto.randomness import Randomness


@dataclass(frozen=True, kw_only=True)
class GroupedQuestion(Question):
    """A question whose answer and breakdowns are randomized together, as one cell."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.by) > MAX_BREAKDOWNS:
            raise InputError(f"a question has at most {MAX_BREAKDOWNS} breakdowns")
        if any(len(breakdown.values) < 2 for breakdown in self.by):
            raise InputError(f"each breakdown of {self.name!r} needs at least two values")
        if self.domain_size > MAX_DOMAIN_SIZE:
            raise InputError(
                f"{self.name!r} has {self.domain_size:,} combinations of answer and group, and "
                f"the limit is {MAX_DOMAIN_SIZE:,}; use fewer values or breakdowns"
            )
        for breakdown in self.by:
            _ = breakdown.vocabulary  # making it validates the values

    @property
    @abstractmethod
    def answer_cells(self) -> int:
        """The inputs that stand for an answer, in each group."""

    @property
    def group_count(self) -> int:
        return math.prod(len(breakdown.values) for breakdown in self.by)

    @property
    def domain_size(self) -> int:
        """The inputs of a frequency mechanism for this question."""
        return self.group_count * (self.answer_cells + self.optional)

    def retune(self, mechanism: Mechanism, local_epsilon: float) -> Mechanism:
        return self._counting(mechanism).at_epsilon(local_epsilon)

    def takes_noise(self, mechanism: Mechanism) -> bool:
        return self._counting(mechanism).single_symbol

    def noise_mse(self, mechanism: Mechanism, reports: float, publish_epsilon: float) -> float:
        counting = self._counting(mechanism)
        noise = counting.noise(publish_epsilon).variance
        noisy = self._mse(counting, reports, reports, noise)
        return noisy - self._mse(counting, reports, reports, 0.0)

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        return self._mse(self._counting(mechanism), reports, contributors, 0.0)

    @abstractmethod
    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        """Predict the error where each count gets added noise of variance `noise`."""

    def _counting(self, mechanism: Mechanism) -> CountingMechanism:
        self.check(mechanism)
        assert isinstance(mechanism, CountingMechanism)
        return mechanism

    def _check_frequency(self, mechanism: Mechanism) -> None:
        if not isinstance(mechanism, CountingMechanism) or isinstance(mechanism, WindowResponse):
            raise InputError(f"mechanism {mechanism.name} cannot estimate shares of {self.name!r}")
        if mechanism.cells != self.domain_size:
            raise InputError(
                f"the mechanism of {self.name!r} is for {mechanism.cells:,} values, but the "
                f"question has {self.domain_size:,}, counting blanks and breakdowns"
            )

    def _tally(self, mechanism: Mechanism, evidence: Evidence) -> Tally:
        return self._counting(mechanism).tally_stream(
            evidence.read(),
            evidence.reports,
            evidence.contributors,
            evidence.publish_epsilon,
            evidence.randomness,
        )

    def _read_groups(
        self, answers: Answers, count: int, randomness: Randomness
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return each client's group, and who had an attribute replaced by a random one."""
        groups = np.zeros(count, dtype=np.int64)
        bad = np.zeros(count, dtype=np.bool_)
        for breakdown in self.by:
            positions = breakdown.vocabulary.positions(column_of(answers, breakdown.name, count))
            unknown = positions < 0
            positions[unknown] = randomness.below(len(breakdown.values), int(unknown.sum()))
            groups = groups * len(breakdown.values) + positions
            bad |= unknown
        return groups, bad

    @cached_property
    def _groups(self) -> list[dict[str, str]]:
        names = [breakdown.name for breakdown in self.by]
        combinations = itertools.product(*(breakdown.values for breakdown in self.by))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def _grid(self, tally: Tally) -> Cells:
        return np.arange(len(tally.shares)).reshape(self.group_count, -1)

    def _supported(self, tally: Tally, answer_cells: int) -> NDArray[np.bool_]:
        """Say whether the data show that somebody answered: at all, and then in each group."""
        grid = self._grid(tally)
        answered = grid[:, :answer_cells]
        in_groups = tally.inhabited(answered) & tally.inhabited(grid)
        return np.append(tally.inhabited(answered.reshape(1, -1)), in_groups)

    def _share_figures(self, tally: Tally, labels: tuple[str, ...]) -> Figures:
        """Give the share of each label among those who answered. Labels split a row evenly."""
        parts = self._grid(tally)[:, : self.answer_cells].reshape(self.group_count, len(labels), -1)
        supported = self._supported(tally, self.answer_cells)
        estimates = marked(tally.share_estimates(parts, labels, tally.contributors), supported[1:])
        if not self.by:
            return {"estimates": estimates}
        for position, estimate in enumerate(estimates):
            estimate["group"] = self._groups[position // len(labels)]
        pooled = parts.transpose(1, 0, 2).reshape(1, len(labels), -1)
        overall = marked(tally.share_estimates(pooled, labels, tally.contributors), supported[0])
        return {"estimates": estimates, "overall": overall}

    def _population_figures(self, tally: Tally, answer_cells: int) -> Figures:
        """Give the sizes of the groups, and the share that gave no answer."""
        grid = self._grid(tally)
        everything = grid.reshape(1, -1)
        anybody = tally.inhabited(everything)
        figures: Figures = {}
        if self.by:
            figures["groups"] = marked(
                self._by_group(tally.within(grid[None], everything)), anybody
            )
        if self.optional:
            blanks = grid[:, answer_cells:].reshape(1, 1, -1)
            figures["missing"] = marked(tally.within(blanks, everything).intervals(), anybody)[0]
        return figures

    def _by_group(self, estimates: Estimates) -> list[GroupInterval]:
        pairs = zip(self._groups, estimates.intervals(), strict=True)
        return [{"group": group, **interval} for group, interval in pairs]
