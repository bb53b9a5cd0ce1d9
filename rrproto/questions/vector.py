"""Questions whose answer is a vector."""

import math
from dataclasses import dataclass
from typing import ClassVar

from rrproto.errors import InputError
from rrproto.limits import MAX_VECTOR_DIMENSION
from rrproto.questions.base import Question


@dataclass(frozen=True, kw_only=True)
class VectorQuestion(Question):
    """Estimates the mean of vectors, each scaled down to a Euclidean norm of at most `clip`."""

    type: ClassVar[str] = "vector"

    dimension: int
    clip: float
    secure: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.dimension <= MAX_VECTOR_DIMENSION:
            raise InputError(
                f"dimension of {self.name!r} must be from 1 to {MAX_VECTOR_DIMENSION:,}"
            )
        if not 0 < self.clip < math.inf:
            raise InputError(f"clip of {self.name!r} must be a positive, finite number")
