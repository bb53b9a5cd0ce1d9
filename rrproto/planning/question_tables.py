"""From one [[question]] table of a task file to a question."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rrproto.config import suggest
from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.planning.question_planner import NO_NOISE, planner_for
from rrproto.planning.task_file_keys import PrivacyTable, QuestionTable, parse
from rrproto.questions.base import Question
from rrproto.questions.registry import QUESTION_TYPES


@dataclass(frozen=True)
class Request:
    """A question, and what the file says of its mechanism."""

    question: Question
    mechanism: str = "auto"
    # Set where the file gives the probabilities, which leaves the planner nothing to choose.
    fixed: Mechanism | None = None
    description: str | None = None

    def candidates(self, local_epsilon: float) -> list[Mechanism]:
        if self.fixed:
            return [self.fixed]
        return planner_for(self.question).candidates(local_epsilon, self.mechanism)

    def decoy_candidates(self, local_epsilon: float) -> list[Mechanism]:
        if self.fixed:
            return [self.fixed]
        return planner_for(self.question).decoy_candidates(local_epsilon, self.mechanism)

    @cached_property
    def trial(self) -> Mechanism:
        """A mechanism that meets every check that does not depend on the local epsilon."""
        return self.fixed or planner_for(self.question).trial(self.mechanism)


def read_question(
    content: dict[str, Any], folder: Path, privacy: PrivacyTable, *, events: bool = False
) -> Request:
    """Validate one table. `folder` is where a relative `values_file` starts from."""
    kind = content.get("type")
    if not isinstance(kind, str) or kind not in QUESTION_TYPES:
        raise InputError(
            f"type must be one of {', '.join(QUESTION_TYPES)}"
            + suggest(str(kind)[:60], QUESTION_TYPES)
        )
    table = parse(QUESTION_TYPES[kind].jobs().table, content)
    written = table.optional
    if privacy.per is not None:
        table = table.for_standing_task()
    question = _question(table, folder, events=events)
    try:
        fixed = table.fixed_mechanism(question, privacy.truth_probability)
    except InputError as error:
        if table.optional == written:
            raise
        raise InputError(
            f'{error}. With `per`, "no answer" is one more value, unless you write optional = false'
        ) from None
    if privacy.truth_probability and not fixed:
        raise InputError(
            "privacy.truth_probability is for boolean and category questions with mechanism krr; "
            "give local_epsilon instead"
        )
    # Given probabilities are for the values as written. With more they would be another epsilon.
    if events and question.aggregates and not fixed:
        question = replace(_question(table.for_events(), folder, events=True), unreadable=True)
    request = Request(question, table.mechanism, fixed, table.description)
    question.check(request.trial)
    if privacy.publish_epsilon:
        if request.mechanism == "auto":
            request = replace(request, mechanism=planner_for(question).noise_mechanism())
        if not request.trial.single_symbol:
            raise InputError(NO_NOISE)
    return request


def _question(table: QuestionTable, folder: Path, *, events: bool) -> Question:
    question = table.question(folder)
    if not events and any(breakdown.keep for breakdown in question.by):
        raise InputError("keep is for a task of events; remove it, or give a question an aggregate")
    if table.permanent_epsilon:
        question = question.with_permanent_epsilon(table.permanent_epsilon)
    return question
