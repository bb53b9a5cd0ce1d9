"""Questions whose answer is one of a list of values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.tally import ExactTally, Tally
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.choice import frequency_candidates
from rrproto.mechanisms.counting import CountingMechanism
from rrproto.protocol.release import Figures
from rrproto.questions.answers import BLANK, Vocabulary, column_of
from rrproto.questions.base import Answers, Encoded, Evidence
from rrproto.questions.grouped import GroupedQuestion
from rrproto.randomness import SYSTEM, Randomness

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

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        return [*frequency_candidates(self.domain_size, local_epsilon, mechanism)]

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

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        return self._figures(self._tally(mechanism, evidence))

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        encoded = self.encode(answers, len(counts))
        people = np.bincount(encoded.inputs, counts * ~encoded.bad, minlength=self.domain_size)
        return self._figures(ExactTally.of(people.astype(np.float64)))

    @cached_property
    def _fallback(self) -> int | None:
        """Where an answer outside the list goes."""
        if self.other is not None:
            return self.values.index(self.other)
        return len(self.values) if self.optional else None

    def _figures(self, tally: Tally) -> Figures:
        shares = self._share_figures(tally, self.values)
        return shares | self._population_figures(tally, self.answer_cells)

    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        groups, values = self.group_count, len(self.values)
        randomized = mechanism.share_variance(groups, values, noise / reports) / reports
        return randomized + groups * (values - 1) / values**2 * (1 / reports - 1 / contributors)


@dataclass(frozen=True, kw_only=True)
class CategoryQuestion(ListedQuestion):
    """Asks for one of `values`."""

    type: ClassVar[str] = "category"

    def expected(self) -> str:
        return str(self.vocabulary)


@dataclass(frozen=True, kw_only=True)
class BooleanQuestion(ListedQuestion):
    """Asks for yes or no."""

    type: ClassVar[str] = "boolean"

    values: tuple[str, ...] = field(default=("false", "true"), init=False)
    other: str | None = field(default=None, init=False)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values, f"question {self.name!r}", _BOOLEAN_SYNONYMS)

    def expected(self) -> str:
        return "yes or no, true or false, y or n, or 1 or 0"
