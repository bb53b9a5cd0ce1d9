"""What every type of question provides: the way from answers to inputs, and back to estimates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism, ReportStream
from rrproto.protocol.limits import MAX_NAME_LENGTH
from rrproto.protocol.release import Figures
from rrproto.questions.answers import Vocabulary
from rrproto.randomness import SYSTEM, Randomness

# Many clients' answers, by the name of the question or breakdown. An absent name is all None.
Answers: TypeAlias = Mapping[str, Sequence[object] | NDArray[Any]]


@dataclass(frozen=True)
class Breakdown:
    """An attribute that is randomized jointly with an answer."""

    name: str
    values: tuple[str, ...]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values, f"breakdown {self.name!r}")


@dataclass(frozen=True)
class Encoded:
    """A mechanism's inputs, not yet randomized."""

    inputs: NDArray[Any] = field(repr=False)
    # Which clients' answers were outside the domain with nowhere to go, and were replaced.
    bad: NDArray[np.bool_] = field(repr=False)


@dataclass(frozen=True)
class Evidence:
    """What a batch says about one question."""

    read: ReportStream = field(repr=False)  # valid reports only
    reports: int
    # The people whom the estimates are about. More than `reports` where only some were asked.
    contributors: int
    masked_sum: bytes = field(default=b"", repr=False)
    publish_epsilon: float | None = None
    randomness: Randomness = SYSTEM


@dataclass(frozen=True, kw_only=True)
class Question(ABC):
    """What is asked. Making one validates it, and raises InputError."""

    type: ClassVar[str]

    name: str
    column: str
    optional: bool = False
    by: tuple[Breakdown, ...] = ()

    def __post_init__(self) -> None:
        names = [self.name, *(breakdown.name for breakdown in self.by)]
        if not all(name.strip() and len(name) <= MAX_NAME_LENGTH for name in names):
            raise InputError(
                f"the name of a question or breakdown has 1 to {MAX_NAME_LENGTH} characters"
            )
        if len(set(names)) < len(names):
            raise InputError(f"{self.name!r} and each of its breakdowns need different names")

    @abstractmethod
    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        """List the few mechanisms worth comparing, none above `local_epsilon`."""

    @abstractmethod
    def retune(self, mechanism: Mechanism, local_epsilon: float) -> Mechanism:
        """Give a candidate another local epsilon, at most this one, and keep its shape.

        It is cheap enough to call in a search.
        """

    @abstractmethod
    def takes_noise(self, mechanism: Mechanism) -> bool:
        """Say whether `publish_epsilon` works with this mechanism; if not, `estimate` raises."""

    @abstractmethod
    def noise_mse(self, mechanism: Mechanism, reports: float, publish_epsilon: float) -> float:
        """Predict what this question's part of `publish_epsilon` adds to `expected_mse`."""

    @abstractmethod
    def expected(self) -> str:
        """Say in words what a valid answer looks like."""

    @abstractmethod
    def check(self, mechanism: Mechanism) -> None:
        """Raise InputError unless the mechanism's kind and domain fit this question."""

    @abstractmethod
    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        """Turn `count` clients' answers into valid inputs. No answer makes it raise or skip."""

    @abstractmethod
    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        """Debias. Raises SpoiledBatchError where no sound estimate exists."""

    @abstractmethod
    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        """Predict the mean squared error of one share, or of the mean in the question's units."""

    @abstractmethod
    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        """Return the exact figures, in the shape of `estimate`, where row i is counts[i] people."""
