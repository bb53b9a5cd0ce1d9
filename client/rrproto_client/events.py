"""Events, in the plain form in which they wait on a disk."""

import json
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from enum import Enum

import numpy as np

from rrproto.errors import InputError
from rrproto.questions.answers import UNLISTED, is_blank
from rrproto.questions.base import Question
from rrproto_client.answers import IMMUTABLE, Row, check_names, check_rows, copy_row
from rrproto_client.backend.raw_answers import RawAnswers

_EVENT_BYTES = 16_384
_LARGEST_INTEGER = 10**300

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def event_json(values: Row | None) -> str:
    """Write an event as one line of ASCII. One that is too large is cut, and none raises."""
    if values is None:
        return "{}"
    try:
        # The usual event takes this way, which is several times quicker.
        is_plain = type(values) is dict and IMMUTABLE.issuperset(map(type, values.values()))
        if is_plain and len(text := to_json(values)) <= _EVENT_BYTES:
            return text
    except Exception:  # the caller's own types may raise anything
        pass
    row = RawAnswers.of("", copy_row(values)).within(_EVENT_BYTES, {}).row
    return to_json({name: _storable(value) for name, value in row.items()})


def check_event(questions: Sequence[Question], event: Row) -> None:
    """Raise InputError, quoting no value, for what a summary would ignore or replace."""
    check_names(questions, [event])
    given = {name: value for name, value in event.items() if not is_blank(value)}
    for question in questions:
        if question.name in given and question.aggregate != "count":
            check_rows(
                [replace(question, by=(), optional=False)], [{question.name: given[question.name]}]
            )
        for by in question.by:
            if by.other is None and by.vocabulary.position(given.get(by.name)) == UNLISTED:
                raise InputError(f"the value of {by.name!r} must be {by.vocabulary}")


def _storable(value: object) -> object:
    """Take a value of `plain_row`. An empty object stands for one that no question can read."""
    try:
        match value:
            case Enum():
                return _storable(value.value)
            case np.ndarray() | np.generic():
                return float(value) if isinstance(value, np.floating) else _storable(value.tolist())
            case tuple() | list():
                return [_storable(each) for each in value]
            case bytes():
                return value.decode()
            case Decimal():
                return float(value)
            case int() if abs(value) > _LARGEST_INTEGER:
                return _LARGEST_INTEGER if value > 0 else -_LARGEST_INTEGER
        return value if type(value) in IMMUTABLE else {}
    except Exception:  # an enumeration's own methods may raise anything
        return {}
