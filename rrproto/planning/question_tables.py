"""From one [[question]] table of a task file to a question."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rrproto.config import suggest
from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.frequency.krr import KaryResponse
from rrproto.mechanisms.frequency.matrix import MatrixResponse
from rrproto.planning.named_designs import design_matrix
from rrproto.planning.task_file_keys import (
    QUESTION_TABLES,
    BooleanTable,
    CategoryTable,
    GroupedTable,
    NumberTable,
    PrivacyTable,
    QuestionTable,
    TextTable,
    VectorTable,
    parse,
)
from rrproto.protocol.limits import MAX_TASK_BYTES, MIB
from rrproto.questions.base import Breakdown, Question
from rrproto.questions.bins import equal_edges
from rrproto.questions.category import BooleanQuestion, CategoryQuestion, ListedQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.text import TextQuestion
from rrproto.questions.vector import VectorQuestion
from rrproto.randomness import CERTAIN

# These may also be given as the mechanism.
_SURVEY_DESIGNS = ("warner", "coin", "forced", "unrelated", "matrix")


@dataclass(frozen=True)
class Request:
    """A question, and what the file says of its mechanism."""

    question: Question
    mechanism: str = "auto"
    # Set where the file gives the probabilities, which leaves the planner nothing to choose.
    fixed: Mechanism | None = None

    def candidates(self, local_epsilon: float) -> list[Mechanism]:
        if self.fixed:
            return [self.fixed]
        return self.question.candidates(local_epsilon, self.mechanism)


def read_question(content: dict[str, Any], folder: Path, privacy: PrivacyTable) -> Request:
    """Validate one table. `folder` is where a relative `values_file` starts from."""
    kind = content.get("type")
    if not isinstance(kind, str) or kind not in QUESTION_TABLES:
        raise InputError(
            f"type must be one of {', '.join(QUESTION_TABLES)}"
            + suggest(str(kind)[:60], QUESTION_TABLES)
        )
    table = parse(QUESTION_TABLES[kind], content)
    question = _question(table, folder)
    fixed = _fixed_mechanism(table, question, privacy.truth_probability)
    request = Request(question, table.mechanism, fixed)
    question.check(request.candidates(1.0)[0])
    return _taking_noise(request) if privacy.publish_epsilon else request


def _fixed_mechanism(
    table: QuestionTable, question: Question, truth_probability: float | None
) -> Mechanism | None:
    if isinstance(table, BooleanTable) and isinstance(question, ListedQuestion):
        named = table.design or (table.mechanism if table.mechanism in _SURVEY_DESIGNS else None)
        chances: dict[str, Any] = {
            "p_truth": table.p_truth,
            "p_yes": table.p_yes,
            "p_no": table.p_no,
        }
        if named or table.matrix is not None:
            design = named or "matrix"
            if table.mechanism not in ("auto", "matrix", design):
                raise InputError("a design or matrix is the mechanism; remove the key mechanism")
            return MatrixResponse.from_probabilities(
                design_matrix(design, question.domain_size, matrix=table.matrix, **chances)
            )
        if any(chance is not None for chance in chances.values()):
            raise InputError('p_truth, p_yes and p_no need a design, such as design = "forced"')
        if truth_probability and table.mechanism in ("auto", "krr"):
            if truth_probability * question.domain_size <= 1:
                raise InputError(
                    f"privacy.truth_probability must be above 1/{question.domain_size:,}, or the "
                    "truth is no likelier than a lie; raise it"
                )
            return KaryResponse(question.domain_size, math.floor(truth_probability * CERTAIN))
    if truth_probability:
        raise InputError(
            "privacy.truth_probability is for boolean and category questions with mechanism krr; "
            "give local_epsilon instead"
        )
    return None


def _taking_noise(request: Request) -> Request:
    """Narrow "auto" to the mechanisms that `publish_epsilon` works with."""
    question = request.question
    counts_cells = isinstance(question, ListedQuestion) or (
        isinstance(question, NumberQuestion) and question.edges
    )
    if request.mechanism == "auto" and counts_cells:
        request = replace(request, mechanism="krr")
    if not question.takes_noise(request.candidates(1.0)[0]):
        raise InputError(
            "privacy.publish_epsilon works only for boolean, category and number questions with "
            "mechanism auto, krr, matrix, window or duchi; remove it, or use one of those"
        )
    return request


def _question(table: QuestionTable, folder: Path) -> Question:
    common: dict[str, Any] = {"name": table.name, "column": table.column or table.name}
    common["optional"] = table.optional
    if isinstance(table, GroupedTable):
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
    except ValueError:
        raise InputError("values_file: this is not the name of a file") from None
    if len(text) > MAX_TASK_BYTES:
        raise InputError(f"values_file: {path} is over {MAX_TASK_BYTES // MIB} MiB; list fewer")
    if "\0" in text:
        raise InputError(f"values_file: {path} is not UTF-8 text; save it as UTF-8")
    return tuple(filter(None, (_unquoted(line.strip()) for line in text.split("\n"))))


def _unquoted(line: str) -> str:
    """Undo the quotes that a spreadsheet puts around a value with a comma in it."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line)
    return quoted[1].replace('""', '"') if quoted else line


def _edges(table: NumberTable) -> tuple[float, ...]:
    if not math.isfinite(table.max - table.min):
        raise InputError("min and max are too far apart; narrow the range")
    if isinstance(table.bins, int):
        return equal_edges(table.min, table.max, table.bins)
    return tuple(table.bins or ())
