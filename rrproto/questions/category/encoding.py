"""Questions whose answer is one of a list of values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.questions.answers import BLANK, Vocabulary, column_of
from rrproto.questions.base import Answers, Encoded
from rrproto.questions.grouped import GroupedQuestion
from rrproto.randomness import SYSTEM, Randomness

if TYPE_CHECKING:
    from rrproto.questions.jobs import Jobs

_BOOLEAN_SYNONYMS = {"no": 0, "n": 0, "0": 0, "yes": 1, "y": 1, "1": 1}


@dataclass(frozen=True, kw_only=True)
class ListedQuestion(GroupedQuestion):
    """A question with a list of values, each of which gets a share."""

    values: tuple[str, ...]
    # The entry of `values` that stands for every unlisted answer.
    other: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.values) < 2:
            raise InputError(f"question {self.name!r} needs at least two values")
        if self.other is not None and self.other not in self.values:
            raise InputError(f"the `other` of question {self.name!r} must be one of its values")
        _ = self.vocabulary  # making it validates the values

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values, f"question {self.name!r}")

    @property
    def answer_cells(self) -> int:
        return len(self.values)

    @property
    def answer_bytes(self) -> int:
        return self.vocabulary.answer_bytes

    def check(self, mechanism: Mechanism) -> None:
        self._check_frequency(mechanism)

    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        positions = self.vocabulary.positions(column_of(answers, self.name, count))
        if self.optional:
            positions[positions == BLANK] = len(self.values)
        if self._fallback is not None:
            positions[positions < 0] = self._fallback
        bad = positions < 0
        positions[bad] = randomness.below(len(self.values), int(bad.sum()))
        groups, bad_group = self._read_groups(answers, count, randomness)
        return Encoded(groups * (len(self.values) + self.optional) + positions, bad | bad_group)

    @cached_property
    def _fallback(self) -> int | None:
        """Where an answer outside the list goes."""
        if self.other is not None:
            return self.values.index(self.other)
        return len(self.values) if self.optional else None


@dataclass(frozen=True, kw_only=True)
class CategoryQuestion(ListedQuestion):
    """Asks for one of `values`."""

    type: ClassVar[str] = "category"

    @classmethod
    def from_wire(cls, message: Any, **common: Any) -> Self:
        return cls(values=tuple(message.values), other=message.other or None, **common)

    def to_wire(self) -> dict[str, Any]:
        return {"values": self.values, "other": self.other or ""}

    def expected(self) -> str:
        return str(self.vocabulary)

    @staticmethod
    def jobs() -> "Jobs[Any]":
        from rrproto.questions.category.jobs import CATEGORY_JOBS

        return CATEGORY_JOBS


@dataclass(frozen=True, kw_only=True)
class BooleanQuestion(ListedQuestion):
    """Asks for yes or no."""

    type: ClassVar[str] = "boolean"

    values: tuple[str, ...] = field(default=("false", "true"), init=False)
    other: str | None = field(default=None, init=False)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values, f"question {self.name!r}", _BOOLEAN_SYNONYMS)

    @classmethod
    def from_wire(cls, message: Any, **common: Any) -> Self:
        return cls(**common)

    def to_wire(self) -> dict[str, Any]:
        return {}

    def expected(self) -> str:
        return "yes or no, true or false, y or n, or 1 or 0"

    @staticmethod
    def jobs() -> "Jobs[Any]":
        from rrproto.questions.category.jobs import BOOLEAN_JOBS

        return BOOLEAN_JOBS
