"""The figures of a vector question, and how a simulation scores them."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import SpoiledBatchError
from rrproto.estimation.questions.estimator import Estimator
from rrproto.estimation.scoring import Errors, QuestionAccuracy, Score
from rrproto.estimation.vectors import mean_vector, squared_error
from rrproto.protection.evidence import Evidence
from rrproto.protocol.release import Z_95, Figures, VectorMean
from rrproto.protocol.unsupported import marked
from rrproto.questions.question import Answers
from rrproto.questions.vector import VectorQuestion
from rrproto.randomizing.mechanism import Floats, Mechanism


class VectorEstimator(Estimator[VectorQuestion]):
    """Gives the mean vector."""

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        reports = evidence.reports
        if self.question.secure and not 0 < reports == evidence.contributors:
            raise SpoiledBatchError("a pad's seed is missing, so the sum cannot be unmasked")
        if not reports:
            return self._figures(np.zeros(self.question.dimension), mse=1.0, supported=False)
        decoys = evidence.decoys
        mean = mean_vector(mechanism, evidence)
        # A wrong number of reports scales the mean, whose norm is at most 1. Noise lengthens it.
        scaled = min(float(mean @ mean), 1.0) * decoys.reports_variance / reports**2
        mse = squared_error(mechanism, reports, decoys.equivalent) + scaled
        return self._figures(mean, mse, supported=True)

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        inputs, _ = self.question.read(answers, len(counts))
        mean = counts @ inputs / max(counts.sum(), 1)
        return self._figures(mean, mse=0.0, supported=bool(counts.any()))

    def _figures(self, mean: Floats, mse: float, *, supported: bool) -> Figures:
        stderr = self.question.clip * math.sqrt(mse / self.question.dimension)
        found = VectorMean(estimate=(self.question.clip * mean).tolist(), stderr=stderr)
        return {"mean": marked([found], supported)[0]}


class VectorScore(Score):
    """The squared distance from the true mean, and the coverage of each coordinate."""

    def __init__(self, truth: Figures) -> None:
        super().__init__(truth)
        self._exact = cast(VectorMean, truth["mean"])["estimate"]
        self._errors = Errors(parts=len(self._exact))

    def add(self, found: Figures) -> None:
        mean = cast(VectorMean, found["mean"])
        reach = Z_95 * mean["stderr"]
        if mean.get("unsupported"):
            self._errors.unsupported += len(self._exact)
        else:
            self._errors.add(self._exact, [(x, x, x - reach, x + reach) for x in mean["estimate"]])

    def summary(self) -> QuestionAccuracy:
        return self._errors.accuracy()
