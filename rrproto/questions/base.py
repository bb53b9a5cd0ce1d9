"""What every type of question provides: its wire form, and the way from answers to inputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.protocol.limits import MAX_NAME_LENGTH
from rrproto.questions.answers import Vocabulary
from rrproto.randomness import SYSTEM, Randomness

if TYPE_CHECKING:
    from rrproto.questions.jobs import Jobs

# Many clients' answers, by the name of the question or breakdown. An absent name is all None.
Answers: TypeAlias = Mapping[str, Sequence[object] | NDArray[Any]]

# What a Decimal takes in memory, or an array without its numbers.
NUMBER_BYTES = 128
# Small enough that a variance in a question's units is still a finite float.
MAX_MAGNITUDE = 1e100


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

    @classmethod
    @abstractmethod
    def from_wire(cls, message: Any, **common: Any) -> Self:
        """Rebuild it from the message that `type` names in task.proto, and the fields above."""

    @abstractmethod
    def to_wire(self) -> dict[str, Any]:
        """Return the fields of that message."""

    @property
    @abstractmethod
    def answer_bytes(self) -> int:
        """The memory that holds any valid answer while it waits in a client's queue."""

    @property
    @abstractmethod
    def input_numbers(self) -> int:
        """About how many numbers `encode` makes of one answer."""

    @abstractmethod
    def expected(self) -> str:
        """Say in words what a valid answer looks like."""

    @abstractmethod
    def check(self, mechanism: Mechanism) -> None:
        """Raise InputError unless the mechanism's kind and domain fit this question."""

    @abstractmethod
    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        """Turn `count` clients' answers into valid inputs. No answer makes it raise or skip."""

    @staticmethod
    @abstractmethod
    def jobs() -> "Jobs[Any]":
        """Load all that is done with this type besides encoding. No privacy rests on any of it."""

    def candidates(self, *arguments: Any) -> list[Mechanism]:
        return self.jobs().planner(self).candidates(*arguments)

    def truth(self, *arguments: Any) -> object:
        return self.jobs().estimator(self).truth(*arguments)


QuestionT = TypeVar("QuestionT", bound=Question)
