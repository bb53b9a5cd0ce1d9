"""Questions whose answer is a vector."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError, SpoiledBatchError
from rrproto.estimation.intervals import Floats
from rrproto.estimation.unsupported import marked
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.vector.base import VectorMechanism, into_unit_ball
from rrproto.mechanisms.vector.sampled_coordinate import SampledCoordinate
from rrproto.mechanisms.vector.secure_sum import SecureSum
from rrproto.mechanisms.vector.top_coordinates import TopCoordinates
from rrproto.protocol.limits import MAX_VECTOR_DIMENSION
from rrproto.protocol.release import Figures, VectorMean
from rrproto.questions.answers import column_of
from rrproto.questions.base import Answers, Encoded, Evidence
from rrproto.questions.number import MAX_MAGNITUDE
from rrproto.questions.ungrouped import UngroupedQuestion
from rrproto.randomness import SYSTEM, Randomness

# Favouring fewer coordinates than suits a local epsilon earns a larger one from shuffling.
_NARROWING = (1, 3, 10)
# A higher limit has more noise and less bias, so it suits a larger batch.
_LIMIT_PERCENTS = range(150, 551, 25)


@dataclass(frozen=True, kw_only=True)
class VectorQuestion(UngroupedQuestion):
    """Estimates the mean of vectors, each scaled down to a Euclidean norm of at most `clip`."""

    type: ClassVar[str] = "vector"

    dimension: int
    clip: float
    secure: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.dimension <= MAX_VECTOR_DIMENSION:
            raise InputError(
                f"dimension of {self.name!r} must be from 1 to {MAX_VECTOR_DIMENSION:,}"
            )
        if not 1 / MAX_MAGNITUDE <= self.clip <= MAX_MAGNITUDE:
            raise InputError(
                f"clip of {self.name!r} must be from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}"
            )
        if self.optional:
            raise InputError(
                f"the vector question {self.name!r} cannot be optional; have a client with "
                "nothing to say report zeros"
            )

    def expected(self) -> str:
        return f"a list of {self.dimension:,} finite numbers"

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        kinds = [SecureSum.name] if self.secure else [TopCoordinates.name, SampledCoordinate.name]
        if mechanism not in ("auto", *kinds):
            raise InputError(
                f"mechanism {mechanism!r} does not fit the vectors of {self.name!r}; use auto or "
                + " or ".join(kinds)
            )
        if self.secure:
            return [
                SecureSum.with_shape(local_epsilon, self.dimension, limit)
                for limit in _LIMIT_PERCENTS
            ]
        if mechanism == SampledCoordinate.name:
            return [SampledCoordinate.for_epsilon(local_epsilon, self.dimension)]
        best = TopCoordinates.for_epsilon(local_epsilon, self.dimension)
        tops = dict.fromkeys(math.ceil(best.top / factor) for factor in _NARROWING)
        return [TopCoordinates.with_shape(local_epsilon, self.dimension, top) for top in tops]

    def retune(self, mechanism: Mechanism, local_epsilon: float) -> Mechanism:
        return self._fitting(mechanism).at_epsilon(local_epsilon)

    def check(self, mechanism: Mechanism) -> None:
        self._fitting(mechanism)

    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        inputs, bad = self._read(answers, count)
        # A random corner of the cube inside the sphere, which is the zero vector on average.
        signs = 1 - 2 * randomness.below(2, int(bad.sum()) * self.dimension)
        inputs[bad] = signs.reshape(-1, self.dimension) / math.sqrt(self.dimension)
        return Encoded(inputs, bad)

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        self._refuse_noise(evidence)
        fitting, reports = self._fitting(mechanism), evidence.reports
        if self.secure and not 0 < reports == evidence.contributors:
            raise SpoiledBatchError("a pad's seed is missing, so the sum cannot be unmasked")
        if not reports:
            return self._figures(np.zeros(self.dimension), squared_error=1.0, supported=False)
        mean = fitting.mean(evidence.read(), reports, evidence.masked_sum)
        return self._figures(mean, fitting.squared_error(reports), supported=True)

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        """The squared distance from the true mean, summed over coordinates, for any answers."""
        return self._fitting(mechanism).squared_error(reports) * self.clip**2

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        inputs, _ = self._read(answers, len(counts))
        mean = counts @ inputs / max(counts.sum(), 1)
        return self._figures(mean, squared_error=0.0, supported=bool(counts.any()))

    def _fitting(self, mechanism: Mechanism) -> VectorMechanism:
        if not isinstance(mechanism, VectorMechanism) or mechanism.dimension != self.dimension:
            raise InputError(f"{self.name!r} needs a mechanism for vectors of its dimension")
        if isinstance(mechanism, SecureSum) != self.secure:
            raise InputError(f"the mechanism of {self.name!r} is for another aggregation")
        return mechanism

    def _figures(self, mean: Floats, squared_error: float, *, supported: bool) -> Figures:
        stderr = self.clip * math.sqrt(squared_error / self.dimension)
        found = VectorMean(estimate=(self.clip * mean).tolist(), stderr=stderr)
        return {"mean": marked([found], supported)[0]}

    def _read(self, answers: Answers, count: int) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the answers in the unit ball, with zeros for bad ones, and which those are."""
        vectors = np.empty((count, self.dimension))
        with np.errstate(over="ignore"):
            for row, answer in enumerate(column_of(answers, self.name, count)):
                vectors[row] = self._numbers(answer)
        bad = np.logical_not(np.isfinite(vectors).all(axis=1))
        vectors[bad] = 0
        return into_unit_ball(vectors, self.clip), bad

    def _numbers(self, answer: object) -> Floats | float:
        """Return an answer's coordinates, or NaN unless it is a row of just so many numbers."""
        try:
            array = np.asarray(answer)
            if array.shape == (self.dimension,) and array.dtype.kind in "biufO":
                return array.astype(np.float64, copy=False)
        except Exception:  # an answer's own methods may raise anything
            pass
        return math.nan
