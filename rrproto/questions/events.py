"""Folding a user's events of one period into one summary. No event raises."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from rrproto.questions.answers import BLANK, is_blank, items_of, read_number
from rrproto.questions.base import MAX_MAGNITUDE, Question
from rrproto.questions.category.encoding import BooleanQuestion
from rrproto.questions.set.encoding import SetQuestion

# What has happened so far, by name. Apart from `last`, which keeps an event's own value, it holds
# True, a finite number or a list of a question's values, so JSON can store it.
Summary: TypeAlias = dict[str, object]
# From what a summary holds, or None, and an event's value, to what it holds next.
_Step: TypeAlias = Callable[[object, object], object]

_yes_or_no = BooleanQuestion(name="any", column="any").vocabulary.position
_NO, _YES = 0, 1
_IF_NOTHING_HAPPENED = {"any": False, "count": 0, "sum": 0, "max": 0, "union": ()}


class Fold:
    """Folds events for one task's questions. An empty summary is a user who was only active."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self._steps: dict[str, _Step] = {by.name: _last for each in questions for by in each.by}
        # A breakdown that is also a question takes that question's summary.
        self._steps |= {question.name: _step_of(question) for question in questions}
        self._defaults: Summary = dict.fromkeys(self._steps) | {
            question.name: _IF_NOTHING_HAPPENED.get(question.aggregate or "last")
            for question in questions
        }

    def add(self, summary: Summary, event: Mapping[str, object]) -> None:
        """Fold the user's next event into `summary`. Names that the task lacks are ignored."""
        for name, value in event.items():
            if name in self._steps:
                held = self._steps[name](summary.get(name), value)
                if held is not None:
                    summary[name] = held

    def answers(self, summary: Mapping[str, object]) -> Summary:
        """Return an answer for each of the task's names."""
        # Rule 4: a user to whom nothing happened answers too.
        return {name: summary.get(name, default) for name, default in self._defaults.items()}


def _step_of(question: Question) -> _Step:
    if question.aggregate == "union":
        assert isinstance(question, SetQuestion)
        return partial(_union, question)
    steps: dict[str | None, _Step] = {"any": _any, "count": _count, "sum": _sum, "max": _max}
    return steps.get(question.aggregate, _last)


def _last(held: object, value: object) -> object:
    return held if is_blank(value) else value


def _any(held: object, value: object) -> object:
    return True if value is True or _yes_or_no(value) == _YES else held


def _count(held: object, value: object) -> object:
    happened = value is True or _yes_or_no(value) not in (BLANK, _NO)
    return (_number(held) or 0) + 1 if happened else held


def _sum(held: object, value: object) -> object:
    number = _number(value)
    return held if number is None else (_number(held) or 0) + number


def _max(held: object, value: object) -> object:
    return max((each for each in map(_number, (held, value)) if each is not None), default=None)


def _union(question: SetQuestion, held: object, value: object) -> object:
    added = items_of(value)
    if added is None:
        return held
    positions = {*question.positions(added), *question.positions(items_of(held) or added)}
    return [question.values[at] for at in sorted(positions) if at >= 0]


def _number(value: object) -> float | None:
    """Read a number, bounded so that no sum of events is infinite."""
    number = read_number(value)
    return None if math.isnan(number) else min(max(number, -MAX_MAGNITUDE), MAX_MAGNITUDE)
