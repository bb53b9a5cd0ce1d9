"""Numbers as they are written in different countries."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from rrproto_cli.tables.cells import quote
from rrproto_cli.tables.table import Table

# The minus sign, Swiss thousands marks, and currencies.
_MARKS = str.maketrans("\u2212'\u2019", "-  ", "$€£¥₹")
_ACCOUNTANTS_MINUS = re.compile(r"^\((.+)\)$|^(.+)-$")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # Groups of two are Indian: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands} ]\d{{3}})+|(?:,\d\d)+,\d{{3}})"
    return re.compile(
        rf"[+-]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )


_THOUSANDS = {".": ",", ",": "."}
_PATTERNS = {decimal: _pattern(decimal, thousands) for decimal, thousands in _THOUSANDS.items()}
_PLAIN = re.compile(r"-?\d{1,15}(\.(?!\d{3}$)\d+)?")
_LONGEST = 400


class NumberError(Exception):
    """A cell is a number, but not one that its column can be trusted to mean."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(f"{quote(cell)} {problem}")
        self.cell = cell


def readings(cell: str) -> dict[str, float]:
    """Return the finite number that a cell is under each decimal mark that fits it."""
    if len(cell) > _LONGEST:
        return {}
    if plain := _PLAIN.fullmatch(cell):  # the usual case, several times as fast
        return dict.fromkeys("." if plain[1] else ".,", float(cell))
    text = unicodedata.normalize("NFKC", cell).translate(_MARKS).strip()
    text = _ACCOUNTANTS_MINUS.sub(r"-\1\2", text)
    found = {}
    for decimal, thousands in _THOUSANDS.items():
        if _PATTERNS[decimal].fullmatch(text) and (decimal == "." or text.count(",") < 2):
            number = float(text.replace(thousands, "").replace(" ", "").replace(decimal, "."))
            if math.isfinite(number):
                found[decimal] = number
    return found


class NumberReader:
    """Reads numbers that share one decimal mark, in one column or a vector's columns.

    1,234 and 1.234 can each be read in two ways. The first cell that fits only one mark decides
    for them all; the file is searched for it only if it has not been met by then.
    """

    def __init__(self, table: Table, positions: Sequence[int]) -> None:
        self._table = table
        self._positions = positions
        self._decimal: str | None = None
        self._witness = ""

    def read(self, cell: str) -> float | None:
        """Return None for what is no finite number. Raises NumberError rather than guess."""
        found = readings(cell)
        if not found:
            return None
        if len(found) == 2 and found["."] == found[","]:
            return found["."]
        if self._decimal is None:
            self._decimal = self._decide(cell, found)
        if self._decimal not in found:
            raise NumberError(
                cell,
                f"and {quote(self._witness)} have different decimal marks; write all numbers alike",
            )
        return found[self._decimal]

    def _all_cells(self) -> Iterator[str]:
        for chunk in self._table.chunks():
            for position in self._positions:
                yield from dict.fromkeys(chunk.cells(position))

    def _decide(self, cell: str, found: dict[str, float]) -> str:
        for witness in [cell] if len(found) == 1 else self._all_cells():
            if not witness.isdecimal() and len(marks := readings(witness)) == 1:
                self._witness = witness
                return next(iter(marks))
        # Semicolons between cells are the habit of countries with a decimal comma.
        if "." in cell and self._table.delimiter != ";":
            self._witness = cell
            return "."
        low, high = sorted(found.values(), key=abs)
        raise NumberError(
            cell,
            f"can mean {low:g} or {high:.0f}, and no other cell tells which; save the file "
            f"without thousands separators, or write this cell as {cell}0 if it is a fraction",
        )
