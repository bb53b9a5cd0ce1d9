"""A vector as a fresh rotation and one signed coordinate, most likely one of its largest."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.intervals import Floats
from rrproto.mechanisms.base import Reports
from rrproto.mechanisms.description import Randomizer, support_blanket
from rrproto.mechanisms.frequency.krr import window_offsets
from rrproto.mechanisms.packing import byte_width, pack, unpack
from rrproto.mechanisms.parameters import ScalarParameters, check_range
from rrproto.mechanisms.vector.base import VectorMechanism, round_to_bits, vector_blocks
from rrproto.mechanisms.vector.rotation import Rotations, check_padding, padding_for
from rrproto.mechanisms.weights import check_weight, largest_weight, realised_epsilon
from rrproto.randomness import CERTAIN, SYSTEM, Randomness

_SEED_BYTES = 8


@dataclass(frozen=True)
class TopCoordinates(ScalarParameters, VectorMechanism):
    """Favours the `top` signed coordinates that point most nearly along the rotated vector."""

    name: ClassVar[str] = "top_coordinates"

    padded_dimension: int
    top: int
    truth_weight: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_padding(self.padded_dimension, self.dimension)
        check_range("top", self.top, 1, self.padded_dimension)
        check_weight(self.truth_weight, self.top, self._outputs - self.top)

    @classmethod
    def with_shape(cls, local_epsilon: float, dimension: int, top: int) -> Self:
        padded = padding_for(dimension)
        return cls(dimension, padded, top, largest_weight(local_epsilon, top, 2 * padded - top))

    @classmethod
    def for_epsilon(cls, local_epsilon: float, dimension: int) -> Self:
        """Return the shape with the least error at this local epsilon."""
        tops = sorted({round(top) for top in np.geomspace(1, padding_for(dimension), 49).tolist()})
        shapes = (cls.with_shape(local_epsilon, dimension, top) for top in tops)
        return min(shapes, key=lambda shape: shape.squared_error(1))

    def at_epsilon(self, local_epsilon: float) -> Self:
        weight = largest_weight(local_epsilon, self.top, self._outputs - self.top)
        return replace(self, truth_weight=weight)

    @property
    def _outputs(self) -> int:
        return 2 * self.padded_dimension

    @property
    def width(self) -> int:
        return _SEED_BYTES + byte_width(self._outputs)

    @property
    def local_epsilon(self) -> float:
        return realised_epsilon(self.truth_weight, self.top, self._outputs - self.top)

    def describe(self) -> Randomizer:
        # Opposite vectors favour no output in common. docs/federated.md has the argument.
        return support_blanket(self.local_epsilon, self.top / self._outputs, 0)

    def randomize(self, inputs: NDArray[Any], randomness: Randomness = SYSTEM) -> Reports:
        vectors = self._check_inputs(inputs)
        count, size = len(vectors), self.padded_dimension
        seeds = randomness.seeds(_SEED_BYTES, count)
        ranks = window_offsets(self.truth_weight, self.top, self._outputs, count, randomness)
        outputs = np.empty(count, dtype=np.int64)
        for block in vector_blocks(count, size):
            rotated = Rotations(seeds[block], size).apply(vectors[block])
            rows = np.arange(len(rotated))
            # Whatever the numbers are, ties included, this is a permutation, so ranks map to
            # outputs one to one. The local epsilon rests on that and not on the arithmetic.
            order = np.argpartition(-np.abs(rotated), self.top - 1, axis=1)
            coordinates = order[rows, ranks[block] % size]
            negative = (rotated[rows, coordinates] < 0) ^ (ranks[block] >= size)
            outputs[block] = 2 * coordinates + negative
        # A shorter vector is sometimes reversed, which scales the mean by its norm.
        outputs ^= ~round_to_bits(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), randomness)
        return np.hstack([seeds, pack(outputs, self.width - _SEED_BYTES)])

    def valid(self, reports: Reports) -> NDArray[np.bool_]:
        return unpack(reports[:, _SEED_BYTES:]) < self._outputs

    def directions(self, reports: Reports) -> NDArray[np.float32]:
        """Return the unit vector that each valid report names, without its padding."""
        coordinates, negative = np.divmod(unpack(reports[:, _SEED_BYTES:]).astype(np.int64), 2)
        rotated = np.zeros((len(reports), self.padded_dimension), dtype=np.float32)
        rotated[np.arange(len(reports)), coordinates] = 1 - 2 * negative
        rotations = Rotations(reports[:, :_SEED_BYTES], self.padded_dimension)
        return rotations.undo(rotated)[:, : self.dimension]

    def mean(self, batches: Iterable[Reports], reports: int, masked_sum: bytes = b"") -> Floats:
        total = np.zeros(self.dimension)
        for batch in batches:
            for block in vector_blocks(len(batch), self.padded_dimension):
                total += self.directions(batch[block]).sum(axis=0)
        return total / (reports * self._cosine_moments()[0])

    def squared_error(self, reports: float) -> float:
        cosine, squared_cosine = self._cosine_moments()
        # What does not point along the input is spread evenly, partly into the padding.
        kept = (self.dimension - 1) / max(self.padded_dimension - 1, 1)
        return (squared_cosine + kept * (1 - squared_cosine)) / cosine**2 / reports

    def _cosine_moments(self) -> tuple[float, float]:
        """The mean, and mean square, of the cosine between a unit input and its report."""
        total, squares = _top_sums(self.padded_dimension, self.top)
        favoured = self.truth_weight / CERTAIN / self.top
        other = (1 - self.truth_weight / CERTAIN) / (self._outputs - self.top)
        # Over all signed coordinates the cosines sum to 0 and their squares to 2.
        return (favoured - other) * total, (favoured - other) * squares + 2 * other


@lru_cache(maxsize=1024)
def _top_sums(size: int, top: int) -> tuple[float, float]:
    """The expected sums of a uniform unit vector's `top` largest magnitudes and their squares."""
    from scipy import special

    # Such a vector is a Gaussian one over its norm, and the norm is independent of it.
    magnitude = np.linspace(0, 8, 4_097)
    density = math.sqrt(2 / math.pi) * np.exp(-(magnitude**2) / 2)
    among_top = special.bdtr(top - 1, size - 1, special.erfc(magnitude / math.sqrt(2)))
    total, squares = (
        size * float(np.trapezoid(magnitude**power * density * among_top, magnitude))
        for power in (1, 2)
    )
    norm = math.sqrt(2) * math.exp(math.lgamma((size + 1) / 2) - math.lgamma(size / 2))
    return total / norm, squares / size
