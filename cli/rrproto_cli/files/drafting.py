"""A first task file, guessed from the columns of a data file."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from rrproto.errors import InputError
from rrproto.protocol.limits import MAX_NAME_LENGTH, MAX_QUESTIONS, MAX_TEXT_BYTES
from rrproto.protocol.task import check_name
from rrproto.questions.category import BooleanQuestion
from rrproto.questions.number import MAX_MAGNITUDE
from rrproto_cli.files.cells import NO_ANSWER_MARKERS, YES_OR_NO, heading_key, quote, shorten
from rrproto_cli.files.headers import bare
from rrproto_cli.files.number_columns import NumberError, NumberReader
from rrproto_cli.files.numbers import readings
from rrproto_cli.files.source import DataFile
from rrproto_cli.files.table import Table

WARNING = (
    "The values, ranges and sizes in this draft come from the data, and a task is public: "
    "publishing them is itself a disclosure, which no epsilon covers. Replace them with what you "
    "would have written without seeing the data."
)

_COUNTED_VALUES = 5_000
_LISTED_VALUES = 200
# A value that fewer rows have is likely to point at somebody, and too rare to estimate anyway.
_RARE = 5
_FEW_ROWS = 100
_IDENTIFYING = re.compile(
    r"(^| )(id|uuid|guid|e ?mail( address)?|ip address|(first|last|full|user) ?name)$"
    r"|^(user|respondent|(user|respondent|response)id| ?index level \d+ ?)$"
)
# What survey tools record about each response.
_BOOKKEEPING = re.compile(
    r"(start|end|recorded)date|status|progress|finished|duration\(inseconds\)|recipient\w+"
    r"|external(data)?reference|location(latitude|longitude|accuracy)|distributionchannel"
    r"|userlanguage|responseset|customdata\d*"
)


class _LeftOutError(Exception):
    """A column makes no useful question."""


class _Column:
    """What a column holds, in bounded memory."""

    def __init__(self, heading: str) -> None:
        self.heading = heading
        self.values: Counter[str] = Counter()  # the first few thousand
        self.blanks = self.answers = self.longest = 0
        self.numeric = True
        self.extremes: set[str] = set()  # cells that may be the least or the greatest number

    def add(self, cells: list[str]) -> None:
        counts = Counter(cells)
        for cell in list(counts):
            # "None" is more often an answer than the lack of one.
            if not cell or (cell.lower() in NO_ANSWER_MARKERS and cell.lower() != "none"):
                self.blanks += counts.pop(cell)
            elif cell in self.values or len(self.values) < _COUNTED_VALUES:
                self.values[cell[:1_000]] += counts[cell]
        self.answers += counts.total()
        self.longest = max([self.longest, *(len(cell.encode()) for cell in counts)])
        if self.numeric:
            self._add_numbers([*self.extremes, *counts])

    def _add_numbers(self, cells: list[str]) -> None:
        found = {cell: readings(cell) for cell in cells}
        # A leading zero marks a code, such as a postcode.
        self.numeric = all(found.values()) and not any(re.match(r"0\d", cell) for cell in cells)
        self.extremes = set()
        for mark in ".,":
            if numbers := sorted(
                (each[mark], cell) for cell, each in found.items() if mark in each
            ):
                self.extremes |= {numbers[0][1], numbers[-1][1]}


def draft_task(file: DataFile, name: str | None, headings: Sequence[str]) -> tuple[str, list[str]]:
    """Return a task file's text, and notes for the user. No `headings` means every column."""
    if name is None:
        stem = re.sub(r"\W+", "-", file.path.name.partition(".")[0], flags=re.ASCII).strip("-")
        name = stem[:MAX_NAME_LENGTH] or "survey"
    check_name(name, "task")
    table = Table(file, headings)
    chosen = list(map(table.position, headings)) or range(len(table.header))
    named = sum(bool(table.header[position]) for position in chosen)
    if named > MAX_QUESTIONS:
        raise InputError(
            f"{file} has {named:,} columns, and a task has at most {MAX_QUESTIONS} "
            "questions; choose some with --column"
        )
    columns = {position: _Column(table.header[position]) for position in chosen}
    rows = 0
    for chunk in table.chunks():
        rows += len(chunk.rows)
        for position, column in columns.items():
            column.add(chunk.cells(position))
    notes = [*table.notes(), *_doubts_about_header(columns.values())]
    questions: dict[str, list[str]] = {}
    for position, column in columns.items():
        try:
            if column.heading or column.values:
                _check_heading(table, column, was_named=bool(headings))
                keys = _keys(table, position, column, was_named=bool(headings))
                _add_question(questions, table, position, keys)
                notes += _several_choices(column)
        except _LeftOutError as reason:
            which = quote(column.heading) if column.heading else f"column {position + 1}"
            notes.append(f"Left out {which}: {reason}.")
    if not questions:
        raise InputError(" ".join([f"no column of {file} makes a question.", *notes[:10]]))
    return _task_text(name, questions, rows), notes


def _doubts_about_header(columns: Iterable[_Column]) -> list[str]:
    for column in columns:
        heading = column.heading
        like_answers = column.numeric and readings(heading)
        # Alone, "n" and "y" are likelier to name a count and a coordinate.
        yes_or_no = heading.lower() in YES_OR_NO and not column.numeric
        if like_answers or yes_or_no or heading in column.values:
            return [
                f"Warning: the file seems to have no header, since the heading {quote(heading)} "
                "looks like an answer. If so, add a first row that names the columns."
            ]
    return []


def _check_heading(table: Table, column: _Column, *, was_named: bool) -> None:
    if not column.heading:
        raise _LeftOutError("it has no heading")
    if table.header.count(column.heading) > 1:
        raise _LeftOutError("another column has the same heading; rename one")
    if was_named:
        return
    words = heading_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=IP)(?=A)|\.", " ", column.heading))
    if _IDENTIFYING.search(words):
        raise _LeftOutError("it seems to identify people")
    if table.tool and _BOOKKEEPING.fullmatch(bare(column.heading)):
        raise _LeftOutError(f"it is {table.tool}'s record of the response, not an answer")


def _add_question(
    questions: dict[str, list[str]], table: Table, position: int, keys: list[str]
) -> None:
    heading = table.header[position]
    name = shorten(heading, MAX_NAME_LENGTH)
    if name in questions or (name != heading and name in table.header):
        name = f"{shorten(heading, MAX_NAME_LENGTH - 10)} ({position + 1})"
    if name != heading:
        keys = [f"column = {_string(heading)}", *keys]
    if (label := table.labels.get(position, "")) not in heading:
        keys = [f"# {_string(label)}", *keys]
    questions[name] = keys


def _several_choices(column: _Column) -> list[str]:
    """Point out cells such as Tea;Juice, whose parts come back in other combinations."""
    if column.numeric or len(column.values) > _LISTED_VALUES:
        return []
    for mark in ";|,":
        cells = [{part.strip(' "[]') for part in cell.split(mark)} for cell in column.values]
        uses = Counter(part for parts in cells for part in parts)
        # Every part of "Paris, Texas" would not also be an answer, or a part of one.
        if any(len(parts) > 1 and all(uses[part] > 1 for part in parts) for parts in cells):
            choices = ", ".join(map(quote, sorted(uses)[:10])) + (", ..." if len(uses) > 10 else "")
            return [
                f"Column {quote(column.heading)} seems to hold several choices in a cell "
                f"({choices}). Each combination is drafted as one value; for the share of each "
                "choice, give it a yes/no column of its own."
            ]
    return []


def _keys(table: Table, position: int, column: _Column, *, was_named: bool) -> list[str]:
    """Return the lines that describe a column's question."""
    if not column.values:
        raise _LeftOutError("it has no answers")
    optional = ["optional = true"] if column.blanks else []
    cells = list(column.values)
    if not BooleanQuestion(name="q", column="q").encode({"q": cells}, len(cells)).bad.any():
        return ['type = "boolean"', *optional]
    if column.numeric:
        return ['type = "number"', *_range(table, position, column), *optional]
    values = _merge_spellings(column.values)
    least = _RARE if column.answers >= _FEW_ROWS else 1
    common = sorted(value for value, count in values.items() if count >= least)
    if len(values) < 2:
        raise _LeftOutError("everybody has the same answer")
    if not common or (len(values) == column.answers > 10 and not was_named):
        raise _LeftOutError("hardly any two rows have the same answer")
    if len(values) > _LISTED_VALUES:
        return ['type = "text"', f"max_bytes = {min(column.longest, MAX_TEXT_BYTES)}", *optional]
    listed = ["values = [", *(f"    {_string(value)}," for value in common), "]"]
    if len(common) < len(values):
        other = next((value for value in common if value.lower() == "other"), "Other")
        listed.append(f"other = {_string(other)}  # takes the values of under {_RARE} rows")
    return ['type = "category"', *listed, *optional]


def _merge_spellings(values: Counter[str]) -> Counter[str]:
    """Count values that differ only in case and spacing under their commonest spelling."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for value, count in values.most_common():
        merged[spellings.setdefault(" ".join(value.casefold().split()), value)] += count
    return merged


def _range(table: Table, position: int, column: _Column) -> list[str]:
    """Widen the range to round numbers, so that it is nobody's own answer."""
    reader = NumberReader(table, [position])
    try:
        numbers = [reader.read(cell) or 0.0 for cell in sorted(column.extremes)]
    except NumberError as error:
        raise _LeftOutError(str(error)) from None
    low, high = min(numbers), max(numbers)
    if low == high:
        raise _LeftOutError("everybody has the same answer")
    if max(-low, high) > MAX_MAGNITUDE / 10 or high - low < max(-low, high, 1e-90) * 1e-9:
        raise _LeftOutError("its numbers are too large or too close together")
    step = 10.0 ** math.floor(math.log10(high - low))
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    return [
        f"min = {low:.12g}",
        f"max = {high:.12g}",
        "# bins = 10  # a histogram and quantiles too",
    ]


def _task_text(name: str, questions: dict[str, list[str]], rows: int) -> str:
    lines = [f"# {line}" for line in textwrap.wrap(WARNING, 90)]
    lines += ["# Every question adds noise to the others, so keep only those that you need."]
    lines += [f"name = {_string(name)}"]
    for question, keys in questions.items():
        lines += ["", "[[question]]", f"name = {_string(question)}", *keys]
    unit = 10 ** max(len(str(rows)) - 2, 0)
    lines += [
        *("", "[privacy]", "epsilon = 1.0  # the promise for the whole task", "delta = 1e-6"),
        *("", "[collection]"),
        f"min_batch = {rows // unit * unit}  # the promise is computed at this size",
        "rounds = 1",
    ]
    return "\n".join(lines) + "\n"


def _string(text: str) -> str:
    """Write a TOML string that is also safe to print."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'
