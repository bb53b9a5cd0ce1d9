"""A file as a table: a header, and rows below it in chunks of bounded size."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from pathlib import Path

from rrproto.errors import InputError
from rrproto.limits import MIB
from rrproto_cli.tables.cells import PADDING, heading_key, quote, suggest, tidy
from rrproto_cli.tables.text import DELIMITERS, NO_DELIMITER, TextFile

_HEADER_SEARCH_ROWS = 100
_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 16 * MIB
_CELL_BYTES = 64  # what Python spends on a string besides its characters
_LISTED_COLUMNS = 12
_TOTALS = frozenset({"total", "totals", "grand total", "sum"})


@dataclass
class Chunk:
    """Rows as wide as the header, and the number that a spreadsheet shows beside each."""

    numbers: list[int] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list, repr=False)

    def cells(self, position: int) -> list[str]:
        """Return one column, tidied."""
        cells = list(map(itemgetter(position), self.rows))
        tidied = {cell: tidy(cell) for cell in set(cells)}
        return list(map(tidied.__getitem__, cells))


class Table:
    """A file whose header is the row that best matches the `wanted` column names."""

    def __init__(self, path: Path, wanted: Collection[str] = ()) -> None:
        self.path = path
        self._file = TextFile(path)
        self.delimiter, self._header_number, header = _find_header(self._file, wanted)
        self._raw_header = header
        self.header = [tidy(cell) for cell in header]
        # Known once `chunks` has been through the file.
        self.skipped = 0  # empty lines and copies of the header
        self._short = self._first_short = 0  # rows that were filled up
        self._positions: dict[str, list[int]] = {}
        for position, heading in enumerate(self.header):
            self._positions.setdefault(heading_key(heading), []).append(position)

    def has(self, column: str) -> bool:
        return heading_key(column) in self._positions

    def position(self, column: str) -> int:
        """Find a column by its name, or by one that differs only in case and spacing."""
        near = self._positions.get(heading_key(column), [])
        found = [position for position in near if self.header[position] == tidy(column)] or near
        if len(found) > 1:
            raise InputError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{quote(column)}; rename or remove one"
            )
        if not found:
            listed = ", ".join(map(quote, self.header[:_LISTED_COLUMNS]))
            more = ", ..." if len(self.header) > _LISTED_COLUMNS else ""
            hint = suggest(column, self.header)
            raise InputError(
                f"{self.path} has no column {quote(column)} (its header, row "
                f"{self._header_number}, has {listed}{more})"
                + (hint or "; name a column of the header")
            )
        return found[0]

    def error(self, number: int, position: int, problem: str) -> InputError:
        column = quote(self.header[position])
        return InputError(f"{self.path}, row {number}, column {column}: {problem}")

    def notes(self) -> list[str]:
        """Say what was assumed about the file as a whole, once it has been read."""
        notes = []
        if self._header_number > 1:
            notes.append(f"The header is row {self._header_number}; what is above it was skipped.")
        if not self._file.encoding.startswith("utf"):
            notes.append(f"The file is not Unicode, and was read as {self._file.encoding}.")
        if self.skipped:
            notes.append(f"Empty lines and repeated headers skipped: {self.skipped:,}.")
        if self._short:
            notes.append(
                f"Rows that end early, whose last cells count as blank: {self._short:,}, such as "
                f"row {self._first_short}."
            )
        return notes

    def chunks(self) -> Iterator[Chunk]:
        """Read the rows below the header. No chunk is empty."""
        width, named = len(self.header), _extent(self.header)
        chunk, size = Chunk(), 0
        skipped = short = first_short = 0
        numbered = enumerate(self._file.rows(self.delimiter), start=1)
        for number, row in islice(numbered, self._header_number, None):
            text = "".join(row)
            if width > 1:
                skip = not text.strip(PADDING) or row == self._raw_header
            else:
                # A lone "" is how CSV writers tell a blank cell from an empty line.
                skip = not text.strip(PADDING) and row != [""]
            if skip:
                skipped += 1
                continue
            if len(row) != width:
                if len(row) < named:
                    short, first_short = short + 1, first_short or number
                row = self._fit(row, number)
            if size > _CHUNK_BYTES or len(chunk.rows) == _CHUNK_ROWS:
                yield chunk
                chunk, size = Chunk(), 0
            chunk.numbers.append(number)
            chunk.rows.append(row)
            size += len(text) + width * _CELL_BYTES
        self.skipped, self._short, self._first_short = skipped, short, first_short
        if chunk.rows:
            self._refuse_totals(chunk)
            yield chunk

    def _refuse_totals(self, last: Chunk) -> None:
        """A totals row would count as a person or, with a count column, as everybody again."""
        filled = [(at, cell) for at, cell in enumerate(map(tidy, last.rows[-1])) if cell]
        if len(filled) < 2:
            return
        (position, label), *sums = filled
        if (
            heading_key(label).rstrip(":") in _TOTALS
            and not any(character.isalpha() for _, cell in sums for character in cell)
            and last.cells(position).count(label) == 1
        ):
            problem = f"{quote(label)} seems to begin a row of totals; remove the row, or move it"
            raise self.error(last.numbers[-1], position, f"{problem} up if it holds answers")

    def _fit(self, row: list[str], number: int) -> list[str]:
        width = len(self.header)
        if _extent(row) > width:
            raise InputError(
                f"{self.path}, row {number}: {_extent(row)} cells, but the header has {width}; "
                f"put quotes around a value that holds {self.delimiter!r}"
            )
        return row[:width] + [""] * (width - len(row))


def _find_header(file: TextFile, wanted: Collection[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the header's number and cells."""
    keys = set(map(heading_key, wanted))
    best: tuple[int, str, int, list[str]] | None = None
    for delimiter in dict.fromkeys((file.likely_delimiter, *DELIMITERS)):
        rows = _first_rows(file, delimiter, must_parse=best is None)
        if not rows and best is None:
            raise InputError(f"{file.path} is empty; it needs a header and a row for each person")
        if rows:
            matches, number = _best_row(rows, keys)
            if best is None or matches > best[0]:
                best = matches, delimiter, number, rows[number]
            if matches or not keys:
                break
    assert best is not None
    _, delimiter, number, header = best
    return delimiter if len(header) > 1 else NO_DELIMITER, number, header


def _first_rows(file: TextFile, delimiter: str, *, must_parse: bool) -> dict[int, list[str]]:
    rows: dict[int, list[str]] = {}
    size = 0
    try:
        for number, row in enumerate(file.rows(delimiter), start=1):
            if _extent(row):
                rows[number] = row
                size += sum(map(len, row)) + len(row) * _CELL_BYTES
            if len(rows) == _HEADER_SEARCH_ROWS or size > _CHUNK_BYTES:
                break
    except InputError:
        if must_parse:
            raise
    return rows


def _best_row(rows: dict[int, list[str]], keys: set[str]) -> tuple[int, int]:
    """Return the most wanted names that a row has, and that row's number."""
    usual_extent = Counter(map(_extent, rows.values())).most_common(1)[0][0]

    def likeness(number: int) -> tuple[int, bool, bool]:
        row = rows[number]
        # A title is narrower than the table, and a row of numbers names nothing.
        return (
            len(keys.intersection(heading_key(cell) for cell in row if cell)) if keys else 0,
            any(map(str.isalpha, "".join(row))),
            _extent(row) >= usual_extent,
        )

    number = max(rows, key=likeness)
    return likeness(number)[0], number


def _extent(row: list[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip(PADDING)), 0)
