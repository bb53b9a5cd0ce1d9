"""Questions whose answer is any string."""

from dataclasses import dataclass
from typing import ClassVar

from rrproto.errors import InputError
from rrproto.limits import MAX_TEXT_BYTES
from rrproto.questions.base import Question


@dataclass(frozen=True, kw_only=True)
class TextQuestion(Question):
    """Finds the frequent strings among answers that nobody listed."""

    type: ClassVar[str] = "text"

    max_bytes: int

    def __post_init__(self) -> None:
        if not 1 <= self.max_bytes <= MAX_TEXT_BYTES:
            raise InputError(f"max_bytes of {self.name!r} must be from 1 to {MAX_TEXT_BYTES}")
