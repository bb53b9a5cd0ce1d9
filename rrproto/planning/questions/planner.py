"""What each type of question provides for planning and for the audit."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from rrproto.errors import InputError
from rrproto.estimation.frequencies import decoy_noise, support_of
from rrproto.estimation.questions.grouped import GroupedT
from rrproto.planning.mechanism_choice import countable_candidates, frequency_candidates
from rrproto.questions.answers import UNREADABLE
from rrproto.questions.question import Question, QuestionT
from rrproto.randomizing.counting import CountingMechanism
from rrproto.randomizing.laplace import TallyNoise
from rrproto.randomizing.mechanism import Mechanism

# One client's answer and breakdowns.
Probe: TypeAlias = Mapping[str, object]
ErrorOf: TypeAlias = Literal["one share", "the mean", "a quantile", "the mean vector"]
AUDIT_LABEL = b"audit"
# A rare share, or a rare mean's place in its range.
RARE = 0.01
FEW = 0.1

NO_NOISE = (
    "privacy.publish_epsilon works only for boolean, category, number and funnel questions, and "
    "sets with max_items, with mechanism auto, krr, matrix, window or duchi; remove it, or use "
    "one of those"
)


class Sources(NamedTuple):
    """What one question's error comes from, besides its mechanism."""

    reports: float
    contributors: float
    # As many uniform ones as have the same error.
    decoys: float
    reports_variance: float
    publish_epsilon: float | None
    # Any other variance in each count.
    noise: float = 0.0

    @property
    def unasked(self) -> float:
        return 1 - self.reports / self.contributors


class Bounds(TypedDict):
    """Errors that a yes/no share stays within, with this confidence, whatever the truth."""

    confidence: float
    hoeffding: float
    chebyshev: float


class QuantileError(TypedDict):
    """For numbers that spread like a bell over the range, in which this level lies `at`."""

    level: float
    at: float
    rmse: float


class Extras(TypedDict, total=False):
    """What only some questions add to their forecast."""

    error_bounds: Bounds
    # For text: the share of the clients that a string needs to be found; None if none is.
    least_share_found: float | None
    # For a number that is asked for its quantiles, and whether all its errors are relative.
    quantile_errors: list[QuantileError]
    relative: bool
    # For a funnel: the largest error of a conversion from a step that FEW of a group reach.
    conversion_rmse: float


class QuestionPlanner(ABC, Generic[QuestionT]):
    """Offers mechanisms for one question, and predicts their error."""

    # The figure whose error a plan shows.
    error_of: ClassVar[ErrorOf] = "one share"

    def __init__(self, question: QuestionT) -> None:
        self.question = question

    @abstractmethod
    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        """List the few mechanisms worth comparing, none above `local_epsilon`."""

    @abstractmethod
    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        """Predict the mean squared error of one share, or of the mean in the question's units."""

    @abstractmethod
    def decoy_mse(self, mechanism: Mechanism, reports: float, decoys: float) -> float:
        """Predict what so many uniform decoys add to `expected_mse`."""

    @abstractmethod
    def sensitivity(self) -> float:
        """Return the L1 sensitivity of a curator's sums, scaled to that same figure."""

    @abstractmethod
    def probes(self, mechanism: Mechanism) -> list[tuple[Probe, Probe]]:
        """List the pairs of answers that `audit` tries to tell apart."""

    def extras(self, mechanism: Mechanism, reports: float, *, noisy: bool) -> Extras:
        """Say what else a forecast shows, with or without `publish_epsilon`."""
        return {}

    def decoy_extras(self, mechanism: Mechanism, reports: float, decoys: float) -> Extras:
        """Say what else a forecast shows, with so many uniform decoys."""
        return self.extras(mechanism, reports, noisy=True)

    def decoy_candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        """List those worth comparing under decoys, where few distinct reports are a gain."""
        return self.candidates(local_epsilon, mechanism)

    def l2_sensitivity(self) -> float:
        """Return what `sensitivity` does, for a curator who adds Gaussian noise."""
        return self.sensitivity()

    def span(self) -> float:
        """Return how far apart two true values of that figure can be."""
        return 1.0

    def is_relative(self) -> bool:
        """Whether the error is a share of the figure itself."""
        return False

    def permanent_mse(self, contributors: float) -> float:
        """Predict the part of `expected_mse` that stays the same in every round."""
        return 0.0

    def rare_mse(self, mechanism: Mechanism, sources: Sources) -> float | None:
        """Predict the error of a figure that is RARE; None if this type has only one error."""
        return None

    def other_errors(self, mechanism: Mechanism, sources: Sources) -> Extras:
        """Predict those of the figures that `expected_mse` does not tell of."""
        return {}

    def shape(self) -> Hashable:
        """Questions of one shape get the same mechanisms, and errors in proportion to `span`."""
        names = (each.name for each in fields(self.question))
        return tuple(getattr(self.question, key) for key in names if key not in ("name", "column"))

    def places_unknown_answers(self) -> bool:
        """Say whether an absent or unlisted answer is kept apart from the real ones."""
        return self.question.blanks > 0 or self.question.aggregate not in (None, "last")

    def trial(self, mechanism: str) -> Mechanism:
        """Return any mechanism that fits, to check a task file with."""
        return self.candidates(1.0, mechanism)[0]

    def local_only_mse(self, local_epsilon: float, reports: float, contributors: float) -> float:
        """Predict the least error where nothing but a client's own noise protects it."""
        candidates = self.candidates(local_epsilon)
        return min(self.expected_mse(each, reports, contributors) for each in candidates)

    def noise_mechanism(self) -> str:
        """Name what "auto" stands for under `publish_epsilon`, or raise InputError."""
        raise InputError(NO_NOISE)

    def noise_mse(self, mechanism: Mechanism, reports: float, publish_epsilon: float) -> float:
        """Predict what this question's part of `publish_epsilon` adds to `expected_mse`."""
        raise InputError(NO_NOISE)


class GroupedPlanner(QuestionPlanner[GroupedT]):
    """Plans a question whose reports are counted in cells, which can take noise."""

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        assert isinstance(mechanism, CountingMechanism)
        return self._mse(mechanism, reports, contributors, 0.0)

    def noise_mse(self, mechanism: Mechanism, reports: float, publish_epsilon: float) -> float:
        assert isinstance(mechanism, CountingMechanism)
        noise = TallyNoise.for_mechanism(mechanism, publish_epsilon).variance
        return self._added_mse(mechanism, reports, noise)

    def decoy_mse(self, mechanism: Mechanism, reports: float, decoys: float) -> float:
        assert isinstance(mechanism, CountingMechanism)
        return self._added_mse(mechanism, reports, decoy_noise(mechanism, decoys))

    def _contrast_variance(
        self,
        mechanism: CountingMechanism,
        sources: Sources,
        total: float,
        squares: float,
        held: float,
    ) -> float:
        """Return what randomizing, decoys and noise add to the variance of one group's figure.

        The groups are of equal size. The last arguments are as in `Spread.variance`, for the
        group's members.
        """
        support, groups, reports = support_of(mechanism), self.question.group_count, sources.reports
        noise = decoy_noise(mechanism, sources.decoys) + sources.noise
        if sources.publish_epsilon:
            noise += TallyNoise.for_mechanism(mechanism, sources.publish_epsilon).variance
        spread = support.spread.with_noise(noise / reports, support.signal)
        spread = spread._replace(unsure=sources.reports_variance / reports)
        sums = np.array(total), np.array(squares)
        return groups**2 * float(spread.variance(mechanism.cells, *sums, held / groups)) / reports

    def _population_variance(
        self,
        mechanism: CountingMechanism,
        sources: Sources,
        total: float,
        squares: float,
        held: float,
    ) -> float:
        """The same, with what comes of asking only some of the contributors."""
        sampled = self.question.group_count * held * sources.unasked / sources.reports
        return self._contrast_variance(mechanism, sources, total, squares, held) + sampled

    def _share_variance(
        self, mechanism: CountingMechanism, sources: Sources, share: float, cells: int
    ) -> float:
        """The same, for the share that one cell has of so many."""
        sums = 1 - share * cells, 1 - 2 * share + cells * share**2
        return self._contrast_variance(mechanism, sources, *sums, share * (1 - share))

    def _added_mse(self, mechanism: CountingMechanism, reports: float, noise: float) -> float:
        noisy = self._mse(mechanism, reports, reports, noise)
        return noisy - self._mse(mechanism, reports, reports, 0.0)

    @abstractmethod
    def _mse(
        self, mechanism: CountingMechanism, reports: float, contributors: float, noise: float
    ) -> float:
        """Predict the error where each count gets added noise of variance `noise`."""


class CellPlanner(GroupedPlanner[GroupedT]):
    """For a question whose answer is one cell, which any mechanism for shares can send."""

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        return [*frequency_candidates(self.question.domain_size, local_epsilon, mechanism)]

    def decoy_candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        return countable_candidates(self.question.domain_size, local_epsilon, mechanism)

    def noise_mechanism(self) -> str:
        return "krr"


def opposite_probes(question: Question, low: object, high: object) -> list[tuple[Probe, Probe]]:
    """Pair two extreme answers in the first and last group, and one of them with each blank."""
    first = {question.name: low} | {by.name: by.values[0] for by in question.by}
    last = {question.name: high} | {by.name: by.values[-1] for by in question.by}
    blanks = [(first, first | {question.name: blank}) for blank in blank_answers(question)]
    return [(first, last), *blanks]


def blank_answers(question: Question) -> list[object]:
    """Return an answer for each of the question's `blanks`."""
    return [*[None] * question.optional, *[UNREADABLE] * question.unreadable]
