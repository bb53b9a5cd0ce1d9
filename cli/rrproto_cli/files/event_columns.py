"""Reading rows as events, in which a blank cell says that nothing happened."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from rrproto.cells.answer_column import Remarks
from rrproto.cells.sheet import Chunk, Sheet
from rrproto.cells.text import NO_ANSWER_MARKERS
from rrproto.questions.answers import is_blank
from rrproto.questions.base import MAX_MAGNITUDE, Question
from rrproto.questions.category.encoding import BooleanQuestion
from rrproto.questions.number.encoding import NumberQuestion


class EventColumn:
    """The cells of one question or breakdown. Those that are filled must be valid for it."""

    def __init__(self, table: Sheet, question: Question) -> None:
        self.name, self.counts = question.name, question.aggregate == "count"
        self._numbers_at: int | None = None
        if self.counts:
            # Whatever is neither blank nor "no" is an event.
            question = BooleanQuestion(name=question.name, column=question.column, optional=True)
        elif isinstance(question, NumberQuestion):
            # The range is the summary's.
            question = replace(question, minimum=-MAX_MAGNITUDE, maximum=MAX_MAGNITUDE, edges=())
            self._numbers_at = table.position(question.column)
        column = question.jobs().column
        self._with_blanks = column(table, replace(question, optional=True))
        self._strict = None if question.optional else column(table, question)

    def read(self, chunk: Chunk, remarks: Remarks) -> Sequence[object]:
        found = self._with_blanks.read(chunk, Remarks() if self.counts else remarks)
        values: Sequence[object] = found.tolist() if isinstance(found, np.ndarray) else found
        if self._strict:
            filled = self._filled(chunk, values)
            numbers, rows = compress(chunk.numbers, filled), compress(chunk.rows, filled)
            self._strict.read(Chunk(list(numbers), list(rows)), Remarks())
        return values

    def _filled(self, chunk: Chunk, values: Sequence[object]) -> list[bool]:
        if self._numbers_at is None:
            return [not is_blank(value) for value in values]
        # A cell that is no number was read as a blank too.
        cells = chunk.cells(self._numbers_at)
        return [bool(cell) and cell.lower() not in NO_ANSWER_MARKERS for cell in cells]
