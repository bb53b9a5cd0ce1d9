"""From cells to one question's answers, which the question itself then judges."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.questions.base import Question
from rrproto.questions.category import CategoryQuestion
from rrproto.questions.number import NumberQuestion
from rrproto.questions.text import TextQuestion
from rrproto.questions.vector import VectorQuestion
from rrproto_cli.files.cells import NO_ANSWER_MARKERS, quote, suggest
from rrproto_cli.files.number_columns import NumberError, NumberReader
from rrproto_cli.files.numbers import readings
from rrproto_cli.files.table import Chunk, Table


@dataclass
class Remarks:
    """What was accepted but changed, counted by kind, with the first example of each."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict, repr=False)

    def add(self, kind: str, count: int, example: str) -> None:
        self.counts[kind] += count
        self.examples.setdefault(kind, example)

    def sentences(self) -> list[str]:
        return [f"{kind}: {n:,}, such as {self.examples[kind]}." for kind, n in self.counts.items()]


class Field(ABC):
    """The column, or columns, that answer one question. Its breakdowns are fields of their own."""

    def __init__(self, table: Table, question: Question, position: int) -> None:
        self._table = table
        self._question = question
        self._position = position

    @abstractmethod
    def read(self, chunk: Chunk, remarks: Remarks) -> Sequence[object] | NDArray[Any]:
        """Return the chunk's answers. Raises InputError for the first cell that is none."""

    def _rejected(self, question: Question, answers: Sequence[object]) -> list[Any]:
        """List the answers that `question` has no place for."""
        bad = question.encode({question.name: answers}, len(answers)).bad
        return list(compress(answers, bad))

    def _invalid(self, chunk: Chunk, row: int, cell: str, hint: str = "") -> InputError:
        if not cell or cell.lower() in NO_ANSWER_MARKERS:
            hint = hint or f"; {self._remedy_for_blanks()}"
        found = f"{quote(cell)} is not valid" if cell else "the cell is blank"
        problem = f"{found} (expected {self._question.expected()}){hint}"
        return self._table.error(chunk.numbers[row], self._position, problem)

    def _remedy_for_blanks(self) -> str:
        return "if people may give no answer, set optional = true for the question"

    def _remark(
        self, remarks: Remarks, kind: str, chunk: Chunk, cells: list[str], among: list[str]
    ) -> None:
        if among:
            example = f"{quote(among[0])} in row {chunk.numbers[cells.index(among[0])]}"
            count = sum(map(set(among).__contains__, cells))
            remarks.add(f"Column {quote(self._heading)}, {kind}", count, example)

    @property
    def _heading(self) -> str:
        return self._table.header[self._position]

    def _read_numbers(
        self, reader: NumberReader, chunk: Chunk, position: int, cells: list[str]
    ) -> dict[str, float | None]:
        try:
            return {cell: reader.read(cell) for cell in dict.fromkeys(cells)}
        except NumberError as error:
            number = chunk.numbers[cells.index(error.cell)]
            raise self._table.error(number, position, str(error)) from None


class ChoiceField(Field):
    """A boolean or a category."""

    def __init__(self, table: Table, question: Question, position: int) -> None:
        super().__init__(table, question, position)
        self._strict = replace(question, optional=False)
        self._values: tuple[str, ...] = ()
        self._overflow = "no answer" if question.optional else None
        if isinstance(question, CategoryQuestion):
            self._strict = replace(question, optional=False, other=None)
            self._values = question.values
            if question.other is not None:
                self._overflow = quote(question.other)

    def read(self, chunk: Chunk, remarks: Remarks) -> Sequence[object]:
        cells = chunk.cells(self._position)
        answers: dict[str, str | None] = {cell: cell for cell in cells}
        unlisted = []
        for cell in self._rejected(self._strict, list(answers)):
            if code := self._listed_code(cell):
                answers[cell] = code
            elif self._question.optional and (not cell or cell.lower() in NO_ANSWER_MARKERS):
                answers[cell] = None
            else:
                unlisted.append(cell)
        if unlisted:
            for cell in self._rejected(self._question, unlisted):
                raise self._invalid(chunk, cells.index(cell), cell, self._hint(cell))
            kind = f"values that are not listed and count as {self._overflow}"
            self._remark(remarks, kind, chunk, cells, unlisted)
        return list(map(answers.__getitem__, cells))

    def _listed_code(self, cell: str) -> str | None:
        """Find the listed 3 behind 3.0, which data frames write in a column that has blanks."""
        code = cell[:-2]
        is_code = cell.endswith((".0", ",0")) and readings(code)
        return code if is_code and not self._rejected(self._strict, [code]) else None

    def _hint(self, cell: str) -> str:
        if not cell or not self._values:
            return ""
        if hint := suggest(cell, self._values):
            return hint
        return "" if cell.lower() in NO_ANSWER_MARKERS else f"; {self._remedy_for_unlisted()}"

    def _remedy_for_unlisted(self) -> str:
        return "add it to the question's values, or set other"


class BreakdownField(ChoiceField):
    """The attribute that answers are broken down by."""

    def _remedy_for_blanks(self) -> str:
        return "a breakdown needs one of its values in every row"

    def _remedy_for_unlisted(self) -> str:
        return "add it to the breakdown's values"


class TextField(Field):
    """Any string. A marker such as NA is somebody's name, so only a blank is no answer."""

    _question: TextQuestion

    def read(self, chunk: Chunk, remarks: Remarks) -> Sequence[object]:
        cells = chunk.cells(self._position)
        distinct = list(dict.fromkeys(cells))
        for cell in self._rejected(self._question, distinct):
            raise self._invalid(chunk, cells.index(cell), cell)
        limit = self._question.max_bytes
        long = [cell for cell in distinct if len(cell.encode()) > limit]
        self._remark(remarks, f"answers over max_bytes = {limit}", chunk, cells, long)
        return cells


class NumberField(Field):
    """A number, in any country's spelling."""

    _question: NumberQuestion

    def __init__(self, table: Table, question: Question, position: int) -> None:
        super().__init__(table, question, position)
        self._reader = NumberReader(table, [position])

    def read(self, chunk: Chunk, remarks: Remarks) -> NDArray[np.float64]:
        cells = chunk.cells(self._position)
        numbers = self._read_numbers(self._reader, chunk, self._position, cells)
        others = [cell for cell, number in numbers.items() if number is None]
        if others and self._rejected(self._question, [None]):
            raise self._invalid(chunk, cells.index(others[0]), others[0])
        unreadable = [cell for cell in others if cell and cell.lower() not in NO_ANSWER_MARKERS]
        kind = "cells that are no finite number and count as no answer"
        self._remark(remarks, kind, chunk, cells, unreadable)
        low, high = self._question.minimum, self._question.maximum
        outside = [cell for cell, x in numbers.items() if x is not None and not low <= x <= high]
        kind = f"numbers that are clamped to the range {low:g} to {high:g}"
        self._remark(remarks, kind, chunk, cells, outside)
        return np.array(list(map(numbers.__getitem__, cells)), dtype=np.float64)


class VectorField(Field):
    """One cell of numbers, or a run of columns such as p0 to p63."""

    _question: VectorQuestion

    def __init__(self, table: Table, question: VectorQuestion) -> None:
        name = question.column
        prefixes = [name + gap for gap in ("", "_") if table.has(f"{name}{gap}1")]
        prefixes += [name + gap for gap in ("", "_") if table.has(f"{name}{gap}0")]
        self._in_one_cell = table.has(name) or not prefixes
        if self._in_one_cell:
            self._positions = [table.position(name)]
        else:
            first = 0 if table.has(f"{prefixes[0]}0") else 1
            end = first + question.dimension
            self._positions = [table.position(f"{prefixes[0]}{i}") for i in range(first, end)]
            if table.has(extra := f"{prefixes[0]}{end}"):
                raise InputError(
                    f"{table.path} has a column {quote(extra)}, but {question.name!r} has "
                    f"dimension = {question.dimension}; raise it, or remove the columns left over"
                )
        super().__init__(table, question, self._positions[0])
        self._reader = NumberReader(table, self._positions)

    def read(self, chunk: Chunk, remarks: Remarks) -> NDArray[np.float64]:
        vectors = self._from_cells(chunk) if self._in_one_cell else self._from_columns(chunk)
        with np.errstate(over="ignore"):
            long = np.flatnonzero(np.linalg.norm(vectors, axis=1) > self._question.clip * 1.000001)
        if len(long):
            kind = f"Vectors that are scaled down to clip = {self._question.clip:g}"
            remarks.add(kind, len(long), f"row {chunk.numbers[long[0]]}")
        return vectors

    def _from_columns(self, chunk: Chunk) -> NDArray[np.float64]:
        vectors = np.empty((len(chunk.rows), len(self._positions)))
        for coordinate, position in enumerate(self._positions):
            cells = chunk.cells(position)
            numbers = self._read_numbers(self._reader, chunk, position, cells)
            for cell in (cell for cell, number in numbers.items() if number is None):
                problem = f"{quote(cell)} is not valid (expected a finite number)"
                raise self._table.error(chunk.numbers[cells.index(cell)], position, problem)
            vectors[:, coordinate] = list(map(numbers.__getitem__, cells))
        return vectors

    def _from_cells(self, chunk: Chunk) -> NDArray[np.float64]:
        vectors = []
        for row, cell in enumerate(chunk.cells(self._position)):
            try:
                vector = list(map(float, cell.strip("[]()").replace(",", " ").split()))
            except ValueError:
                vector = []
            if len(vector) != self._question.dimension or not all(map(math.isfinite, vector)):
                hint = "; write them with decimal points, and spaces or commas between them"
                raise self._invalid(chunk, row, cell, hint)
            vectors.append(np.array(vector))
        return np.stack(vectors)


def column_names(questions: Sequence[Question]) -> list[str]:
    """List the names that a header for these questions is likely to have."""
    names = [breakdown.name for question in questions for breakdown in question.by]
    for question in questions:
        endings = ("", "0", "1", "_0", "_1") if isinstance(question, VectorQuestion) else ("",)
        names += [question.column + ending for ending in endings]
    return names


def find_fields(table: Table, questions: Sequence[Question]) -> list[tuple[str, Field]]:
    """Pair each name in `Answers` with its field. A shared breakdown is checked for each use."""
    columns = {question.name: question.column for question in questions}
    breakdowns: list[tuple[str, Field]] = []
    for breakdown in dict.fromkeys(each for question in questions for each in question.by):
        column = columns.get(breakdown.name, breakdown.name)
        alone = CategoryQuestion(name=breakdown.name, column=column, values=breakdown.values)
        breakdowns.append((breakdown.name, BreakdownField(table, alone, table.position(column))))
    return breakdowns + [(each.name, _field(table, replace(each, by=()))) for each in questions]


def _field(table: Table, question: Question) -> Field:
    if isinstance(question, VectorQuestion):
        return VectorField(table, question)
    position = table.position(question.column)
    if isinstance(question, NumberQuestion):
        return NumberField(table, question, position)
    if isinstance(question, TextQuestion):
        return TextField(table, question, position)
    return ChoiceField(table, question, position)
