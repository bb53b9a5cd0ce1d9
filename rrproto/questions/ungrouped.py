"""What text and vector questions share: they take no breakdowns and no published noise."""

from dataclasses import dataclass

from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.questions.base import Evidence, Question


@dataclass(frozen=True, kw_only=True)
class UngroupedQuestion(Question):
    """A question whose reports are not counted in a grid of cells."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by:
            raise InputError(
                f"the {self.type} question {self.name!r} cannot have breakdowns; remove `by`, "
                "or give each group a task of its own"
            )

    def takes_noise(self, mechanism: Mechanism) -> bool:
        return False

    def noise_mse(self, mechanism: Mechanism, reports: float, publish_epsilon: float) -> float:
        raise self._no_noise()

    def _refuse_noise(self, evidence: Evidence) -> None:
        if evidence.publish_epsilon is not None:
            raise self._no_noise()

    def _no_noise(self) -> InputError:
        return InputError(f"publish_epsilon does not work with a {self.type} question")
