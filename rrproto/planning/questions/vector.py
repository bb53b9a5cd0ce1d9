"""Mechanisms for a vector question, their error, and the audit's probes."""

import math
from dataclasses import replace

import numpy as np

from rrproto.errors import InputError
from rrproto.estimation.vectors import squared_error
from rrproto.planning.mechanism_choice import top_coordinates
from rrproto.planning.questions.planner import (
    AUDIT_LABEL,
    Probe,
    QuestionPlanner,
    opposite_probes,
)
from rrproto.questions.vector import VectorQuestion
from rrproto.randomizing.mechanism import Mechanism
from rrproto.randomizing.vector.sampled_coordinate import SampledCoordinate
from rrproto.randomizing.vector.secure_sum import SecureSum
from rrproto.randomizing.vector.top_coordinates import TopCoordinates

# Favouring fewer coordinates than suits a local epsilon earns a larger one from shuffling.
_NARROWING = (1, 3, 10)
# A higher limit has more noise and less bias, so it suits a larger batch.
_LIMIT_PERCENTS = range(150, 551, 25)


class VectorPlanner(QuestionPlanner[VectorQuestion]):
    error_of = "the mean vector"

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        kinds = (
            [SecureSum.name]
            if self.question.secure
            else [TopCoordinates.name, SampledCoordinate.name]
        )
        if mechanism not in ("auto", *kinds):
            raise InputError(
                f"mechanism {mechanism!r} does not fit the vectors of {self.question.name!r}; "
                f"use auto or {' or '.join(kinds)}"
            )
        if self.question.secure:
            return [
                SecureSum.with_shape(local_epsilon, self.question.dimension, limit)
                for limit in _LIMIT_PERCENTS
            ]
        if mechanism == SampledCoordinate.name:
            return [SampledCoordinate.for_epsilon(local_epsilon, self.question.dimension)]
        best = top_coordinates(local_epsilon, self.question.dimension)
        tops = dict.fromkeys(math.ceil(best.top / factor) for factor in _NARROWING)
        return [
            TopCoordinates.with_shape(local_epsilon, self.question.dimension, top) for top in tops
        ]

    def trial(self, mechanism: str) -> Mechanism:
        if self.question.secure or mechanism not in ("auto", TopCoordinates.name):
            return super().trial(mechanism)
        # Finding the best number of coordinates takes SciPy.
        return TopCoordinates.with_shape(1.0, self.question.dimension, 1)

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        """The squared distance from the true mean, summed over coordinates, for any answers."""
        return squared_error(mechanism, reports) * self.question.clip**2

    def decoy_mse(self, mechanism: Mechanism, reports: float, decoys: float) -> float:
        added = squared_error(mechanism, reports, decoys) - squared_error(mechanism, reports)
        return added * self.question.clip**2

    def places_unknown_answers(self) -> bool:
        return True  # no key gives them one, and it has a warning of its own

    def local_only_mse(self, local_epsilon: float, reports: float, contributors: float) -> float:
        if self.question.secure:
            plain = VectorPlanner(replace(self.question, secure=False))
            return plain.local_only_mse(local_epsilon, reports, contributors)
        return super().local_only_mse(local_epsilon, reports, contributors)

    def span(self) -> float:
        return 2 * self.question.clip

    def sensitivity(self) -> float:
        # The sensitivity is 2·clip·√dimension, and the error adds up over the coordinates.
        return 2 * self.question.clip * self.question.dimension

    def l2_sensitivity(self) -> float:
        return 2 * self.question.clip * math.sqrt(self.question.dimension)

    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        axis = np.eye(1, self.question.dimension)[0]
        if isinstance(mechanism, SecureSum):
            # The direction that the round's rotation turns into the first coordinate.
            size, rotation = mechanism.padded_dimension, mechanism.for_round(AUDIT_LABEL).rotation()
            axis = (
                size
                * rotation.undo(np.eye(1, size, dtype=np.float32))[0, : self.question.dimension]
            )
        # Longer than `clip`, so that a missing clip would show.
        return opposite_probes(
            self.question, 2 * self.question.clip * axis, -2 * self.question.clip * axis
        )
