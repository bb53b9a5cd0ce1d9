"""Mechanisms for a boolean or category question, their error, and the audit's probes."""

import math
from collections.abc import Hashable

import numpy as np

from rrproto.estimation.frequencies import share_variance, support_of
from rrproto.estimation.permanence import Permanence
from rrproto.planning.questions.planner import (
    RARE,
    Bounds,
    CellPlanner,
    Extras,
    Probe,
    Sources,
    blank_answers,
)
from rrproto.questions.category import ListedQuestion
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.krr import KaryResponse
from rrproto.randomizing.matrix import MatrixResponse
from rrproto.randomizing.mechanism import Mechanism

_MISS = 0.05  # the chance that an error passes its distribution-free bound


class ListedPlanner(CellPlanner[ListedQuestion]):
    def places_unknown_answers(self) -> bool:
        return self.question.other is not None or super().places_unknown_answers()

    def sensitivity(self) -> float:
        # Two values are one count; replacing an answer changes two cells of a histogram.
        return 1 if self.question.domain_size == 2 else 2 * self.question.group_count

    def l2_sensitivity(self) -> float:
        return 1 if self.question.domain_size == 2 else math.sqrt(2) * self.question.group_count

    def permanent_mse(self, contributors: float) -> float:
        return self._with_permanent_noise(0.0) / contributors

    def rare_mse(self, mechanism: Mechanism, sources: Sources) -> float | None:
        assert isinstance(mechanism, CountingMechanism)
        if isinstance(mechanism, MatrixResponse) or self.question.permanent_noise:
            return None
        values = len(self.question.values)
        share = min(RARE, 1 / values)
        sampled = self.question.group_count * share * (1 - share) * sources.unasked
        return self._share_variance(mechanism, sources, share, values) + sampled / sources.reports

    def shape(self) -> Hashable:
        question = self.question
        sizes = len(question.values), question.group_count, question.blanks
        return "listed", *sizes, question.permanent_weight

    def extras(self, mechanism: Mechanism, reports: float, *, noisy: bool) -> Extras:
        if noisy or self.question.permanent_noise or self.question.domain_size != 2:
            return {}
        # How much a true yes changes the chance of a reported one.
        if isinstance(mechanism, MatrixResponse):
            signal = float(abs(mechanism.probabilities[1, 1] - mechanism.probabilities[0, 1]))
        elif isinstance(mechanism, KaryResponse):
            signal = support_of(mechanism).signal
        else:
            return {}
        hoeffding = math.sqrt(math.log(2 / _MISS) / (2 * reports)) / signal
        chebyshev = 1 / (2 * signal * math.sqrt(reports * _MISS))
        return {
            "error_bounds": Bounds(confidence=1 - _MISS, hoeffding=hoeffding, chebyshev=chebyshev)
        }

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        groups, values = self.question.group_count, len(self.question.values)
        fresh = share_variance(mechanism, groups, values, noise / reports)
        randomized = self._with_permanent_noise(fresh) / reports
        return randomized + groups * (values - 1) / values**2 * (1 / reports - 1 / contributors)

    def _with_permanent_noise(self, fresh: float) -> float:
        permanence = Permanence.of(self.question)
        if permanence is None:
            return fresh
        return permanence.share_variance(
            fresh, self.question.group_count, len(self.question.values)
        )

    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        return [
            (_cell_probe(self.question, first), _cell_probe(self.question, second))
            for first, second in _cell_pairs(mechanism, self.question.domain_size)
        ]


def _cell_pairs(mechanism: Mechanism, cells: int) -> list[tuple[int, int]]:
    if isinstance(mechanism, MatrixResponse):
        chances = mechanism.probabilities
        column = chances[:, (chances.max(axis=0) / chances.min(axis=0)).argmax()]
        return [(int(column.argmax()), int(column.argmin()))]
    # Faults gather at the ends of a domain, and neighbours show a leak through position.
    return list(dict.fromkeys([(0, cells - 1), (cells // 2 - 1, cells // 2)]))


def _cell_probe(question: ListedQuestion, cell: int) -> Probe:
    axes = {by.name: by.values for by in question.by} | {
        question.name: (*question.values, *blank_answers(question))
    }
    places = np.unravel_index(cell, [len(values) for values in axes.values()])
    return {name: axes[name][place] for name, place in zip(axes, places, strict=True)}
