"""Mechanisms for a number question, their error, and the audit's probes."""

import math
from collections.abc import Hashable
from typing import ClassVar

import numpy as np

from rrproto.estimation.frequencies import support_of
from rrproto.estimation.questions.number import edge_values
from rrproto.estimation.window_response import window_values, worst_variance
from rrproto.planning.mechanism_choice import (
    coarser_windows,
    countable_candidates,
    frequency_candidates,
    window_mechanism,
)
from rrproto.planning.questions.planner import (
    RARE,
    ErrorOf,
    GroupedPlanner,
    Probe,
    Sources,
    opposite_probes,
)
from rrproto.questions.number import NumberQuestion
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.mechanism import Mechanism
from rrproto.randomizing.window_response import WindowResponse


class NumberPlanner(GroupedPlanner[NumberQuestion]):
    error_of: ClassVar[ErrorOf] = "the mean"

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        if self.question.edges:
            return [*frequency_candidates(self.question.domain_size, local_epsilon, mechanism)]
        return [self._window(local_epsilon, mechanism)]

    def decoy_candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        if self.question.edges:
            return countable_candidates(self.question.domain_size, local_epsilon, mechanism)
        return coarser_windows(self._window(local_epsilon, mechanism), local_epsilon)

    def _window(self, local_epsilon: float, mechanism: str) -> WindowResponse:
        groups, blanks = self.question.group_count, self.question.blanks
        return window_mechanism(local_epsilon, groups, blanks, self.question.ends, mechanism)

    def noise_mechanism(self) -> str:
        return "krr" if self.question.edges else "auto"

    def span(self) -> float:
        return self.question.maximum - self.question.minimum

    def sensitivity(self) -> float:
        return self.question.group_count * (self.question.maximum - self.question.minimum)

    def rare_mse(self, mechanism: Mechanism, sources: Sources) -> float:
        """The numbers may be spread in any way that has this mean, or all be rounded from it."""
        assert isinstance(mechanism, CountingMechanism)
        if isinstance(mechanism, WindowResponse):
            values, levels = window_values(mechanism), np.linspace(0, 1, mechanism.levels)
            blur = (mechanism.window**2 - 1) / 12 * levels[1] ** 2
        else:
            values = levels = edge_values(self.question)
            blur = 0.0
        rounding = (RARE - levels[levels <= RARE].max()) * (levels[levels > RARE].min() - RARE)
        offsets, held = values - RARE, RARE * (1 - RARE) + blur
        randomized = self._contrast_variance(
            mechanism, sources, offsets.sum(), float(offsets @ offsets), held
        )
        drawn = held * sources.unasked + (rounding + blur) * (1 - sources.unasked)
        drawn *= self.question.group_count / sources.reports
        return float(randomized + drawn) * self.span() ** 2

    def shape(self) -> Hashable:
        question = self.question
        edges = tuple(question.unit(np.array(question.edges)).tolist())
        return "number", edges, question.group_count, question.blanks, question.ends

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        """The worst case for the mean of one of the groups, if they are of equal size."""
        groups = self.question.group_count
        if isinstance(mechanism, WindowResponse):
            variance = worst_variance(mechanism, noise / reports) / 4
        else:
            values, support = edge_values(self.question), support_of(mechanism)
            # Everybody at one end of the range, and the most that rounding in a bin can add.
            offsets = values - (values.mean() < 0.5)
            spread = support.spread.with_noise(noise / reports, support.signal)
            rounding = np.diff(values).max() ** 2 / 4 / groups
            sums = offsets.sum(), offsets @ offsets
            variance = groups**2 * float(spread.variance(mechanism.cells, *sums, 0.0) + rounding)
        sampled = groups / 4 * (1 / reports - 1 / contributors)
        return (variance / reports + sampled) * (self.question.maximum - self.question.minimum) ** 2

    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        probes = opposite_probes(self.question, self.question.minimum, self.question.maximum)
        lowest, highest = probes[0]
        if self.question.below_min:
            probes.append((highest, {**lowest, self.question.name: -math.inf}))
        if self.question.above_max:
            probes.append((lowest, {**highest, self.question.name: math.inf}))
        return probes
