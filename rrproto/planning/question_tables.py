"""From one [[question]] table of a task file to a question."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rrproto.config import suggest
from rrproto.errors import InputError
from rrproto.limits import MAX_TASK_BYTES, MIB
from rrproto.mechanisms.base import Mechanism
from rrproto.planning.schema import (
    QUESTION_TABLES,
    CategoryTable,
    GroupedTable,
    NumberTable,
    QuestionTable,
    TextTable,
    VectorTable,
    parse,
)
from rrproto.questions.base import Breakdown, Question
from rrproto.questions.category import BooleanQuestion, CategoryQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.text import TextQuestion
from rrproto.questions.vector import VectorQuestion


@dataclass(frozen=True)
class Request:
    """A question, and what the file says of its mechanism."""

    question: Question
    mechanism: str = "auto"
    # Set where the file gives the probabilities, which leaves the planner nothing to choose.
    fixed: Mechanism | None = None


def read_question(content: dict[str, Any], folder: Path) -> Request:
    """Validate one table. `folder` is where a relative `values_file` starts from."""
    kind = content.get("type")
    if not isinstance(kind, str) or kind not in QUESTION_TABLES:
        raise InputError(
            f"type must be one of {', '.join(QUESTION_TABLES)}"
            + suggest(str(kind)[:60], QUESTION_TABLES)
        )
    table = parse(QUESTION_TABLES[kind], content)
    return Request(_question(table, folder), table.mechanism)


def _question(table: QuestionTable, folder: Path) -> Question:
    common: dict[str, Any] = {"name": table.name, "column": table.column or table.name}
    if isinstance(table, GroupedTable):
        common["optional"] = table.optional
        common["by"] = tuple(Breakdown(name, tuple(values)) for name, values in table.by.items())
    match table:
        case CategoryTable():
            return CategoryQuestion(values=_values(table, folder), other=table.other, **common)
        case NumberTable():
            return NumberQuestion(
                minimum=table.min, maximum=table.max, edges=_edges(table), **common
            )
        case TextTable():
            return TextQuestion(max_bytes=table.max_bytes, **common)
        case VectorTable():
            secure = table.aggregation == "secure"
            return VectorQuestion(
                dimension=table.dimension, clip=table.clip, secure=secure, **common
            )
    return BooleanQuestion(**common)


def _values(table: CategoryTable, folder: Path) -> tuple[str, ...]:
    if table.values is not None and table.values_file is None:
        values = tuple(table.values)
    elif table.values_file is not None and table.values is None:
        values = _read_values(folder / table.values_file)
    else:
        raise InputError('give either values = ["a", "b"] or values_file = "values.txt"')
    return values if table.other is None or table.other in values else (*values, table.other)


def _read_values(path: Path) -> tuple[str, ...]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TASK_BYTES + 1)
    except OSError as error:
        raise InputError(f"values_file: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"values_file: {path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_TASK_BYTES:
        raise InputError(f"values_file: {path} is over {MAX_TASK_BYTES // MIB} MiB; list fewer")
    return tuple(filter(None, map(str.strip, text.split("\n"))))


def _edges(table: NumberTable) -> tuple[float, ...]:
    if isinstance(table.bins, int):
        return tuple(np.linspace(table.min, table.max, table.bins + 1).tolist())
    return tuple(table.bins or ())
