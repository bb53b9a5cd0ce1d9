"""What text and vector questions share: they take no breakdowns and no published noise."""

from dataclasses import dataclass

from rrproto.errors import InputError
from rrproto.limits import MAX_NAME_LENGTH
from rrproto.questions.base import Evidence, Question


@dataclass(frozen=True, kw_only=True)
class UngroupedQuestion(Question):
    """A question whose reports are not counted in a grid of cells."""

    def __post_init__(self) -> None:
        if not self.name.strip() or len(self.name) > MAX_NAME_LENGTH:
            raise InputError(f"the name of a question has 1 to {MAX_NAME_LENGTH} characters")
        if self.by:
            raise InputError(
                f"the {self.type} question {self.name!r} cannot have breakdowns; remove `by`, "
                "or give each group a task of its own"
            )

    def _refuse_noise(self, evidence: Evidence) -> None:
        if evidence.publish_epsilon is not None:
            raise InputError(f"publish_epsilon does not work with a {self.type} question")
